"""Planning that never stalls other streams."""

from collections.abc import Mapping
from functools import partial

from sampleguard.events import Usage
from sampleguard.generation import lanes
from sampleguard.sampling import Plan, Request, context, make_plan
from sampleguard.sampling.conversation import parts
from sampleguard.sampling.planner import count_tokens

# A body's cost is its bytes, and a fixed amount for each JSON value: see `server/bodies.py`.
HEAVY = 24 << 10
"""Above this it may take long to plan. Some templates are quadratic in the messages."""
LARGE = 1 << 20
"""Above this, copies of it matter."""
_MOST_QUICK_MESSAGES = 1000


async def plan_for(
    request: Request, fixed: Mapping[str, int] = {}, *, answer_now: bool = False
) -> Plan:
    work = partial(make_plan, request, fixed=fixed, answer_now=answer_now)
    return await _lane(request).run(request.caller, work) if may_be_slow(request) else work()


async def plan_again(plan: Plan, **fixed: int) -> Plan:
    """Another plan for the same generation, with the same seed unless one is given."""
    seed = {} if plan.sampling.seed is None else {"seed": plan.sampling.seed}
    return await plan_for(plan.request, seed | fixed, answer_now=plan.answer_now)


async def tokens_in(request: Request) -> int:
    return await _lane(request).run(request.caller, partial(count_tokens, request))


async def usage_of_cut(plan: Plan, deltas: int) -> Usage:
    """For a reply that the proxy ended before the server had given its usage."""
    return Usage(await tokens_in(plan.request), deltas)


def _lane(request: Request) -> lanes.Lane:
    turns = request.body.get(request.api.prompt_field)
    if request.profile.template and isinstance(turns, list) and len(turns) > _MOST_QUICK_MESSAGES:
        return lanes.SLOW
    return lanes.LARGE_BODIES if request.large else lanes.QUICK


def may_be_slow(request: Request) -> bool:
    backend, body = request.backend, request.body
    counts = not backend.checks_context
    if request.large or request.needs_translation:
        return True
    if request.heavy:
        return (
            bool(request.profile.template)
            or backend.decodes_images
            or counts
            or request.api.translatable
            or backend.schemas != "any"
        )
    # A small image can have many pixels. The decoded body is asked, as JSON has many spellings.
    if backend.decodes_images and parts.has_media(body):
        return True
    # Counting even a short prompt may have to read the tokenizer's file first.
    return counts and bool(request.profile.tokenizer) and context.may_overflow(body, request.policy)
