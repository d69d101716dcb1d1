"""A generation request, from its body to the last byte of its reply."""

import asyncio
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import structlog
from aiohttp import web
from multidict import CIMultiDict

from sampleguard.apis import Api
from sampleguard.apis.base import Writer
from sampleguard.codec import as_text
from sampleguard.errors import ApiError, refusal
from sampleguard.events import gather
from sampleguard.generation.middleware import Context, Events
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.planning import LARGE, is_heavy, plan_for
from sampleguard.generation.warnings import Warnings
from sampleguard.generation.watching import Watch
from sampleguard.sampling import Plan
from sampleguard.sampling.draft import Change
from sampleguard.server import client_io, cors
from sampleguard.server.bodies import Bodies, Body
from sampleguard.server.cors import Cors
from sampleguard.server.observer import Observer
from sampleguard.server.relay import Relay, raw_target
from sampleguard.server.shutdown import Shutdown
from sampleguard.server.stream import Stream
from sampleguard.settings import Settings
from sampleguard.status.metrics import Metrics
from sampleguard.status.record import CALLER_LEFT, RequestRecord
from sampleguard.upstream.headers import end_to_end
from sampleguard.upstream.monitor import Monitor

log = structlog.get_logger()


@dataclass(frozen=True)
class Handler:
    _settings: Settings
    _pipeline: Pipeline
    _monitor: Monitor
    _watch: Watch
    _warnings: Warnings
    _relay: Relay
    _metrics: Metrics
    _cors: Cors
    _shutdown: Shutdown
    _bodies: Bodies

    async def handle(
        self, request: web.BaseRequest, api: Api, refused: ApiError | None
    ) -> web.StreamResponse:
        record = RequestRecord(api, request.headers.get("User-Agent", ""))
        settings = self._settings
        incoming = Body(self._bodies, request)
        try:
            if refused:
                raise refused
            data = await incoming.read()
            if settings.observe:
                tap = Observer(self._pipeline, self._monitor, self._watch, record)
                await tap.study(incoming, data)
                return await self._relay.forward(request, raw_target(request), data, tap)
            data = await incoming.decompress(data)
            plan = await self._plan(record, incoming, data)
            _, mark, query = raw_target(request).partition("?")
            translation = plan.request.translation
            writer = translation.writer if translation else api.writer(plan.request.body)
            context = Context(
                _headers_for(request, api, translated=bool(translation)),
                mark + query,
                record.report,
                original=(plan, data) if not plan.changes and _is_utf_8(data) else None,
            )
            del data  # An image need not be held twice for an hour.
            async with aclosing(self._pipeline.generate(plan, context)) as events:
                deliver = self._stream if plan.stream else self._whole
                return await deliver(request, writer, events, record)
        except ConnectionError:
            return web.Response(status=CALLER_LEFT)  # Nobody is there to read it.
        except (Exception, asyncio.CancelledError) as caught:
            if isinstance(caught, asyncio.CancelledError) and request.writer.output_size:
                raise
            error = self._note(record, caught)
            record.status = error.status
            response = client_io.error_response(error, api)
            response.headers.update(record.headers())
            cors.expose(response.headers, await self._cors.allowed(request))
            return response
        finally:
            if (owner := record.report.owner) and not owner.done():
                owner.add_done_callback(lambda _: incoming.close())
            else:
                incoming.close()
            record.close(self._metrics, self._monitor.name_of(record.model))

    async def count_tokens(self, request: web.BaseRequest, api: Api) -> web.StreamResponse:
        """The server counts if it has this API. Otherwise the proxy does, and takes no slot."""
        with closing(Body(self._bodies, request)) as incoming:
            data = await incoming.read()
            body = (await incoming.decode(await incoming.decompress(data))).body
            asked = await self._pipeline.request(api, body, large=incoming.charge > LARGE)
            if not (asked.needs_translation or asked.renamed):
                return await self._relay.forward(request, raw_target(request), data)
            context = Context(_headers_for(request, api, translated=True))
            asked = replace(asked, always_translate=True)
            tokens = await self._pipeline.count_tokens(asked, context)
        response = web.json_response({"input_tokens": tokens})
        cors.expose(response.headers, await self._cors.allowed(request))
        return response

    async def _plan(self, record: RequestRecord, incoming: Body, data: bytes) -> Plan:
        decoded = await incoming.decode(data)
        body, halved, large = decoded.body, decoded.halved, incoming.charge > LARGE
        record.model = as_text(body.get("model"))
        request = await self._pipeline.request(record.api, body, heavy=is_heavy(data), large=large)
        record.model = request.model
        plan = await plan_for(request)
        if self._settings.strict and plan.ignored:
            message = (
                f"{', '.join(plan.ignored)} would have no effect on {request.backend.title}, "
                "and the proxy runs with --strict."
            )
            raise refusal(plan.ignored[0], message, "ignored_field")
        if halved:
            field = record.api.prompt_field if record.api.prompt_field in halved else "body"
            plan = replace(plan, changes=[*plan.changes, Change(field, "mended", "half_character")])
        self._warnings.planned(plan)

        record.sent, record.seed = plan.sampling, plan.sampling.seed
        found = self._watch.ignored_fields(request.model)
        if found and plan.reproducible != "pinned":
            if not plan.sampling.greedy:
                given = [field for field in sorted(found) if body.get(field) is not None]
                plan = replace(plan, ignored=list(dict.fromkeys([*plan.ignored, *given])))
            if "seed" in found:
                record.seed = None
        record.plan = plan
        return plan

    async def _whole(
        self, request: web.BaseRequest, writer: Writer, events: Events, record: RequestRecord
    ) -> web.StreamResponse:
        reply = gather([event async for event in events])
        record.count(reply)
        body = writer.whole(reply)
        headers = self._reply_headers(request, record)
        cors.expose(headers, {})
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
            await client_io.write(request, response, body, self._settings.caller_timeout)
            record.status = 200
        return response

    async def _stream(
        self, request: web.BaseRequest, writer: Writer, events: Events, record: RequestRecord
    ) -> web.StreamResponse:
        stream = Stream(
            request,
            partial(self._reply_headers, request, record),
            writer.empty_event,
            partial(self._cors.allowed, request),
            self._settings.caller_timeout,
        )
        with closing(stream):
            try:
                async for event in events:
                    record.count(event)
                    if data := writer.write(event):
                        await stream.send(data)
                ending = writer.close()
            except (Exception, asyncio.CancelledError) as caught:
                if stream.response is None or isinstance(caught, ConnectionError):
                    raise
                ending = writer.fail(self._note(record, caught))
            finally:
                writer.release()
            await events.aclose()  # The slot is free while a slow caller reads the rest.
            response = await stream.end(ending)
        record.status = 200
        return response

    def _reply_headers(self, request: web.BaseRequest, record: RequestRecord) -> CIMultiDict[str]:
        headers = record.report.reply_headers
        if headers:
            self._cors.learn(request, headers)
        headers.update(record.headers())
        return headers

    def _note(self, record: RequestRecord, caught: BaseException) -> ApiError:
        if isinstance(caught, asyncio.CancelledError):
            record.error = self._shutdown.error_for(caught)
        elif isinstance(caught, ApiError):
            record.error = caught
            self._warnings.failed(caught)
        else:
            log.exception("internal error")
            record.error = ApiError(500, "The proxy failed; see its log.", code="internal_error")
        return record.error


def _is_utf_8(data: bytes) -> bool:
    """For a body that has decoded as a JSON object, so it is UTF-8, -16 or -32."""
    return data.startswith(b"{") and data[1:2] != b"\0"


def _headers_for(request: web.BaseRequest, api: Api, *, translated: bool) -> CIMultiDict[str]:
    headers = end_to_end(request.headers, same_body=False)
    if translated:
        headers.update(api.as_chat_headers(headers))
    return headers
