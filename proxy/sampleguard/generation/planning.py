"""Planning that never stalls other streams."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from sampleguard.sampling import Plan, Request, make_plan

_HEAVY_BYTES = 16 << 10
_THREADS = ThreadPoolExecutor(2)  # This also bounds the images that are decoded at once.


def is_heavy(data: bytes) -> bool:
    """Whether a body may take long to plan. A small image can have many pixels."""
    return len(data) > _HEAVY_BYTES or b"base64" in data


async def plan_for(
    request: Request, fixed: Mapping[str, int] = {}, *, answer_now: bool = False
) -> Plan:
    work = partial(make_plan, request, fixed=fixed, answer_now=answer_now)
    may_be_slow = request.profile.template or request.backend.decodes_images
    if request.heavy and may_be_slow:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, work)
    return work()
