"""Under --observe, a request is relayed untouched, and only a copy of it is planned and watched."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import structlog

from sampleguard.apis.reading import Reader, is_stream
from sampleguard.core import Core
from sampleguard.errors import ApiError
from sampleguard.events import Change, Event
from sampleguard.generation.planning import plan_for
from sampleguard.generation.watching import Transcript, judge
from sampleguard.sampling import Plan, as_asked
from sampleguard.server.bodies import Body
from sampleguard.status.outcome import LOGGED_FIELDS, Outcome

log = structlog.get_logger()


class Observer:
    def __init__(self, core: Core, outcome: Outcome) -> None:
        self._core = core
        self._outcome = outcome
        self._plan: Plan | None = None
        self._reader: Reader | None = None
        self._transcript = Transcript()
        self._model = core.monitor.watched("")
        self.sent_at, self._heard, self._prompt_bytes = 0.0, 0.0, 0

    async def study(self, incoming: Body, data: bytes) -> None:
        outcome, refusal = self._outcome, None
        with self._never_failing():
            try:
                body = (await incoming.decode(await incoming.decompress(data))).body
            except ApiError as error:
                body, refusal = {}, error
            request = await self._core.pipeline.request(outcome.api, body, incoming.charge)
            request.caller = incoming.caller
            outcome.model, sent = request.model, as_asked(replace(request, body={}))
            try:
                if refusal:
                    raise refusal
                sent = self._plan = as_asked(request)
                outcome.planned(await plan_for(request), sent)
            except ApiError as error:
                outcome.planned(sent, sent)
                field = error.param if error.param in LOGGED_FIELDS else "body"
                outcome.changes = (Change(field, "refused", error.code or "refused"),)
        self.sent_at, self._heard, self._prompt_bytes = time.time(), time.monotonic(), len(data)
        self._model, outcome.sent = self._core.monitor.watched(outcome.model), True
        self._model.in_flight.add(self)

    def close(self) -> None:
        self._model.in_flight.discard(self)

    def cut(self) -> None:
        self._outcome.error = ApiError(502, "The reply was cut.", code="upstream_disconnected")

    def silence(self) -> tuple[float, float]:
        prompt_bytes = 0 if self._outcome.deltas else self._prompt_bytes
        expected = self._model.load.service.silence_expected(prompt_bytes, self._plan)
        return time.monotonic() - max(self._heard, self._model.heard), expected

    def abort(self, error: ApiError) -> None:
        """The caller gets whatever the server makes of it."""

    def begin(self, status: int, headers: Mapping[str, str]) -> Mapping[str, str]:
        self._outcome.status = status
        if self._plan and status == 200 and "Content-Encoding" not in headers:
            streamed = is_stream(headers.get("Content-Type", ""), asked=self._plan.stream)
            self._reader = Reader(self._outcome.api, streamed=streamed)
        return self._outcome.headers()

    def feed(self, chunk: bytes) -> None:
        self._model.heard = time.monotonic()
        if self._reader:
            self._take(partial(self._reader.feed, chunk))

    def end(self) -> None:
        if self._reader:
            self._take(self._reader.close)
        if self._reader and self._plan:
            monitor, model = self._core.monitor, self._plan.request.model
            monitor.answered(model)
            judge(monitor.watched(model), self._plan, self._transcript, self._outcome)

    def _take(self, read: Callable[[], Iterable[Event]]) -> None:
        with self._never_failing():
            for event in read():
                self._outcome.add(event)
                self._transcript.add(event)

    @contextlib.contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            self._reader, self._outcome.error = None, error
        except Exception:
            self._reader = None
            log.exception("the watch failed")
