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
from sampleguard.generation.guard import Guard
from sampleguard.generation.seam import Events, Exchange
from sampleguard.sampling import Plan, make_plan
from sampleguard.sampling.draft import Change
from sampleguard.server import caller
from sampleguard.server.metrics import Metrics
from sampleguard.server.observer import Observer
from sampleguard.server.receipt import CALLER_LEFT, Receipt
from sampleguard.server.relay import Relay, raw_target
from sampleguard.upstream.headers import end_to_end

log = structlog.get_logger()


class Guarded:
    def __init__(self, guard: Guard, relay: Relay, metrics: Metrics) -> None:
        self._guard = guard
        self._relay = relay
        self._metrics = metrics

    async def handle(self, request: web.BaseRequest, api: Api, *, full: bool) -> web.StreamResponse:
        _, mark, query = raw_target(request).partition("?")
        receipt = Receipt(api, Exchange(end_to_end(request.headers, same_body=False), mark + query))
        try:
            if full:
                raise caller.overloaded(self._guard.settings)
            data = await caller.read_body(request, self._guard.settings)
            if self._guard.settings.observe:
                tap = Observer(self._guard, receipt)
                await tap.study(request, data)
                return await self._relay.forward(request, raw_target(request), data, tap)
            plan = await self._plan(receipt, caller.decompress(request, data, self._guard.settings))
            del data  # An image need not be held twice for an hour.
            async with aclosing(self._guard.generate(plan, receipt.exchange)) as events:
                if plan.stream:
                    return await self._stream(request, plan, events, receipt)
                return await self._whole(request, events, receipt)
        except Exception as caught:
            error = self._note(receipt, caught)
            receipt.status = error.status
            response = caller.error_response(error, api)
            _add_ours(response.headers, receipt)
            return response
        finally:
            receipt.file(self._metrics, self._guard.survey.label(receipt.model))

    async def _plan(self, receipt: Receipt, data: bytes) -> Plan:
        guard = self._guard
        body, halved = decode_request(data)
        receipt.model = as_text(body.get("model"))
        request = await guard.request(receipt.api, body)
        receipt.model = request.model
        plan = make_plan(request)
        if guard.settings.strict and plan.ignored:
            message = (
                f"{', '.join(plan.ignored)} would have no effect on {request.backend.title}, "
                "and the proxy runs with --strict."
            )
            raise refusal(plan.ignored[0], message, "ignored_field")
        if halved:
            field = receipt.api.prompt_field if receipt.api.prompt_field in halved else "body"
            plan.changes.append(Change(field, "mended", "half_character"))
        elif not plan.changes and data.startswith(b"{") and data[1:2] != b"\0":
            receipt.exchange.original = (plan, data)
        guard.notices.planned(plan)

        receipt.plan, receipt.seed = plan, plan.sampling.seed
        if (dead := guard.findings.dead(request.model)) and plan.reproducible != "pinned":
            if not plan.sampling.greedy:
                plan.ignored += [
                    f for f in sorted(dead) if body.get(f) is not None and f not in plan.ignored
                ]
            if "seed" in dead:
                receipt.seed = None
        return plan

    async def _whole(
        self, request: web.BaseRequest, events: Events, receipt: Receipt
    ) -> web.StreamResponse:
        reply = gather([event async for event in events])
        receipt.count(reply)
        body = write_whole(receipt.api, reply)
        headers = _add_ours(receipt.exchange.reply_headers, receipt)
        if "/json" not in headers.get("Content-Type", ""):
            headers["Content-Type"] = "application/json"
        if len(body) < caller.PIECE:
            receipt.status = 200
            return web.Response(body=body, headers=headers)
        # aiohttp would wait for ever on a caller who does not read.
        response = web.StreamResponse(headers=headers)
        response.content_length = len(body)
        with suppress(ConnectionError):
            await response.prepare(request)
            await caller.write(request, response, body, self._guard.settings.caller_timeout)
            receipt.status = 200
        return response

    async def _stream(
        self, request: web.BaseRequest, plan: Plan, events: Events, receipt: Receipt
    ) -> web.StreamResponse:
        writer = stream_writer(receipt.api, include_usage=plan.include_usage)
        patience = self._guard.settings.caller_timeout
        # Until there is something to send, a failure can still have its own status.
        event = await anext(events, None)
        headers = _add_ours(receipt.exchange.reply_headers, receipt)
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
                    receipt.count(event)
                    data = writer.write(event)
                    if data and not (direct and caller.write_chunk(direct, data)):
                        await caller.write(request, response, data, patience)
                    event = await anext(events, None)
                ending = writer.close()
            except ConnectionError:
                raise
            except Exception as caught:
                ending = receipt.api.error_frame(self._note(receipt, caught))
            await caller.write(request, response, ending, patience)
            receipt.status = 200
        except ConnectionError:
            receipt.status = CALLER_LEFT
        return response

    def _note(self, receipt: Receipt, caught: Exception) -> ApiError:
        if isinstance(caught, ApiError):
            receipt.error = caught
            self._guard.notices.failed(caught)
        elif isinstance(caught, ConnectionError):
            receipt.error = ApiError(CALLER_LEFT, "The caller left.", code="caller_left")
        else:
            log.exception("internal error")
            receipt.error = ApiError(500, "The proxy failed; see its log.", code="internal_error")
        return receipt.error


def _add_ours(headers: CIMultiDict[str], receipt: Receipt) -> CIMultiDict[str]:
    ours = receipt.headers()
    headers.update(ours)
    if ours and "Access-Control-Allow-Origin" in headers:
        headers.add("Access-Control-Expose-Headers", ", ".join(ours))
    return headers
