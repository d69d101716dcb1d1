"""Planning that never stalls other streams."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from sampleguard.sampling import Plan, Request, context, make_plan
from sampleguard.sampling.conversation import parts
from sampleguard.sampling.planner import count_tokens

T = TypeVar("T")

# A body's cost is its bytes, and a fixed amount for each JSON value: see `server/bodies.py`.
HEAVY = 24 << 10
"""Above this it may take long to plan. Some templates are quadratic in the messages."""
LARGE = 1 << 20
"""Above this, copies of it matter."""
_THREADS = ThreadPoolExecutor(2)  # This also bounds the images that are decoded at once.
_LARGE_QUEUE = ThreadPoolExecutor(1)


async def run_large(work: Callable[..., T], *arguments: Any) -> T:
    """Work on a large body makes copies of it, so it gets only one of the threads."""
    return await asyncio.get_running_loop().run_in_executor(
        _LARGE_QUEUE, lambda: _THREADS.submit(work, *arguments).result()
    )


async def plan_for(
    request: Request, fixed: Mapping[str, int] = {}, *, answer_now: bool = False
) -> Plan:
    work = partial(make_plan, request, fixed=fixed, answer_now=answer_now)
    if request.large:
        return await run_large(work)
    if _may_be_slow(request):
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
    return work()


async def plan_again(plan: Plan, **fixed: int) -> Plan:
    """Another plan for the same generation, with the same seed unless one is given."""
    seed = {} if plan.sampling.seed is None else {"seed": plan.sampling.seed}
    return await plan_for(plan.request, seed | fixed, answer_now=plan.answer_now)


async def tokens_in(request: Request) -> int:
    if request.large:
        return await run_large(count_tokens, request)
    return await asyncio.get_running_loop().run_in_executor(_THREADS, count_tokens, request)


def _may_be_slow(request: Request) -> bool:
    backend, body = request.backend, request.body
    counts = not backend.checks_context
    if request.needs_translation:
        return True
    if request.heavy:
        return bool(request.profile.template) or backend.decodes_images or counts
    # A small image can have many pixels. The decoded body is asked, as JSON has many spellings.
    if backend.decodes_images and parts.has_media(body):
        return True
    # Counting even a short prompt may have to read the tokenizer's file first.
    return counts and bool(request.profile.tokenizer) and context.may_overflow(body, request.policy)
