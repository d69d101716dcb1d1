"""The proxy without its HTTP front: it plans requests, and stacks the wrappers that they need."""

import asyncio
import contextlib
import math
import time
from functools import partial
from typing import Self

from sampleguard.apis import Api
from sampleguard.backends import Backend
from sampleguard.codec import Json, as_text
from sampleguard.errors import ApiError
from sampleguard.generation import fanout, probing, replies
from sampleguard.generation.canary import Canary
from sampleguard.generation.middleware import Events, Exchange, Generate
from sampleguard.generation.pins import Pins
from sampleguard.generation.queue import Queue
from sampleguard.generation.send import Sender
from sampleguard.generation.unloads import Unloads, unloaded
from sampleguard.generation.warnings import Warnings
from sampleguard.generation.watching import Watch
from sampleguard.policy import Library
from sampleguard.sampling import Plan, Request
from sampleguard.settings import Settings
from sampleguard.store import store_at
from sampleguard.upstream.address import Address
from sampleguard.upstream.client import Client
from sampleguard.upstream.credentials import Credentials
from sampleguard.upstream.inflight import InFlightRequests
from sampleguard.upstream.monitor import Monitor
from sampleguard.watch.findings import Finding, Findings
from sampleguard.watch.passive import PassiveDetector
from sampleguard.watch.probes import ProbeReply

_LOOK_EVERY = {"unreachable": 1, "busy": 2, "idle": 10}


class Pipeline:
    def __init__(self, settings: Settings, library: Library) -> None:
        self.settings = settings
        self.library = library
        self.policy_error: str | None = None
        """Why the files on disk are not the ones in `library`."""
        self._store = store_at(
            settings.store, days=settings.store_max_days, mib=settings.store_max_mib
        )
        self.client = Client(Address.parse(settings.upstream), settings.upstream_key)
        self.monitor = Monitor(self.client, settings.backend, self._server_changed)
        self.warnings = Warnings(self.monitor)
        self.findings = Findings()
        self.queue = Queue(settings)
        self.inflight = InFlightRequests(settings.max_timeout)
        self.passive = PassiveDetector(
            self.findings, lambda model, found: self._canary.suspect(model, found)
        )
        self._canary: Canary = Canary(
            enabled=not settings.no_canary,
            seeded=not settings.observe,
            request=self.request,
            probe=self.probe,
            queue=self.queue,
            findings=self.findings,
            passive=self.passive,
        )
        self.watch = Watch(self.monitor, self.findings, self.passive, self._canary.used)
        self._send = Sender(settings, self.client, self.monitor, self.inflight)
        self._pins = Pins(self._store, Credentials(self.client, self.monitor), self.findings)
        self._replies = replies.Replies()
        self._unloads = Unloads(self.monitor, self.findings)
        self._upkeep: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        self.start()
        return self

    def start(self) -> None:
        """Begin to keep an eye on the server."""
        self._upkeep = asyncio.create_task(self._keep_up())

    async def __aexit__(self, *_: object) -> None:
        if self._upkeep:
            self._upkeep.cancel()
            await asyncio.wait([self._upkeep])
        await self._canary.close()
        await self.monitor.close()
        await self.inflight.close()
        await self.client.close()
        await self._store.close()

    async def request(self, api: Api, body: Json) -> Request:
        """Nothing is planned for a server that has not been identified."""
        named = as_text(body.get("model"))
        backend = await self.monitor.current(named)
        model = backend.own_name(named)
        return Request(api, body, backend, self.library.policy_for(model), model)

    def generate(self, plan: Plan, exchange: Exchange) -> Events:
        request = plan.request
        rewritable = request.api.rewritable and not plan.verbatim
        wrappers = (  # From the outside in.
            (self._pins.pin, plan.reproducible == "pinned" and not plan.verbatim),
            (self.queue.admit, True),
            (fanout.choices, plan.choices > 1 or len(plan.prompts) > 1),
            (replies.fold, rewritable and request.policy.settings.reasoning.deliver != "field"),
            (fanout.budget, plan.budget),
            (self.watch.watch, not exchange.probe),
            (self._replies.repair, rewritable),
            (self._unloads.check, request.backend.unloads),
        )
        generate: Generate = self._send
        for wrapper, needed in reversed(wrappers):
            if needed:
                generate = partial(wrapper, generate)
        return generate(plan, exchange)

    async def probe(self, plan: Plan) -> ProbeReply:
        return await probing.probe(self.generate, self.client, plan)

    async def _keep_up(self) -> None:
        looked = -math.inf
        while True:
            backend = self.monitor.backend
            at_risk = backend and backend.unloads and self.inflight
            state = "unreachable" if not backend else "busy" if at_risk else "idle"
            # Callers' own quick looks do not put off the thorough one, which notices a reload.
            thorough = time.monotonic() - looked >= _LOOK_EVERY["idle"]
            if thorough or self.monitor.age >= _LOOK_EVERY[state]:
                looked = time.monotonic() if thorough else looked
                with contextlib.suppress(ApiError):
                    await self.monitor.refresh(thorough=thorough)
            for model in self.inflight.sweep():
                if self.monitor.backend and model in self.monitor.labels:
                    evidence = "The server lists its models, but a generation timed out in silence."
                    self.findings.report(model, Finding("stalled", "confirmed", evidence))
            await asyncio.sleep(0.5)

    def _server_changed(self, before: Backend | None, now: Backend) -> None:
        had, has = (before and before.models) or {}, now.models or {}
        self.findings.remedies = now.remedies
        if not before or (before.name, before.version) != (now.name, now.version):
            self.warnings.server_found(now, self.client.address)
        if now.unloads and now.models is not None:
            for model in (had.keys() | now.dropped) - has.keys():
                self.queue.turn_away(model, unloaded(now))
                self.inflight.abort_error(model, unloaded(now))
        for model in self.monitor.labels:
            if model in now.dropped:
                evidence = "The server says that it should have this model, and has not."
                self.findings.report(model, Finding("model_unloaded", "confirmed", evidence))
            elif model in has and had.get(model) != has[model]:
                self._model_loaded(now, model)

    def _model_loaded(self, backend: Backend, model: str) -> None:
        policy = self.library.policy_for(model)
        self.warnings.model_found(model, policy)
        self._replies.forget(model)
        self.passive.forget(model)
        self._canary.reloaded(model)
        self.findings.reopen(model)
        self.findings.clear(model, "model_unloaded", "it is loaded")
        for caution in backend.cautions(model, fails_at_f16=policy.settings.fails_at_f16):
            level = "confirmed" if caution.certain else "suspected"
            ignored_fields = frozenset({"seed"} if caution.kind == "seed_ignored" else ())
            finding = Finding(
                caution.kind, level, caution.evidence, ignored_fields=ignored_fields, standing=True
            )
            self.findings.report(model, finding)
