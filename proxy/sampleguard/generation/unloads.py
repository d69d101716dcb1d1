"""For a server that unloads a model when a generation fails: see it, say it, don't repeat it."""

import asyncio
import contextlib
import time
from contextlib import aclosing
from functools import partial

from xxhash import xxh3_128_intdigest

from sampleguard.backends import Backend
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Events, Exchange, Generate
from sampleguard.sampling import Plan
from sampleguard.upstream.monitor import Monitor
from sampleguard.watch.findings import Finding, Findings

BARRED_FOR = 600
_MOST_BARRED = 256
# The unload comes a moment after the error. A request that is sent in between hangs for ever.
_LOOK_AFTER = (0.05, 0.25)


class Unloads:
    def __init__(self, monitor: Monitor, findings: Findings) -> None:
        self._monitor = monitor
        self._findings = findings
        self._barred: dict[int, float] = {}

    async def check(self, inner: Generate, plan: Plan, exchange: Exchange) -> Events:
        model = plan.request.model
        await exchange.drained()
        backend = await self._monitor.refresh()
        listed = model in (backend.models or ())
        if not listed and (model in backend.dropped or self._findings.get(model, "model_unloaded")):
            raise unloaded(backend)
        if self._barred and self._barred.get(_fingerprint(plan), 0) > time.monotonic():
            message = (
                f"This request made {backend.title} unload the model, so it is refused for "
                f"{BARRED_FOR // 60} minutes. The server's log has the cause."
            )
            raise ApiError(400, message, code="request_unloads_model")
        exchange.on_drain_failure = partial(self._unloaded_by, plan) if listed else None
        try:
            async with aclosing(inner(plan, exchange)) as events:
                async for event in events:
                    yield event
        except ApiError as error:
            if not listed and backend.models is not None and error.code == "empty_reply":
                message = f"{backend.title} has no such model loaded; GET /v1/models lists them."
                raise ApiError(404, message, "model", "model_not_found") from error
            if listed and error.status in (500, 502) and await self._unloaded_by(plan):
                raise unloaded(backend, error) from error
            raise

    async def _unloaded_by(self, plan: Plan) -> bool:
        """After a failed generation: if the model has gone, say so, and bar the request."""
        model = plan.request.model
        with contextlib.suppress(ApiError):
            for pause in _LOOK_AFTER:
                await asyncio.sleep(pause)
                models = (await self._monitor.refresh()).models
                if models is not None and model not in models:
                    self._bar(plan)
                    evidence = "A generation failed, and the server then stopped listing the model."
                    finding = Finding("model_unloaded", "confirmed", evidence)
                    self._findings.report(self._monitor.label(model), finding)
                    return True
        return False

    def _bar(self, plan: Plan) -> None:
        self._barred[_fingerprint(plan)] = time.monotonic() + BARRED_FOR
        if len(self._barred) > _MOST_BARRED:
            del self._barred[next(iter(self._barred))]


def unloaded(backend: Backend, cause: ApiError | None = None) -> ApiError:
    message = f"{backend.title} has unloaded the model. {backend.remedies['model_unloaded']}"
    if cause and cause.code == "upstream_error":
        message += f" It said: {cause.message}"
    return ApiError(503, message, code="model_unloaded", headers=cause.headers if cause else ())


def _fingerprint(plan: Plan) -> int:
    """A retry has another seed, and may not be streamed."""
    passing = ("seed", "stream", "stream_options")
    return xxh3_128_intdigest(encode(sorted(p for p in plan.body.items() if p[0] not in passing)))
