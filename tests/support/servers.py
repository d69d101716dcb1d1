"""One stand-in for every kind of server: it answers GETs as recorded, and POSTs as scripted."""

import asyncio
import functools
import inspect
import itertools
import json
from dataclasses import dataclass, field

from aiohttp import web

from tests.support import refusals
from tests.support.data import recordings
from tests.support.openarc import NEWEST_API, GenerationFailed, NotLoaded, OpenArc, Refused

SSE = "text/event-stream"
DONE = b"data: [DONE]\n\n"
_NEED_NO_KEY = ("/readyz", "/version", "/v2", "/api/version")


@dataclass
class Reply:
    """Each piece is bytes to write, an Event to wait for, or CUT to drop the connection."""

    pieces: list
    status: int = 200
    headers: dict = field(default_factory=lambda: {"Content-Type": "application/json"})


CUT = object()
INVOICE = json.dumps({"vendor": "High tide.", "total": 7, "invoice_no": "A1"})
"""An answer that follows the strict schema of the recorded agent requests."""


def document(body, status=200):
    return Reply([json.dumps(body).encode()], status)


def stream(*pieces):
    return Reply(list(pieces), headers={"Content-Type": SSE})


def recorded(exchange):
    response = exchange["response"]
    framing = ("content-length", "transfer-encoding")
    headers = {name: value for name, value in response["headers"].items() if name not in framing}
    return Reply([response["body"].encode()], response["status"], headers)


def event(data):
    return f"data: {json.dumps(data)}\n\n".encode()


def chunk(finish=None, index=0, usage=None, **delta):
    choice = {"index": index, "delta": delta, "finish_reason": finish}
    head = {"id": "c1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return event(head | {"choices": [choice]} | ({"usage": usage} if usage else {}))


def usage_of(tokens):
    return {"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": 9 + tokens}


def whole(finish="stop", tokens=2, **message):
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": finish}
    head = {"id": "c1", "object": "chat.completion", "created": 1, "model": "m"}
    return document(head | {"choices": [choice], "usage": usage_of(tokens)})


def says(*tokens, finish="stop"):
    """A server that sends the model's text as it is, up to the request's limit."""

    def script(body):
        written = tokens[: body.get("max_tokens") or None]
        reason = "length" if len(written) < len(tokens) else finish
        if not body.get("stream"):
            return whole(reason, len(written), content="".join(written))
        asked = (body.get("stream_options") or {}).get("include_usage")
        usage = [event({"id": "c1", "choices": [], "usage": usage_of(len(written))})] * bool(asked)
        deltas = [chunk(content=token) for token in written]
        return stream(chunk(role="assistant"), *deltas, chunk(reason), *usage, DONE)

    return script


def completes(*tokens):
    """A server that answers a raw prompt."""

    def part(text, finish=None):
        head = {"id": "c1", "object": "text_completion", "created": 1, "model": "m"}
        body = head | {"choices": [{"index": 0, "text": text, "finish_reason": finish}]}
        return body | ({"usage": usage_of(len(tokens))} if finish else {})

    def script(body):
        if not body.get("stream"):
            return document(part("".join(tokens), "stop"))
        return stream(*(event(part(token)) for token in tokens), event(part("", "stop")), DONE)

    return script


def gated(gate, script=None):
    """A server that answers nothing until the gate is set."""

    async def waiting(body):
        await gate.wait()
        return (script or says("A"))(body)

    return waiting


def counting():
    """A server that never gives the same reply twice."""
    numbers = itertools.count(1)
    return lambda body: says(f"{next(numbers)} socks", ", I think.")(body)


def openarc_says(*tokens):
    """OpenArc's treatment of a model's text. A test holds this to the recordings."""

    def script(body):
        written = tokens[: body.get("max_tokens") or None]
        if "prompt" in body:
            return completes(*written)(body)
        text = "".join(written)
        if not body.get("stream"):
            before, closer, after = text.partition("</think>")
            split = {"reasoning_content": before} if closer and before else {}
            return whole("stop", len(written), **split, content=after or text)
        thinking = (body.get("chat_template_kwargs") or {}).get("enable_thinking", True)
        deltas = []
        for token in written:
            if thinking and token == "</think>":
                thinking = False
            else:
                deltas.append(chunk(**{"reasoning_content" if thinking else "content": token}))
        return stream(*deltas, chunk("stop", usage=usage_of(len(written))), DONE)

    return script


def vllm_thinks(thought, answer):
    """vLLM with a reasoning parser. With `include_reasoning: false` a grammar holds from the first
    token, so the model cannot close its thinking, and the answer is left out as reasoning."""

    def script(body):
        message = {"reasoning": thought, "content": answer}
        if body.get("include_reasoning") is False:
            grammar = body.keys() & {"response_format", "structured_outputs", "tool_choice"}
            message = {"content": None if grammar else answer}
        if not body.get("stream"):
            return whole(**message)
        deltas = (chunk(**{field: text}) for field, text in message.items())
        return stream(chunk(role="assistant"), *deltas, chunk("stop"), DONE)

    return script


def _with_last_text_only(message):
    if not isinstance(parts := message.get("content"), list):
        return message
    texts = [part for part in parts if part["type"] == "text"]
    return message | {"content": [part for part in parts if part["type"] != "text"] + texts[-1:]}


@functools.cache
def _recorded_gets(name):
    gets = [each for each in recordings(name) if each["about"].startswith("GET ")]
    return {each["request"]["path"]: recorded(each) for each in gets}


class Server:
    """OVMS and vLLM were never recorded; their answers follow their source."""

    def __init__(self, kind="generic", models=("smol",), script=None, version="2026.3.0"):
        self.kind = kind
        self.models = list(models)
        self.openarc = OpenArc(models)
        """If the kind is openarc, this has the models, and checks a request before the script."""
        self.version = version
        self.script = script or (openarc_says if kind == "openarc" else says)("Twelve", ".")
        self.key = None
        self.context = 1 << 40
        """OVMS and vLLM refuse a request that does not fit."""
        self.max_tokens_limit = None
        """Of OVMS's graph. It is also the limit of a request that has none."""
        self.listed = {}
        """By model, further fields of its entry in the list."""
        self.told = {}
        """Fields of llama.cpp's /props or Ollama's /api/show."""
        self.answers = {}
        """By path, the JSON for further GETs."""
        self.routes = {}
        """Handlers by path, which come before all else."""
        self.preflight = None
        """A handler for OPTIONS."""
        self.get_gate = None
        """An Event. The answer to a GET is made at once, and sent when this is set."""
        self.load_gate = None
        """An Event, for which each of OpenArc's loads waits."""
        self.requests = []
        self.bodies = []
        """Of callers' generation requests."""
        self.probes = []
        """Of the proxy's own."""
        self.busy = self.most_busy = self.cancelled = self.port = 0

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    async def start(self):
        server = web.Server(self._handle, handler_cancellation=True, auto_decompress=False)
        self._runner = web.ServerRunner(server, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=2048).start()
        self.port = self._runner.addresses[0][1]
        return self

    async def stop(self):
        await self._runner.cleanup()

    @property
    def gets(self):
        """The path of each GET so far."""
        return [request.path for request in self.requests if request.method == "GET"]

    def _gets(self):
        owner = {"openarc": "OpenArc", "ovms": "OVMS", "llama.cpp": "llamacpp"}.get(self.kind)
        names = self.openarc.listed if self.kind == "openarc" else self.models
        data = [{"id": name, "object": "model", "owned_by": owner or self.kind} for name in names]
        data = [entry | self.listed.get(entry["id"], {}) for entry in data]
        listing = document({"object": "list", "data": data})
        if self.kind == "ovms":
            about = document({"name": "OpenVINO Model Server", "version": self.version})
            return {"/v2": about, "/v3/models": listing}
        gets = {"/version": document({"version": "0.18.0"})} if self.kind == "vllm" else {}
        if self.kind in ("openarc", "llama.cpp", "ollama"):
            gets = dict(_recorded_gets(self.kind))
        if self.kind == "llama.cpp":
            props = json.loads(gets["/props"].pieces[0])
            del props["chat_template"]  # SmolLM2's would contradict a test's choice of model.
            gets["/props"] = document(props | self.told)
        if self.kind == "openarc":
            readiness = self.openarc.readiness()
            gets["/readyz"] = document(readiness, 200 if readiness["ready"] else 503)
            gets["/openarc/status"] = document(self.openarc.status())
            if self.openarc.newest:
                gets["/openapi.json"] = document(NEWEST_API)
        further = {path: document(body) for path, body in self.answers.items()}
        return gets | {"/v1/models": listing} | further

    async def _handle(self, request):
        self.requests.append(request)
        if request.method == "OPTIONS" and self.preflight:
            return await self.preflight(request)
        if handler := self.routes.get(request.path):
            return await handler(request)
        keyed = self.key and request.path not in _NEED_NO_KEY
        if keyed and request.headers.get("Authorization") != f"Bearer {self.key}":
            return await self._send(request, document({"detail": "Invalid API key"}, 401))
        if request.method != "POST":
            missing = document({"detail": "Not Found"}, 404)
            reply = self._gets().get(request.path, missing)
            if self.get_gate:
                await self.get_gate.wait()
            return await self._send(request, reply)
        if request.path == "/api/show":
            return await self._send(request, document(self.told or {"details": {}}))
        self.raw = await request.content.read()
        body = json.loads(self.raw)
        if request.path in ("/openarc/load", "/openarc/unload"):
            if self.load_gate and request.path == "/openarc/load":
                await self.load_gate.wait()
            status = self.openarc.operate(request.path, body)
            return await self._send(request, document({"detail": self.openarc.said}, status))
        own = request.headers.get("User-Agent", "").startswith("sampleguard-probe")
        (self.probes if own else self.bodies).append(body)
        refuse = {"ovms": refusals.by_ovms, "vllm": refusals.by_vllm}.get(self.kind)
        if refuse and (error := refuse(request.path, body, self)):
            return await self._send(request, document(error, 400))
        self.busy += 1
        self.most_busy = max(self.most_busy, self.busy)
        try:
            generates = request.path.endswith("/completions")
            if self.kind == "openarc" and generates and self.openarc.validates:
                return await self._generate_as_openarc(request, body)
            return await self._generate(request, body)
        except (asyncio.CancelledError, ConnectionError):
            self.cancelled += 1
            raise
        finally:
            self.busy -= 1

    async def _generate(self, request, body):
        if self.kind == "ovms" and self.version < "2026.2" and "messages" in body:
            body = body | {"messages": list(map(_with_last_text_only, body["messages"]))}
        reply = self.script(body)
        return await self._send(request, await reply if inspect.isawaitable(reply) else reply)

    async def _generate_as_openarc(self, request, body):
        try:
            with self.openarc.generation(body, chat="/chat/" in request.path):
                return await self._generate(request, body)
        except Refused as error:
            reply = document({"detail": error.detail}, error.status)
        except (NotLoaded, GenerationFailed) as error:
            status = 400 if isinstance(error, NotLoaded) else 500
            reply = stream() if body.get("stream") else document({"detail": str(error)}, status)
        return await self._send(request, reply)

    async def _send(self, request, reply):
        await self.openarc.hang_if_unloaded()
        response = web.StreamResponse(status=reply.status, headers=reply.headers)
        await response.prepare(request)
        for piece in reply.pieces:
            if piece is CUT:
                request.transport.close()
            elif isinstance(piece, asyncio.Event):
                await piece.wait()
                await self.openarc.hang_if_unloaded()
            elif piece:
                await response.write(piece)
        return response
