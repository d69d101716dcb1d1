"""A token limit that does not fit the context must not make a valid request fail.

OVMS and vLLM refuse a request whose prompt and limit, or their own default, exceed the context,
before they generate. The request is sent again with a limit that fits. One that the proxy added is
first left out instead: the server then stops at the end of the context, so the policy still holds.
"""

import re
from contextlib import aclosing
from itertools import count

from sampleguard.apis.base import sizes_in
from sampleguard.errors import ApiError
from sampleguard.events import Change
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_again
from sampleguard.sampling import Plan
from sampleguard.sampling.fields import SPELLINGS

_ABOUT_LENGTH = re.compile(r"max_\w*tokens|max.?tokens|length|context", re.IGNORECASE)


async def fit(inner: Generate, plan: Plan, context: Context) -> Events:
    for tried in count():
        try:
            async with aclosing(inner(plan, context)) as events:
                async for event in events:
                    yield event
            return
        except ApiError as error:
            if error.status != 400 or (limit := _lower(plan, error.message, tried)) is None:
                raise
        facts, change = context.facts, Change("max_tokens", str(limit or "removed"), "context")
        facts.changes = (*(each for each in facts.changes if each.field != change.field), change)
        others = {name: value for name, value in facts.values.items() if name != change.field}
        facts.values = others | ({change.field: limit} if limit else {})
        plan = await plan_again(plan, max_tokens=limit)


def _lower(plan: Plan, refusal: str, tried: int) -> int | None:
    """The next limit to try, or 0 for none. None if no limit would help."""
    if plan.limit == 0 or not _ABOUT_LENGTH.search(refusal):
        return None
    unasked = all(plan.request.body.get(name) in (None, -1) for name in SPELLINGS["max_tokens"])
    if plan.limit and unasked and not tried:
        return 0
    prompt, most = sizes_in(refusal)
    if not most or not (prompt or plan.limit):
        return None
    room = most - prompt - ("graph config" in refusal)  # A limit must be below the graph's.
    refused = plan.limit or most
    if "at least" in refusal or room >= refused:  # vLLM stops counting when it knows enough.
        room = min(room, refused // 2)
    return room if room > 0 else None
