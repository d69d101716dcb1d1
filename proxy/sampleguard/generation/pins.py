"""Pinned answers: the first whole answer to a request is its answer from then on.

Identical requests that overlap share one task, which reads the store and, on a miss, generates and
stores the answer. That task goes on for as long as any of them waits, and they hold no slot.
Whoever gets an answer that it did not generate must first pass the server's check of its key.
"""

import asyncio
import time
import zlib
from contextlib import aclosing
from dataclasses import dataclass, replace
from hashlib import sha256
from typing import Self

import msgspec
import structlog
from multidict import CIMultiDict

from sampleguard.apis.reading import Reader
from sampleguard.codec import encode
from sampleguard.errors import ApiError, refusal
from sampleguard.events import gather
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.policy.schema import Reasoning
from sampleguard.sampling import Plan
from sampleguard.store import Key, Store, StoreError
from sampleguard.upstream.credentials import Credentials, fingerprint
from sampleguard.upstream.headers import cors_in
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import Load
from sampleguard.watch.faults import UNUSABLE

log = structlog.get_logger()

_REPLAY = "X-Sampleguard-Replay"
_WHOLE = ("stop", "length", "tool_calls")


class Answer(msgspec.Struct):
    """A reply as it is stored: the body that a server would send, and its CORS headers."""

    body: bytes
    streamed: bool
    headers: list[tuple[str, str]]

    def packed(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self))  # Its checksum shows up a damaged one.

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        try:
            return msgspec.msgpack.decode(zlib.decompress(data), type=cls)
        except (zlib.error, ValueError):
            cure = f"send the request with `{_REPLAY}: refresh`"
            raise StoreError(f"the stored answer is corrupt; {cure}") from None


@dataclass
class _Shared:
    """The one search for an answer that identical requests share. It ends when all have left."""

    task: asyncio.Task[tuple[Answer, bool]]
    waiters: int = 0


class Pins:
    def __init__(self, store: Store, credentials: Credentials, monitor: Monitor) -> None:
        self._store = store
        self._credentials = credentials
        self._monitor = monitor
        self._shared: dict[tuple[Key, bool], _Shared] = {}
        self._failure = ""

    async def pin(self, inner: Generate, plan: Plan, context: Context) -> Events:
        headers = context.headers.copy()
        wish = headers.popone(_REPLAY, "").strip().lower()
        context = replace(context, headers=headers)
        if wish not in ("", "refresh"):
            raise refusal(None, f"In a request, {_REPLAY} can only be `refresh`.")
        who = fingerprint(context.headers, context.query)
        search = (key_of(plan, who), bool(wish))
        leads = search not in self._shared
        if leads:
            task = asyncio.create_task(self._find(inner, plan, context, who, *search))
            self._shared[search] = _Shared(task)
        shared = self._shared[search]
        shared.waiters += 1
        try:
            answer, stored_before = await asyncio.shield(shared.task)
        finally:
            shared.waiters -= 1
            if (shared.task.done() or not shared.waiters) and self._shared.get(search) is shared:
                del self._shared[search]
                shared.task.cancel()

        if stored_before or not leads:
            await self._credentials.check(context.headers, context.query, plan.route, always=True)
        facts = context.facts
        facts.replay = "miss" if leads and not stored_before else "hit"
        facts.server_headers = facts.server_headers or CIMultiDict(answer.headers)
        reader = Reader(plan.request.api, streamed=answer.streamed)
        for event in [*reader.feed(answer.body), *reader.close()]:
            yield event

    async def drop(self, load: Load) -> None:
        """Removes what was pinned during this load."""
        if keys := list(load.pinned):
            try:
                await self._store.remove(keys)
                load.pinned.clear()
                log.warning(
                    "a broken load's pins were dropped", model=keys[0].model, pins=len(keys)
                )
            except StoreError as error:
                log.error("a broken load's pins remain", cause=str(error))

    async def _find(
        self, inner: Generate, plan: Plan, context: Context, who: str, key: Key, afresh: bool
    ) -> tuple[Answer, bool]:
        """The answer, and whether it was stored before this search made one."""
        try:
            earlier = None if afresh else await self._store.get(key)
            if earlier is None:
                answer, sound = await self._generate(inner, plan, context, who)
                load = self._monitor.watched(plan.request.model).load
                if sound and not load.findings.broken():
                    load.pinned.append(key)
                    earlier = await self._store.put(key, answer.packed(), replace=afresh)
            found = (answer, False) if earlier is None else (Answer.unpacked(earlier), True)
        except StoreError as error:
            if str(error) != self._failure:
                log.error("pinned requests fail", cause=str(error))
            self._failure = str(error)
            message = f"This model's answers are pinned, and {error}"
            raise ApiError(503, message, code="store_failed") from None
        self._failure = ""
        return found

    async def _generate(
        self, inner: Generate, plan: Plan, context: Context, who: str
    ) -> tuple[Answer, bool]:
        """The server's answer, and whether it is fit to be pinned."""
        asked = time.monotonic()
        async with aclosing(inner(plan, context)) as stream:
            events = [event async for event in stream]
        self._credentials.accepted(who, asked + context.facts.waited)

        reply = gather(events)
        streamed = _kept_as_stream(plan) and not events[0].whole
        if streamed:
            body = b"".join(event.raw or b"" for event in events)
        else:
            body = plan.request.api.writer(plan.body).whole(reply)
        cors = list(cors_in(context.facts.server_headers or CIMultiDict()).items())
        sound = (
            all(delta.finish in _WHOLE for delta in reply.deltas)
            and any(d.content.strip() or d.reasoning.strip() or d.calls for d in reply.deltas)
            and UNUSABLE.isdisjoint(context.facts.faults)
        )
        return Answer(body, streamed, cors), sound


def key_of(plan: Plan, who: str) -> Key:
    """Hashes all that can affect the answer. After a change here, stored answers no longer hit."""
    request, settings = plan.request, plan.request.policy.settings
    reasoning, mode = settings.reasoning, [plan.mode.thinks, plan.mode.prefilled]
    if request.profile.thinking_was_found:
        # A key must not depend on whether the model's files or its server could be asked.
        mode = [False if request.api.raw_prompt else None, False]
        reasoning = Reasoning(deliver=reasoning.deliver)
    sent, kwargs = dict(plan.body), "chat_template_kwargs"
    if plan.mode.added:  # It only says what the model would do anyway.
        sent[kwargs] = {key: each for key, each in sent[kwargs].items() if key != plan.mode.added}
        if not sent[kwargs]:
            del sent[kwargs]
            sent |= {name: each for name, each in request.body.items() if name == kwargs}
    form = "think" if reasoning.format == "muse" else reasoning.format  # As in store format 1.
    # Only the top level is sorted: the order of a schema's keys reaches the model.
    body = sorted(
        (name, int(value) if type(value) is float and value.is_integer() else value)
        for name, value in sent.items()
        if name not in ("stream", "stream_options")
    )
    parts = [
        [who, request.backend.name, request.model, request.api.name, _kept_as_stream(plan)],
        [plan.stops, plan.choices, plan.prompts, plan.budget, plan.unfence, settings.mend_tables],
        mode,
        [form, reasoning.delimiters, reasoning.deliver],
        body,
    ]
    return Key(request.model[:512], sha256(encode(parts)).hexdigest())


def _kept_as_stream(plan: Plan) -> bool:
    """A relayed stream cannot be written again from its text, so it is pinned as it came."""
    return plan.stream and plan.relayed
