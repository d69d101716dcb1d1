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
from sampleguard.generation import legs, probing, replies
from sampleguard.generation.admit import Queue
from sampleguard.generation.attempt import Attempt
from sampleguard.generation.canary import Canary
from sampleguard.generation.notices import Notices
from sampleguard.generation.pins import Pins
from sampleguard.generation.seam import Events, Exchange, Generate
from sampleguard.generation.unloads import Unloads, unloaded
from sampleguard.generation.watching import Watch
from sampleguard.policy import Library
from sampleguard.sampling import Plan, Request
from sampleguard.settings import Settings
from sampleguard.store import store_at
from sampleguard.upstream.address import Address
from sampleguard.upstream.client import Client
from sampleguard.upstream.credentials import Credentials
from sampleguard.upstream.flights import Flights
from sampleguard.upstream.survey import Survey
from sampleguard.watch.findings import Finding, Findings
from sampleguard.watch.probes import Said
from sampleguard.watch.traffic import Traffic

_LOOK_EVERY = {"unreachable": 1, "busy": 2, "idle": 10}


class Guard:
    def __init__(self, settings: Settings, library: Library) -> None:
        self.settings = settings
        self.library = library
        self.policy_error: str | None = None
        """Why the files on disk are not the ones in `library`."""
        self._store = store_at(
            settings.store, days=settings.store_max_days, mib=settings.store_max_mib
        )
        self.client = Client(Address.parse(settings.upstream), settings.upstream_key)
        self.survey = Survey(self.client, settings.backend, self._server_changed)
        self.notices = Notices(self.survey)
        self.findings = Findings()
        self.queue = Queue(settings)
        self.flights = Flights(settings.max_timeout)
        self.traffic = Traffic(
            self.findings, lambda model, found: self._canary.suspect(model, found)
        )
        self._canary: Canary = Canary(
            enabled=not settings.no_canary,
            seeded=not settings.observe,
            request=self.request,
            probe=self.probe,
            queue=self.queue,
            findings=self.findings,
            traffic=self.traffic,
        )
        self.watch = Watch(self.survey, self.findings, self.traffic, self._canary.used)
        self._attempt = Attempt(settings, self.client, self.survey, self.flights)
        self._pins = Pins(self._store, Credentials(self.client, self.survey), self.findings)
        self._replies = replies.Replies()
        self._unloads = Unloads(self.survey, self.findings)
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
        await self.survey.close()
        await self.flights.close()
        await self.client.close()
        await self._store.close()

    async def request(self, api: Api, body: Json) -> Request:
        """Nothing is planned for a server that has not been identified."""
        named = as_text(body.get("model"))
        backend = await self.survey.current(named)
        model = backend.own_name(named)
        return Request(api, body, backend, self.library.policy_for(model), model)

    def generate(self, plan: Plan, exchange: Exchange) -> Events:
        request = plan.request
        mended = request.api.mended and not plan.verbatim
        wrappers = (  # From the outside in.
            (self._pins.pin, plan.reproducible == "pinned" and not plan.verbatim),
            (self.queue.admit, True),
            (legs.choices, plan.choices > 1 or len(plan.prompts) > 1),
            (replies.fold, mended and request.policy.settings.reasoning.deliver != "field"),
            (legs.budget, plan.budget),
            (self.watch.watch, not exchange.probe),
            (self._replies.mend, mended),
            (self._unloads.guard, request.backend.unloads),
        )
        generate: Generate = self._attempt
        for wrapper, needed in reversed(wrappers):
            if needed:
                generate = partial(wrapper, generate)
        return generate(plan, exchange)

    async def probe(self, plan: Plan) -> Said:
        return await probing.probe(self.generate, self.client, plan)

    async def _keep_up(self) -> None:
        looked = -math.inf
        while True:
            backend = self.survey.backend
            at_risk = backend and backend.unloads and self.flights
            state = "unreachable" if not backend else "busy" if at_risk else "idle"
            # Callers' own quick looks do not put off the thorough one, which notices a reload.
            thorough = time.monotonic() - looked >= _LOOK_EVERY["idle"]
            if thorough or self.survey.age >= _LOOK_EVERY[state]:
                looked = time.monotonic() if thorough else looked
                with contextlib.suppress(ApiError):
                    await self.survey.refresh(thorough=thorough)
            for model in self.flights.sweep():
                if self.survey.backend and model in self.survey.labels:
                    evidence = "The server lists its models, but a generation timed out in silence."
                    self.findings.report(model, Finding("stalled", "confirmed", evidence))
            await asyncio.sleep(0.5)

    def _server_changed(self, before: Backend | None, now: Backend) -> None:
        had, has = (before and before.models) or {}, now.models or {}
        self.findings.remedies = now.remedies
        if not before or (before.name, before.version) != (now.name, now.version):
            self.notices.server_found(now, self.client.address)
        if now.unloads and now.models is not None:
            for model in (had.keys() | now.dropped) - has.keys():
                self.queue.turn_away(model, unloaded(now))
                self.flights.doom(model, unloaded(now))
        for model in self.survey.labels:
            if model in now.dropped:
                evidence = "The server says that it should have this model, and has not."
                self.findings.report(model, Finding("model_unloaded", "confirmed", evidence))
            elif model in has and had.get(model) != has[model]:
                self._model_loaded(now, model)

    def _model_loaded(self, backend: Backend, model: str) -> None:
        policy = self.library.policy_for(model)
        self.notices.model_found(model, policy)
        self._replies.forget(model)
        self.traffic.forget(model)
        self._canary.reloaded(model)
        self.findings.reopen(model)
        self.findings.clear(model, "model_unloaded", "it is loaded")
        for caution in backend.cautions(model, fails_at_f16=policy.settings.fails_at_f16):
            level = "confirmed" if caution.certain else "suspected"
            dead = frozenset({"seed"} if caution.kind == "seed_ignored" else ())
            finding = Finding(caution.kind, level, caution.evidence, dead=dead, standing=True)
            self.findings.report(model, finding)
