"""A generation request, from its body to the last byte of its reply."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, replace
from functools import partial

import structlog
from aiohttp import web
from multidict import CIMultiDict

from sampleguard.apis import Api
from sampleguard.apis.base import Writer
from sampleguard.codec import Json, as_text
from sampleguard.core import Core
from sampleguard.errors import ApiError, refusal
from sampleguard.events import Change, Held, gather
from sampleguard.generation.middleware import Context, Events
from sampleguard.generation.planning import HEAVY, may_be_slow, plan_for, tokens_in
from sampleguard.generation.warnings import warn_of
from sampleguard.sampling import Plan, Request
from sampleguard.server import client_io, cors
from sampleguard.server.bodies import Bodies, Body
from sampleguard.server.cors import Cors
from sampleguard.server.observer import Observer
from sampleguard.server.relay import Relay, raw_target
from sampleguard.server.shutdown import Shutdown
from sampleguard.server.stream import Stream
from sampleguard.status.metrics import Metrics
from sampleguard.status.outcome import CALLER_LEFT, Outcome
from sampleguard.status.recent import Recent
from sampleguard.upstream.credentials import fingerprint
from sampleguard.upstream.headers import end_to_end

log = structlog.get_logger()

_LONG_UNANSWERED = 30  # Seconds. A caller who then leaves with no text was failed by the server.


@dataclass(frozen=True)
class Handler:
    _core: Core
    _relay: Relay
    _metrics: Metrics
    _recent: Recent
    _cors: Cors
    _shutdown: Shutdown
    _bodies: Bodies

    async def handle(
        self, request: web.BaseRequest, api: Api, refused: ApiError | None
    ) -> web.StreamResponse:
        outcome = Outcome(api, request.headers.get("User-Agent", ""))
        settings = self._core.settings
        incoming = Body(self._bodies, request)
        try:
            if refused:
                raise refused
            _, mark, query = raw_target(request).partition("?")
            headers = end_to_end(request.headers, same_body=False)
            check_key = partial(self._core.credentials.check, headers, mark + query, api)
            if not settings.observe and _may_be_heavy(request):
                await check_key()
            data = await incoming.read()
            if settings.observe:
                with closing(Observer(self._core, outcome)) as tap:
                    await tap.study(incoming, data)
                    return await self._relay.forward(request, raw_target(request), data, tap)
            data = await incoming.decompress(data)
            decoded = await incoming.decode(data)
            outcome.model = as_text(decoded.body.get("model"))
            asked = await self._request(api, incoming, decoded.body, headers, mark + query)
            outcome.model = asked.model
            if may_be_slow(asked):
                await check_key()
            plan = await self._plan(outcome, asked, decoded.surrogate_fields)
            if translation := plan.request.translation:
                headers.update(api.as_chat_headers(headers))
            writer = (
                api.translated_writer(translation) if translation else api.writer(plan.request.body)
            )
            context = Context(
                headers,
                mark + query,
                outcome.id,
                outcome,
                original=(plan, data) if decoded.strict and not outcome.changes else None,
                keep_until=incoming.keep_until,
            )
            del data  # An image need not be held twice for an hour.
            async with aclosing(self._core.pipeline.generate(plan, context)) as events:
                deliver = self._stream if plan.stream else self._whole
                return await deliver(request, writer, events, outcome, incoming)
        except ConnectionError:
            return web.Response(status=CALLER_LEFT)  # Nobody is there to read it.
        except (Exception, asyncio.CancelledError) as caught:
            if isinstance(caught, asyncio.CancelledError) and request.writer.output_size:
                outcome.status = outcome.status if outcome.deltas else CALLER_LEFT
                raise
            error = self._note(outcome, caught)
            outcome.status = error.status
            response = client_io.error_response(error, api)
            response.headers.update(outcome.headers())
            cors.expose(response.headers, await self._cors.allowed(request))
            return response
        finally:
            incoming.close()
            self._close(outcome)

    async def count_tokens(self, request: web.BaseRequest, api: Api) -> web.StreamResponse:
        """The server counts if it has this API. Otherwise the proxy does, and takes no slot."""
        headers = end_to_end(request.headers, same_body=False)
        query = "".join(raw_target(request).partition("?")[1:])
        await self._core.credentials.check(headers, query, api)
        with closing(Body(self._bodies, request)) as incoming:
            data = await incoming.read()
            body = (await incoming.decode(await incoming.decompress(data))).body
            asked = await self._request(api, incoming, body, headers, query)
            if not (asked.needs_translation or asked.renamed):
                return await self._relay.forward(request, raw_target(request), data)
            tokens = await tokens_in(replace(asked, always_translate=True))
        response = web.json_response({"input_tokens": tokens})
        cors.expose(response.headers, await self._cors.allowed(request))
        return response

    async def _request(
        self, api: Api, incoming: Body, body: Json, headers: CIMultiDict[str], query: str
    ) -> Request:
        credentials = fingerprint(headers, query) if api.translatable else ""
        if referred := api.referred_bytes(body, credentials):
            await incoming.expand(referred)
        request = await self._core.pipeline.request(api, body, incoming.charge)
        request.caller, request.credentials = incoming.caller, credentials
        return request

    async def _plan(
        self, outcome: Outcome, request: Request, surrogate_fields: Sequence[str]
    ) -> Plan:
        plan = await plan_for(request)
        if self._core.settings.strict and plan.ignored:
            message = (
                f"{', '.join(plan.ignored)} would have no effect on {request.backend.title}, "
                "and the proxy runs with --strict."
            )
            raise refusal(plan.ignored[0], message, "ignored_field")
        outcome.planned(plan, plan)
        if surrogate_fields:
            field = (
                outcome.api.prompt_field if outcome.api.prompt_field in surrogate_fields else "body"
            )
            outcome.changes += (Change(field, "mended", "half_character"),)
        warn_of(plan, self._core.monitor.watched(request.model))
        return plan

    def _close(self, outcome: Outcome) -> None:
        outcome.stop_waiting()
        model = self._core.monitor.watched(outcome.model)
        seconds = time.monotonic() - outcome.began
        status = (outcome.error or outcome).status if outcome.sent else 0
        if status == 200:
            model.load.service.see(outcome.as_reply(seconds))
        elif status >= 500 and self._core.settings.observe:  # Otherwise its owner has counted it.
            model.failed(outcome.model, f"status {status}")
        elif (
            status == CALLER_LEFT
            and not outcome.deltas
            and seconds - outcome.waited > _LONG_UNANSWERED
        ):
            model.failed(outcome.model, "no text before its caller left")
        self._metrics.add(outcome, model.name, seconds)
        self._recent.add(outcome, line := outcome.log_line(model.name, seconds), seconds)
        log.info("request", **line)

    async def _whole(
        self,
        request: web.BaseRequest,
        writer: Writer,
        events: Events,
        outcome: Outcome,
        incoming: Body,
    ) -> web.StreamResponse:
        held = Held()
        async for event in events:
            held.add(event)
            if held.size > HEAVY:
                incoming.hold(held.size)
        outcome.add(reply := gather(held))
        body = writer.whole(reply)
        headers = self._reply_headers(request, outcome)
        cors.expose(headers, {})
        if "/json" not in headers.get("Content-Type", ""):
            headers["Content-Type"] = "application/json"
        if len(body) < client_io.PIECE:
            outcome.status = 200
            return web.Response(body=body, headers=headers)
        # aiohttp would wait for ever on a caller who does not read.
        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        with suppress(ConnectionError):
            await response.prepare(request)
            await client_io.write(request, response, body, self._core.settings.caller_timeout)
            outcome.status = 200
        return response

    async def _stream(
        self,
        request: web.BaseRequest,
        writer: Writer,
        events: Events,
        outcome: Outcome,
        incoming: Body,
    ) -> web.StreamResponse:
        stream = Stream(
            request,
            partial(self._reply_headers, request, outcome),
            writer.empty_event,
            partial(self._cors.allowed, request),
            self._core.settings.caller_timeout,
            incoming.hold,
        )
        with closing(stream):
            try:
                async for event in events:
                    outcome.add(event)
                    if data := writer.write(event):
                        await stream.send(data)
                ending = writer.close()
            except (Exception, asyncio.CancelledError) as caught:
                if stream.response is None or isinstance(caught, ConnectionError):
                    raise
                ending = writer.fail(self._note(outcome, caught))
            finally:
                writer.release()
            await events.aclose()  # The slot is free while a slow caller reads the rest.
            response = await stream.end(ending)
        outcome.status = 200
        return response

    def _reply_headers(self, request: web.BaseRequest, outcome: Outcome) -> CIMultiDict[str]:
        headers = outcome.server_headers or CIMultiDict()
        if headers:
            self._cors.learn(request, headers)
        headers.update(outcome.headers())
        return headers

    def _note(self, outcome: Outcome, caught: BaseException) -> ApiError:
        if isinstance(caught, asyncio.CancelledError):
            outcome.error = self._shutdown.error_for(caught)
        elif isinstance(caught, ApiError):
            outcome.error = caught
        else:
            log.exception("internal error")
            outcome.error = ApiError(500, "The proxy failed; see its log.", code="internal_error")
        return outcome.error


def _may_be_heavy(request: web.BaseRequest) -> bool:
    return "Content-Encoding" in request.headers or (request.content_length or HEAVY) >= HEAVY
