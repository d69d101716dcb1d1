"""Under --observe, a request is relayed untouched, and only a copy of it is planned and watched."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import structlog

from sampleguard.apis.reading import Reader, is_stream
from sampleguard.errors import ApiError
from sampleguard.events import Event
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.planning import LARGE, is_heavy, plan_for
from sampleguard.generation.watching import Transcript, Watch
from sampleguard.sampling import Plan, as_asked
from sampleguard.sampling.draft import Change
from sampleguard.server.bodies import Body
from sampleguard.status.record import LOGGED_FIELDS, RequestRecord
from sampleguard.upstream.monitor import Monitor

log = structlog.get_logger()


class Observer:
    def __init__(
        self, pipeline: Pipeline, monitor: Monitor, watch: Watch, record: RequestRecord
    ) -> None:
        self._pipeline = pipeline
        self._monitor = monitor
        self._watch = watch
        self._record = record
        self._plan: Plan | None = None
        self._reader: Reader | None = None
        self._transcript = Transcript()

    async def study(self, incoming: Body, data: bytes) -> None:
        record, refusal, heavy = self._record, None, False
        with self._never_failing():
            try:
                data = await incoming.decompress(data)
                body, heavy = (await incoming.decode(data)).body, is_heavy(data)
            except ApiError as error:
                body, refusal = {}, error
            large = incoming.charge > LARGE
            request = await self._pipeline.request(record.api, body, heavy=heavy, large=large)
            record.model = request.model
            record.plan = as_asked(replace(request, body={}))
            try:
                if refusal:
                    raise refusal
                record.plan = self._plan = as_asked(request)
                record.sent, record.seed = self._plan.sampling, self._plan.sampling.seed
                record.plan = await plan_for(request)
            except ApiError as error:
                field = error.param if error.param in LOGGED_FIELDS else "body"
                refused = Change(field, "refused", error.code or "refused")
                record.plan = replace(record.plan, changes=[refused])

    def begin(self, status: int, headers: Mapping[str, str]) -> Mapping[str, str]:
        self._record.status = status
        if self._plan and status == 200 and "Content-Encoding" not in headers:
            streamed = is_stream(headers.get("Content-Type", ""), asked=self._plan.stream)
            self._reader = Reader(self._record.api, streamed=streamed)
        return self._record.headers()

    def feed(self, chunk: bytes) -> None:
        if self._reader:
            self._take(partial(self._reader.feed, chunk))

    def end(self) -> None:
        if self._reader:
            self._take(self._reader.close)
        if self._reader and self._plan:
            self._monitor.answered(self._plan.request.model)
            self._watch.judge(self._plan, self._record.report, self._transcript)

    def _take(self, read: Callable[[], Iterable[Event]]) -> None:
        with self._never_failing():
            for event in read():
                self._record.count(event)
                self._transcript.add(event)

    @contextlib.contextmanager
    def _never_failing(self) -> Iterator[None]:
        try:
            yield
        except ApiError as error:
            self._reader, self._record.error = None, error
        except Exception:
            self._reader = None
            log.exception("the watch failed")
