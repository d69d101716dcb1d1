"""The checks around a generation on a server that unloads a model when a generation fails.

Before it is sent, a request is refused if its model is known to be gone, or if it is barred. After
a failure, the server is asked whether it has dropped the model. If so, that request is barred for
ten minutes, so that a client's retries cannot do it again. An operator's unload bars nothing.
A caller's request waits here while its model is tested, cured or loaded again.
"""

import asyncio
import contextlib
import time
from collections.abc import Hashable

import structlog
from xxhash import xxh3_128_intdigest

from sampleguard.backends.causes import cause_of, explain
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Context
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import BARRED_FOR, Load, ServedModel, reloaded

log = structlog.get_logger()

# The unload comes a moment after the error. A request that is sent in between hangs for ever.
_LOOK_AFTER = (0.05, 0.25)
# Between the two steps of a reload, the server shows nothing of the model.
_MAY_COME_BACK = 10


async def check_before(monitor: Monitor, model: ServedModel, plan: Plan, context: Context) -> None:
    """Raises if the request must not be sent."""
    backend = plan.request.backend
    await monitor.current(model.name)
    if model.state and not model.is_served:
        await monitor.refresh()  # It may have come back since the last look.
    while model.holds_callers and not context.probe:
        with context.facts.waiting():
            await asyncio.sleep(0.02)
    if model.state == "loading":
        raise _being_loaded(plan)
    went_while_waiting = model.state == "unloaded" and model.name in (backend.models or ())
    if model.state == "dropped" or went_while_waiting:
        raise model.gone(model.cause)
    if model.barred and (cause := model.barred.get(_fingerprint(plan))):
        message = (
            f"This request made {backend.title} unload the model, so it is refused for "
            f"{BARRED_FOR // 60} minutes.{explain(cause)}"
        )
        raise ApiError(400, message, code="request_unloads_model")


async def check_after(
    monitor: Monitor,
    model: ServedModel,
    load: Load | None,
    plan: Plan,
    error: ApiError,
    *,
    probe: bool,
) -> ApiError:
    """The error to show for a failed generation. `load` is the one that was asked, if any was."""
    backend, cause = plan.request.backend, cause_of(error)
    if error.status == 400 or (not load and error.code == "empty_reply"):
        with contextlib.suppress(ApiError):
            await monitor.look_afresh()
        went = not model.is_served and time.monotonic() < model.went + _MAY_COME_BACK
        if went or model.state == "loading" or (model.is_served and model.load is not load):
            return _being_loaded(plan)
    if not load and backend.models is not None and error.code == "empty_reply":
        message = f"{backend.title} has no such model loaded; GET /v1/models lists them."
        return ApiError(404, message, "model", "model_not_found")
    if cause == "hang" and model.recovery.at_work:
        _bar(model, plan, cause, probe)
    if not load or error.status not in (500, 502):
        return error
    monitor.failed(model, cause)
    with contextlib.suppress(ApiError):
        for pause in _LOOK_AFTER:
            await asyncio.sleep(pause)
            await monitor.refresh()
            if load.was_dropped:  # By now the model may be loading again.
                _bar(model, plan, cause, probe)
                return model.gone(cause, error)
    if model.is_served and model.load is not load:
        return reloaded()
    return error if model.is_served else model.gone(None, error)


async def check_after_cancel(monitor: Monitor) -> None:
    """A generation whose connection was dropped may have failed unseen."""
    await asyncio.sleep(_LOOK_AFTER[0])
    with contextlib.suppress(ApiError):
        await monitor.refresh()


def kind_of_probe(plan: Plan) -> Hashable:
    """Probes have random prompts, so one that unloads a model stands for all that are like it."""
    return plan.request.api.name, plan.sampling.greedy, plan.limit, len(encode(plan.body)) > 1000


def _being_loaded(plan: Plan) -> ApiError:
    message = f"{plan.request.backend.title} is loading or has just unloaded the model. Try again."
    return ApiError(503, message, code="model_unloaded", headers=[("Retry-After", "5")])


def _bar(model: ServedModel, plan: Plan, cause: str, probe: bool) -> None:
    log.error("a request took the model down", model=model.name, cause=cause)
    if probe:
        model.fatal_probes.add(kind_of_probe(plan))
    else:
        model.barred[_fingerprint(plan)] = cause


def _fingerprint(plan: Plan) -> int:
    """Leaves out what a retry may change: it has another seed, and may not be streamed."""
    varying = ("seed", "stream", "stream_options")
    kept = sorted(item for item in plan.body.items() if item[0] not in varying)
    return xxh3_128_intdigest(encode(kept))
