"""A generation request, from its body to the last byte of its reply."""

from contextlib import aclosing, suppress

import structlog
from aiohttp import web
from multidict import CIMultiDict

from sampleguard.apis import Api
from sampleguard.apis.writing import stream_writer, write_whole
from sampleguard.codec import as_text, decode_request
from sampleguard.errors import ApiError, refusal
from sampleguard.events import gather
from sampleguard.generation.middleware import Events, Exchange
from sampleguard.generation.pipeline import Pipeline
from sampleguard.sampling import Plan, make_plan
from sampleguard.sampling.draft import Change
from sampleguard.server import client_io
from sampleguard.server.metrics import Metrics
from sampleguard.server.observer import Observer
from sampleguard.server.record import CALLER_LEFT, RequestRecord
from sampleguard.server.relay import Relay, raw_target
from sampleguard.upstream.headers import end_to_end

log = structlog.get_logger()


class Handler:
    def __init__(self, pipeline: Pipeline, relay: Relay, metrics: Metrics) -> None:
        self._pipeline = pipeline
        self._relay = relay
        self._metrics = metrics

    async def handle(self, request: web.BaseRequest, api: Api, *, full: bool) -> web.StreamResponse:
        _, mark, query = raw_target(request).partition("?")
        record = RequestRecord(
            api, Exchange(end_to_end(request.headers, same_body=False), mark + query)
        )
        try:
            if full:
                raise client_io.overloaded(self._pipeline.settings)
            data = await client_io.read_body(request, self._pipeline.settings)
            if self._pipeline.settings.observe:
                tap = Observer(self._pipeline, record)
                await tap.study(request, data)
                return await self._relay.forward(request, raw_target(request), data, tap)
            plan = await self._plan(
                record, client_io.decompress(request, data, self._pipeline.settings)
            )
            del data  # An image need not be held twice for an hour.
            async with aclosing(self._pipeline.generate(plan, record.exchange)) as events:
                if plan.stream:
                    return await self._stream(request, plan, events, record)
                return await self._whole(request, events, record)
        except Exception as caught:
            error = self._note(record, caught)
            record.status = error.status
            response = client_io.error_response(error, api)
            _add_ours(response.headers, record)
            return response
        finally:
            record.file(self._metrics, self._pipeline.monitor.label(record.model))

    async def _plan(self, record: RequestRecord, data: bytes) -> Plan:
        pipeline = self._pipeline
        body, halved = decode_request(data)
        record.model = as_text(body.get("model"))
        request = await pipeline.request(record.api, body)
        record.model = request.model
        plan = make_plan(request)
        if pipeline.settings.strict and plan.ignored:
            message = (
                f"{', '.join(plan.ignored)} would have no effect on {request.backend.title}, "
                "and the proxy runs with --strict."
            )
            raise refusal(plan.ignored[0], message, "ignored_field")
        if halved:
            field = record.api.prompt_field if record.api.prompt_field in halved else "body"
            plan.changes.append(Change(field, "mended", "half_character"))
        elif not plan.changes and data.startswith(b"{") and data[1:2] != b"\0":
            record.exchange.original = (plan, data)
        pipeline.warnings.planned(plan)

        record.plan, record.seed = plan, plan.sampling.seed
        if (
            ignored_fields := pipeline.findings.ignored_fields(request.model)
        ) and plan.reproducible != "pinned":
            if not plan.sampling.greedy:
                plan.ignored += [
                    f
                    for f in sorted(ignored_fields)
                    if body.get(f) is not None and f not in plan.ignored
                ]
            if "seed" in ignored_fields:
                record.seed = None
        return plan

    async def _whole(
        self, request: web.BaseRequest, events: Events, record: RequestRecord
    ) -> web.StreamResponse:
        reply = gather([event async for event in events])
        record.count(reply)
        body = write_whole(record.api, reply)
        headers = _add_ours(record.exchange.reply_headers, record)
        if "/json" not in headers.get("Content-Type", ""):
            headers["Content-Type"] = "application/json"
        if len(body) < client_io.PIECE:
            record.status = 200
            return web.Response(body=body, headers=headers)
        # aiohttp would wait for ever on a caller who does not read.
        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        with suppress(ConnectionError):
            await response.prepare(request)
            await client_io.write(request, response, body, self._pipeline.settings.caller_timeout)
            record.status = 200
        return response

    async def _stream(
        self, request: web.BaseRequest, plan: Plan, events: Events, record: RequestRecord
    ) -> web.StreamResponse:
        writer = stream_writer(record.api, include_usage=plan.include_usage)
        timeout = self._pipeline.settings.caller_timeout
        # Until there is something to send, a failure can still have its own status.
        event = await anext(events, None)
        headers = _add_ours(record.exchange.reply_headers, record)
        if "event-stream" not in headers.get("Content-Type", ""):
            headers["Content-Type"] = "text/event-stream"
        headers.setdefault("Cache-Control", "no-cache")
        headers["X-Accel-Buffering"] = "no"
        response = web.StreamResponse(headers=headers)
        try:
            await response.prepare(request)
            direct = "Transfer-Encoding" in response.headers and request.transport
            try:
                while event:
                    record.count(event)
                    data = writer.write(event)
                    if data and not (direct and client_io.write_chunk(direct, data)):
                        await client_io.write(request, response, data, timeout)
                    event = await anext(events, None)
                ending = writer.close()
            except ConnectionError:
                raise
            except Exception as caught:
                ending = record.api.error_frame(self._note(record, caught))
            await client_io.write(request, response, ending, timeout)
            record.status = 200
        except ConnectionError:
            record.status = CALLER_LEFT
        return response

    def _note(self, record: RequestRecord, caught: Exception) -> ApiError:
        if isinstance(caught, ApiError):
            record.error = caught
            self._pipeline.warnings.failed(caught)
        elif isinstance(caught, ConnectionError):
            record.error = ApiError(CALLER_LEFT, "The caller left.", code="caller_left")
        else:
            log.exception("internal error")
            record.error = ApiError(500, "The proxy failed; see its log.", code="internal_error")
        return record.error


def _add_ours(headers: CIMultiDict[str], record: RequestRecord) -> CIMultiDict[str]:
    ours = record.headers()
    headers.update(ours)
    if ours and "Access-Control-Allow-Origin" in headers:
        headers.add("Access-Control-Expose-Headers", ", ".join(ours))
    return headers
