"""A caller of a running proxy."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

from prometheus_client.parser import text_string_to_metric_families

HI = [{"role": "user", "content": "How many socks?"}]


@dataclass
class Answer:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def events(self):
        lines = [line[6:] for line in self.body.splitlines() if line.startswith(b"data: ")]
        return [json.loads(line) for line in lines if line != b"[DONE]"]

    @property
    def error(self):
        return (self.events[-1] if self.events else self.json)["error"]

    def parts(self, index=0):
        """(reasoning, content, finish reason) of one choice, streamed or not."""
        documents = self.events or [self.json]
        choices = [c for d in documents for c in d.get("choices", ()) if c["index"] == index]
        texts = [c.get("delta") or c.get("message") or {"content": c.get("text")} for c in choices]
        return (
            "".join(text.get("reasoning_content") or "" for text in texts),
            "".join(text.get("content") or "" for text in texts),
            choices[-1]["finish_reason"],
        )

    @property
    def calls(self):
        """[name, arguments] of each call. Arguments that are not JSON stay text."""
        calls = {}
        for choice in (c for d in self.events or [self.json] for c in d.get("choices", ())):
            message = choice.get("delta") or choice.get("message") or {}
            for at, piece in enumerate(message.get("tool_calls") or ()):
                call = calls.setdefault(piece.get("index", at), ["", ""])
                call[0] += piece["function"].get("name") or ""
                call[1] += piece["function"].get("arguments") or ""
        for call in calls.values():
            with contextlib.suppress(ValueError):
                call[1] = json.loads(call[1])
        return list(calls.values())

    @property
    def content(self):
        return self.parts()[1]

    @property
    def usage(self):
        return (self.events[-1] if self.events else self.json).get("usage")


class Caller:
    def __init__(self, session, url, model="smol"):
        self.session, self.url, self.model = session, url, model

    async def send(self, method, path, **options):
        async with self.session.request(method, self.url + path, **options) as response:
            return Answer(response.status, response.headers, await response.read())

    async def get(self, path, **options):
        return await self.send("GET", path, **options)

    async def post(self, path, body, **options):
        return await self.send("POST", path, json=body, **options)

    async def chat(self, headers=None, **fields):
        return await self.post("/v1/chat/completions", self.body(**fields), headers=headers)

    async def complete(self, **fields):
        return await self.post("/v1/completions", {"model": self.model, "prompt": "A", **fields})

    def open(self, **fields):
        """A streamed chat, to be read bit by bit."""
        body = self.body(**{"stream": True, **fields})
        return self.session.post(f"{self.url}/v1/chat/completions", json=body)

    def body(self, **fields):
        return {"model": self.model, "messages": HI, **fields}

    def sdk(self):
        import openai

        return openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key="none", max_retries=0)

    def anthropic(self):
        import anthropic  # It takes seconds.

        return anthropic.AsyncAnthropic(base_url=self.url, api_key="none", max_retries=0)

    async def metric(self, name, **labels):
        """The sum of the series that have these labels."""
        families = text_string_to_metric_families((await self.get("/metrics")).body.decode())
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"sampleguard_{name}" and labels.items() <= sample.labels.items()
        )

    async def findings(self):
        """The level of each kind of finding about this caller's model."""
        models = (await self.get("/sampleguard/status")).json["models"]
        found = (f for model in models if model["name"] == self.model for f in model["findings"])
        return {finding["kind"]: finding["level"] for finding in found}


async def until(condition, timeout=20):
    """Wait for something to become true. The time-out only keeps a failure from hanging."""
    async with asyncio.timeout(timeout):
        while True:
            result = condition()
            if result := await result if asyncio.iscoroutine(result) else result:
                return result
            await asyncio.sleep(0.02)
