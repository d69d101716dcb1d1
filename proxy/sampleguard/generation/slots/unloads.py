"""The checks around a generation on a server that unloads a model when a generation fails.

Before it is sent, a request is refused if its model is known to be gone, or if it is barred. After
a failure, the server is asked whether it has dropped the model. If so, that request is barred for
ten minutes, so that a client's retries cannot do it again. An operator's unload bars nothing.
With --reload-unloaded, a request waits here while its model is loaded again.
"""

import asyncio
import contextlib

import structlog
from xxhash import xxh3_128_intdigest

from sampleguard.backends.causes import cause_of, explain
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import BARRED_FOR, Load, ServedModel, reloaded

log = structlog.get_logger()

# The unload comes a moment after the error. A request that is sent in between hangs for ever.
_LOOK_AFTER = (0.05, 0.25)


async def check_before(monitor: Monitor, model: ServedModel, plan: Plan) -> None:
    """Raises if the request must not be sent."""
    backend = plan.request.backend
    await monitor.current(model.name)
    if model.state and not model.is_served:
        await monitor.refresh()  # It may have come back since the last look.
    if model.recovery.at_work:
        await model.recovery.decided.wait()
    if model.state == "loading":
        message = f"{backend.title} is loading the model. Try again in a moment."
        raise ApiError(503, message, code="model_unloaded", headers=[("Retry-After", "5")])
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
    monitor: Monitor, model: ServedModel, load: Load | None, plan: Plan, error: ApiError
) -> ApiError:
    """The error to show for a failed generation. `load` is the one that was asked, if any was."""
    backend, cause = plan.request.backend, cause_of(error)
    if not load and backend.models is not None and error.code == "empty_reply":
        message = f"{backend.title} has no such model loaded; GET /v1/models lists them."
        return ApiError(404, message, "model", "model_not_found")
    if cause == "hang" and model.recovery.at_work:
        _bar(model, plan, cause)
    if not load or error.status not in (500, 502):
        return error
    monitor.failed(model, cause)
    with contextlib.suppress(ApiError):
        for pause in _LOOK_AFTER:
            await asyncio.sleep(pause)
            await monitor.refresh()
            if load.was_dropped:  # By now the model may be loading again.
                _bar(model, plan, cause)
                return model.gone(cause, error)
    if model.is_served and model.load is not load:
        return reloaded()
    return error if model.is_served else model.gone(None, error)


async def check_after_cancel(monitor: Monitor) -> None:
    """A generation whose connection was dropped may have failed unseen."""
    await asyncio.sleep(_LOOK_AFTER[0])
    with contextlib.suppress(ApiError):
        await monitor.refresh()


def _bar(model: ServedModel, plan: Plan, cause: str) -> None:
    log.error("a request took the model down", model=model.name, cause=cause)
    model.barred[_fingerprint(plan)] = cause


def _fingerprint(plan: Plan) -> int:
    """Leaves out what a retry may change: it has another seed, and may not be streamed."""
    varying = ("seed", "stream", "stream_options")
    kept = sorted(item for item in plan.body.items() if item[0] not in varying)
    return xxh3_128_intdigest(encode(kept))
