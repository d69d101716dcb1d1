"""Pinned answers: the first whole answer to a request is its answer from then on.

Identical requests that overlap share one task, which reads the store and, on a miss, generates and
stores the answer. That task goes on for as long as any of them waits, and they hold no slot.
Whoever gets an answer that it did not generate must first pass the server's check of its key.

An answer records its weights. One from other weights is left in place, and ours goes beside it.
"""

import asyncio
import time
import zlib
from contextlib import aclosing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import msgspec
import structlog
from multidict import CIMultiDict

from sampleguard.apis.reading import Reader
from sampleguard.errors import ApiError, refusal
from sampleguard.events import Held, gather
from sampleguard.generation.middleware import Context, Events, Generate
from sampleguard.generation.pin_keys import apart, kept_as_stream, keys_of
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


class _Corrupt(StoreError):
    pass


class Answer(msgspec.Struct):
    """A reply as it is stored: the body that a server would send, and its CORS headers."""

    body: bytes
    streamed: bool
    headers: list[tuple[str, str]]
    weights: dict[str, str] = {}
    server: str = ""
    """Empty in an answer from before weights were recorded."""

    def packed(self) -> bytes:
        return zlib.compress(msgspec.msgpack.encode(self))  # Its checksum shows up a damaged one.

    @classmethod
    def unpacked(cls, data: bytes) -> Self:
        try:
            return msgspec.msgpack.decode(zlib.decompress(data), type=cls)
        except (zlib.error, ValueError):
            cure = f"send the request with `{_REPLAY}: refresh`"
            raise _Corrupt(f"the stored answer is corrupt; {cure}") from None


@dataclass
class _Shared:
    """The one search for an answer that identical requests share. It ends when all have left."""

    task: asyncio.Task[tuple[Answer, bool]]
    waiters: int = 0


class Pins:
    def __init__(
        self, store: Store, credentials: Credentials, monitor: Monitor, server: str, *, shared: bool
    ) -> None:
        """With `shared`, the operator chose the store, so servers that use it are replicas."""
        self._server, self._is_shared = server, shared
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
        keys = keys_of(plan, who)
        search = (keys[0], bool(wish))
        leads = search not in self._shared
        if leads:
            task = asyncio.create_task(self._find(inner, plan, context, who, keys, bool(wish)))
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
        for event in chain(reader.feed(answer.body), reader.close()):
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
        self, inner: Generate, plan: Plan, context: Context, who: str, keys: list[Key], afresh: bool
    ) -> tuple[Answer, bool]:
        """The answer, and whether it was stored before this search made one."""
        weights = plan.request.profile.weights
        try:
            key, earlier = await self._look_up(keys, weights, afresh=afresh)
            if earlier and not afresh:
                found = earlier, True
            else:
                answer, sound = await self._generate(inner, plan, context, who)
                found, load = (answer, False), self._monitor.watched(plan.request.model).load
                if sound and not load.findings.broken():
                    found = await self._put(key, answer, load, replace=afresh)
        except StoreError as error:
            if str(error) != self._failure:
                log.error("pinned requests fail", cause=str(error))
            self._failure = str(error)
            message = f"This model's answers are pinned, and {error}"
            raise ApiError(503, message, code="store_failed") from None
        self._failure = ""
        return found

    async def _look_up(
        self, keys: list[Key], weights: dict[str, str], *, afresh: bool
    ) -> tuple[Key, Answer | None]:
        """The key that holds our answer, or that is to hold it."""
        first, beside, taken = keys[0], self._beside(keys[0], weights), False
        for key in (first, beside, *(() if afresh else keys[1:])):
            try:
                answer = (data := await self._store.get(key)) and Answer.unpacked(data)
            except _Corrupt:
                if afresh:
                    return key, None
                raise
            # Under an earlier release's key, only that release's answers count.
            if (
                answer
                and self._is_ours(answer, weights)
                and (key in (first, beside) or not answer.server)
            ):
                return key, answer
            taken |= bool(answer) and key is first
        return beside if taken else first, None

    async def _put(
        self, key: Key, answer: Answer, load: Load, *, replace: bool
    ) -> tuple[Answer, bool]:
        """Another proxy may have stored an answer meanwhile."""
        if not (data := await self._store.put(key, answer.packed(), replace=replace)):
            load.pinned.append(key)
            return answer, False
        if self._is_ours(earlier := Answer.unpacked(data), answer.weights):
            return earlier, True
        return await self._put(self._beside(key, answer.weights), answer, load, replace=False)

    def _is_ours(self, answer: Answer, weights: dict[str, str]) -> bool:
        if both := answer.weights.keys() & weights.keys():
            return all(answer.weights[each] == weights[each] for each in both)
        return self._is_shared or answer.server in ("", self._server)

    def _beside(self, key: Key, weights: dict[str, str]) -> Key:
        return apart(key, sorted(weights.items()) or self._server)

    async def _generate(
        self, inner: Generate, plan: Plan, context: Context, who: str
    ) -> tuple[Answer, bool]:
        """The server's answer, and whether it is fit to be pinned."""
        asked, events = time.monotonic(), Held(keep_raw=kept_as_stream(plan))
        async with aclosing(inner(plan, context)) as stream:
            async for event in stream:
                events.add(event)
        self._credentials.accepted(who, asked + context.facts.waited)

        reply = gather(events)
        streamed = kept_as_stream(plan) and not events[0].whole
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
        return Answer(body, streamed, cors, plan.request.profile.weights, self._server), sound
