"""The checks around a generation on a server that unloads a model when a generation fails.

Before it is sent, a request is refused if its model is known to be gone, or if it is barred. After
a failure, the server is asked whether it has dropped the model. If so, that request is barred for
ten minutes, so that a client's retries cannot do it again. An operator's unload bars nothing.
With --reload-unloaded, a request waits here while its model is loaded again.
"""

import asyncio
import contextlib
import time
from collections import Counter
from datetime import UTC, datetime

import structlog
from xxhash import xxh3_128_intdigest

from sampleguard.backends.base import for_model
from sampleguard.backends.causes import cause_of, explain
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import ModelChange, Monitor
from sampleguard.upstream.reloads import Reloads

log = structlog.get_logger()

BARRED_FOR = 600
_MOST_BARRED = 256
# The unload comes a moment after the error. A request that is sent in between hangs for ever.
_LOOK_AFTER = (0.05, 0.25)
_LONGEST_UNSEEN_LOAD = 3
_SERVING = ("loaded", "stalled")


class Unloads:
    def __init__(self, monitor: Monitor, reloads: Reloads) -> None:
        self._monitor = monitor
        self._reloads = reloads
        self._barred: dict[int, tuple[float, str]] = {}
        """Until when, and the class of the failure."""
        self._drops: Counter[str] = Counter()

    def model_changed(self, change: ModelChange) -> None:
        self._drops[change.model] += change.state == "dropped"

    async def check_before(self, plan: Plan) -> int | None:
        """Raises if the request must not be sent. Pass the result to `check_after`.

        It is how often the model has been dropped so far, or None if it is not known as loaded.
        """
        monitor, model, backend = self._monitor, plan.request.model, plan.request.backend
        if not backend.unloads:
            return None
        await monitor.current(model)
        if monitor.states.get(model, "loaded") not in _SERVING:
            await monitor.refresh()  # It may have come back since the last look.
        await self._reloads.wait(model)
        state = monitor.states.get(model)
        if state == "loading":
            message = f"{backend.title} is loading the model. Try again in a moment."
            raise ApiError(503, message, code="model_unloaded", headers=[("Retry-After", "5")])
        went_while_waiting = state == "unloaded" and model in (backend.models or ())
        if state == "dropped" or went_while_waiting:
            raise self.error(model, monitor.causes.get(model))
        until, cause = self._barred.get(_fingerprint(plan), (0, "")) if self._barred else (0, "")
        if until > time.monotonic():
            message = (
                f"This request made {backend.title} unload the model, so it is refused for "
                f"{BARRED_FOR // 60} minutes.{explain(cause)}"
            )
            raise ApiError(400, message, code="request_unloads_model")
        return self._drops[model] if state in _SERVING else None

    async def check_after(self, plan: Plan, error: ApiError, drops: int | None) -> ApiError:
        """Returns the error to show for a generation that failed with `error`."""
        model, backend = plan.request.model, plan.request.backend
        if not backend.unloads:
            return error
        if drops is None and backend.models is not None and error.code == "empty_reply":
            message = f"{backend.title} has no such model loaded; GET /v1/models lists them."
            return ApiError(404, message, "model", "model_not_found")
        cause = cause_of(error)
        if (
            cause == "hang"
            and self._reloads.enabled
            and self._monitor.states.get(model) == "stalled"
        ):
            self._bar(plan, cause)
        if drops is None or error.status not in (500, 502):
            return error
        self._monitor.failed(model, cause)
        with contextlib.suppress(ApiError):
            for pause in _LOOK_AFTER:
                await asyncio.sleep(pause)
                await self._monitor.refresh()
                if self._drops[model] > drops:  # By now it may be loading again.
                    self._bar(plan, cause)
                    return self.error(model, cause, error)
        if self._monitor.states[model] in _SERVING:
            return error
        return self.error(model, None, error)

    def error(self, model: str, cause: str | None, said: ApiError | None = None) -> ApiError:
        """Only the caller whose request failed is given what the server `said`."""
        backend = self._monitor.backend
        assert backend
        remedy = for_model(backend.remedies["model_unloaded"], model)
        if self._reloads.is_at_work(model):
            remedy = "The proxy is loading it again."
        message = f"{backend.title} has unloaded the model.{explain(cause)} {remedy}"
        if said and said.code == "upstream_error":
            message += f" It said: {said.message}"
        return ApiError(503, message, code="model_unloaded", headers=said.headers if said else ())

    def _bar(self, plan: Plan, cause: str) -> None:
        log.error("a request took the model down", model=plan.request.model, cause=cause)
        self._barred[_fingerprint(plan)] = (time.monotonic() + BARRED_FOR, cause)
        if len(self._barred) > _MOST_BARRED:
            del self._barred[next(iter(self._barred))]


def outlived_its_model(model: str, sent_at: float | None, change: ModelChange) -> bool:
    """Whether the change means that a request in flight will never be answered."""
    if model != change.model or not change.backend.unloads:
        return False
    if not change.new_load:
        return change.state not in _SERVING
    # A load that began just before the request was sent is the one that is answering it.
    with contextlib.suppress(ValueError):
        began = datetime.fromisoformat((change.backend.models or {})[model].loaded_at)
        age = (sent_at or 0) - began.replace(tzinfo=began.tzinfo or UTC).timestamp()
        return not 0 < age < _LONGEST_UNSEEN_LOAD
    return True


def reloaded() -> ApiError:
    message = "The model was unloaded and loaded again while this request ran. Send it again."
    return ApiError(503, message, code="model_unloaded")


def _fingerprint(plan: Plan) -> int:
    """Leaves out what a retry may change: it has another seed, and may not be streamed."""
    varying = ("seed", "stream", "stream_options")
    kept = sorted(item for item in plan.body.items() if item[0] not in varying)
    return xxh3_128_intdigest(encode(kept))
