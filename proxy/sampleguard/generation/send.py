"""One request to the server. It is sent once, whatever happens."""

import structlog
from multidict import CIMultiDict

from sampleguard.apis.reading import Reader, is_stream, server_error
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.generation.middleware import Events, Exchange
from sampleguard.sampling import Plan
from sampleguard.settings import Settings
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client, read_at_most
from sampleguard.upstream.headers import end_to_end
from sampleguard.upstream.inflight import InFlight, InFlightRequests
from sampleguard.upstream.monitor import Monitor

log = structlog.get_logger()

# The slowest server that is not taken for stalled: 25 tokens a second in, half a token out.
_PROMPT_BYTES_A_SECOND = 100
_SECONDS_A_TOKEN = 2


class Sender:
    def __init__(
        self, settings: Settings, client: Client, monitor: Monitor, inflight: InFlightRequests
    ) -> None:
        self._settings = settings
        self._client = client
        self._monitor = monitor
        self._inflight = inflight

    async def __call__(self, plan: Plan, exchange: Exchange) -> Events:
        if exchange.drain:
            await exchange.drained()
        in_flight = self._launch(plan, exchange)
        reader, writing = None, False
        try:
            response = await in_flight.response()
            headers = end_to_end(response.headers, same_body=False)
            if response.status >= 300:
                body = await read_at_most(response, 1 << 20)
                log.debug(
                    "server error", status=response.status, body=body.decode(errors="replace")
                )
                raise server_error(response.status, body, list(headers.items()))
            exchange.reply_headers = headers
            streamed = is_stream(headers.get("Content-Type", ""), asked=_streams(plan))
            reader = Reader(plan.route, streamed=streamed)
            while not reader.done and (chunk := await in_flight.read()):
                for event in reader.feed(chunk):
                    if not writing and event.has_text:  # A role or a ping may precede the prompt.
                        writing = True
                        in_flight.idle_timeout = min(in_flight.idle_timeout, self._settings.timeout)
                    yield event
            for event in reader.close():
                yield event
            self._monitor.answered(plan.request.model)
        except TRANSPORT_ERRORS as error:
            raise self._monitor.lost(error) from error
        finally:
            if reader and reader.done:
                # Only the end of the HTTP message is left, and reading it saves the connection.
                in_flight.idle_timeout, in_flight.abort_error = (
                    1,
                    ApiError(502, "The stream was left open."),
                )
                self._inflight.leave(in_flight, drain=True)
            else:
                exchange.drain = self._inflight.leave(
                    in_flight, drain=self._drains(plan), on_failure=exchange.on_drain_failure
                )

    def _launch(self, plan: Plan, exchange: Exchange) -> InFlight:
        backend, settings = plan.request.backend, self._settings
        original = exchange.original
        body = original[1] if original and original[0] is plan else encode(plan.body)
        headers = CIMultiDict(exchange.headers)
        if "/json" not in headers.get("Content-Type", ""):
            headers["Content-Type"] = "application/json"
        headers["Accept-Encoding"] = "identity"
        sending = self._client.session(reuse=backend.keeps_connections).post(
            self._client.address.url(f"{backend.prefix}/{plan.route.path}{exchange.query}"),
            data=body,
            headers=headers,
            allow_redirects=False,
            auto_decompress=True,
        )
        writing = 0 if _streams(plan) else (plan.limit or settings.max_timeout) * _SECONDS_A_TOKEN
        idle_timeout = settings.timeout + len(body) / _PROMPT_BYTES_A_SECOND + min(writing, 1e9)
        in_flight = InFlight(plan.request.model, sending, min(idle_timeout, settings.max_timeout))
        self._inflight.add(in_flight)
        return in_flight

    def _drains(self, plan: Plan) -> bool:
        choice = self._settings.on_disconnect
        return choice == "drain" if choice else not plan.request.backend.cancels


def _streams(plan: Plan) -> bool:
    return plan.body.get("stream") is True
