"""Planning that never stalls other streams."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sampleguard.sampling import Plan, Request, context, make_plan, parts
from sampleguard.sampling.planner import count_tokens

_HEAVY_BYTES = 16 << 10
_HEAVY_OBJECTS = 64
_THREADS = ThreadPoolExecutor(2)  # This also bounds the images that are decoded at once.


def is_heavy(data: bytes) -> bool:
    """Whether a body may take long to plan. Some templates are quadratic in the messages."""
    return len(data) > _HEAVY_BYTES or data.count(b"{") > _HEAVY_OBJECTS


async def plan_for(
    request: Request, fixed: Mapping[str, int] = {}, *, answer_now: bool = False
) -> Plan:
    work = partial(make_plan, request, fixed=fixed, answer_now=answer_now)
    if _may_be_slow(request):
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
    return work()


async def tokens_in(request: Request) -> int:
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
