"""A minimal OpenAI-style server around a pipeline. It validates nothing, on purpose."""

import asyncio
import contextlib
import secrets
import threading
import time
from collections.abc import AsyncGenerator, AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web

from sampleguard.apis import CHAT, COMPLETIONS
from sampleguard.codec import Json
from sampleguard.demo.engine import Engine
from sampleguard.events import Delta, Event, gather


class BareServer:
    def __init__(self, engine: Engine, model: str) -> None:
        self._engine = engine
        self._model = model
        self._worker = ThreadPoolExecutor(1)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[str]:
        """Yields its URL, on a free port of the loopback address."""
        app = web.Application(client_max_size=64 << 20)
        app.router.add_get("/v1/models", self._models)
        app.router.add_post("/v1/chat/completions", self._generate)
        app.router.add_post("/v1/completions", self._generate)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=1, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await runner.cleanup()
            await asyncio.to_thread(self._worker.shutdown)

    async def _models(self, _: web.Request) -> web.Response:
        model = {"id": self._model, "object": "model", "created": 0, "owned_by": "sampleguard-demo"}
        return web.json_response({"object": "list", "data": [model]})

    async def _generate(self, request: web.Request) -> web.StreamResponse:
        api = CHAT if "chat" in request.path else COMPLETIONS
        body = await request.json()
        writer = api.writer(body)
        async with contextlib.aclosing(self._events(body)) as events:
            try:
                first = await anext(events)
            except Exception as error:
                return web.json_response({"detail": str(error)}, status=500)
            if not body.get("stream"):
                reply = gather([first, *[event async for event in events]])
                return web.Response(body=writer.whole(reply), content_type="application/json")
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            with contextlib.suppress(ConnectionError):
                await response.prepare(request)
                await response.write(writer.write(first))
                async for event in events:
                    await response.write(writer.write(event))
                await response.write_eof(writer.close())
            return response

    async def _events(self, body: Json) -> AsyncGenerator[Event, None]:
        loop, left = asyncio.get_running_loop(), threading.Event()
        pieces: asyncio.Queue[str | None] = asyncio.Queue()
        raw_json = {
            "id": f"demo-{secrets.token_hex(8)}",
            "created": int(time.time()),
            "model": self._model,
        }

        def write(text: str) -> bool:
            loop.call_soon_threadsafe(pieces.put_nowait, text)
            return not left.is_set()

        work = loop.run_in_executor(self._worker, self._engine.generate, body, write)
        work.add_done_callback(lambda _: pieces.put_nowait(None))
        try:
            while (text := await pieces.get()) is not None:
                yield Event((Delta(content=text),), raw_json=raw_json)
            usage = await work
            finish = "length" if usage.completion >= body.get("max_tokens", 256) else "stop"
            yield Event((Delta(finish=finish),), usage, raw_json)
        finally:
            left.set()
            work.cancel()
