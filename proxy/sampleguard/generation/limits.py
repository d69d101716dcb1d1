"""A token limit that the proxy added must not make a valid request fail.

OVMS and vLLM refuse a request whose prompt and limit together exceed the context, before they
generate anything. If the limit was ours, the request is sent again without it. The server then
stops at the end of the context, which comes before that limit, so the policy still holds.
"""

import re
from contextlib import aclosing

from sampleguard.errors import ApiError
from sampleguard.events import Change, Event, Note
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.planning import plan_again
from sampleguard.sampling import Plan
from sampleguard.sampling.fields import SPELLINGS

_ABOUT_LENGTH = re.compile(r"max_\w*tokens|max.?tokens|length|context", re.IGNORECASE)


def is_ours(plan: Plan) -> bool:
    given = (plan.request.body.get(name) for name in SPELLINGS["max_tokens"])
    return bool(plan.limit) and all(value in (None, -1) for value in given)


async def fit(inner: Generate, plan: Plan, context: Context) -> Events:
    try:
        async with aclosing(inner(plan, context)) as events:
            async for event in events:
                yield event
        return
    except ApiError as error:
        if error.status != 400 or not _ABOUT_LENGTH.search(error.message):
            raise
    yield Event(note=Note(changes=(Change("max_tokens", "removed", "context"),)))
    unlimited = await plan_again(plan, max_tokens=0)
    async with aclosing(inner(unlimited, context)) as events:
        async for event in events:
            yield event
