"""Builds the parts of the proxy that need no listener, connects them, and stops them in order."""

import asyncio
from functools import partial
from typing import Self

from sampleguard.generation.canary import Canary
from sampleguard.generation.pins import Pins
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.replies import Replies
from sampleguard.generation.slots.queue import Queue
from sampleguard.generation.slots.send import Sender
from sampleguard.generation.slots.unloads import Unloads
from sampleguard.generation.warnings import Warnings
from sampleguard.generation.watching import Watch
from sampleguard.models.folders import Folders
from sampleguard.policy.library import Library, Policies
from sampleguard.settings import Settings
from sampleguard.store import store_at
from sampleguard.tasks import cancel_all, keep_running
from sampleguard.upstream.address import Address
from sampleguard.upstream.client import Client
from sampleguard.upstream.credentials import Credentials
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.profiles import Profiles
from sampleguard.upstream.reloads import Reloads
from sampleguard.watch.findings import Findings
from sampleguard.watch.passive import PassiveDetector


class Core:
    """Only the entry points hold this. Every other module is given the parts that it uses."""

    def __init__(self, settings: Settings, library: Library) -> None:
        folders = Folders(settings.models) if settings.models else None
        self._store = store_at(
            settings.store, days=settings.store_max_days, mib=settings.store_max_mib
        )
        self.policies = policies = Policies(library)
        self.client = client = Client(Address.parse(settings.upstream), settings.upstream_key)
        self.monitor = monitor = Monitor(client, settings.backend)
        self.findings = findings = Findings()
        self.queue = Queue(settings)
        self.warnings = Warnings(monitor, client.address)
        self.profiles = profiles = Profiles(client, monitor, policies, folders)

        passive = PassiveDetector(findings, lambda *found: self._canary.suspect(*found))
        self.watch = Watch(monitor, findings, passive)
        self.reloads = Reloads(settings, client, monitor, folders)
        unloads, credentials = Unloads(monitor, self.reloads), Credentials(client, monitor)
        self._sender = Sender(settings, client, monitor, self.queue, unloads, credentials)
        pins, replies = Pins(self._store, credentials, self.watch), Replies()
        self.pipeline = Pipeline(
            monitor,
            profiles,
            self.reloads,
            pins,
            self.watch,
            replies,
            self._sender,
            client.own_headers,
        )
        self._canary: Canary = Canary(
            enabled=not settings.no_canary,
            seeded=not settings.observe,
            pipeline=self.pipeline,
            queue=self.queue,
            findings=findings,
            passive=passive,
        )

        self.watch.on_answer.append(self._canary.used)
        monitor.on_server += [self.warnings.server_found, self.watch.server_found]
        profiles.on_profile += [self.warnings.profile_made, self.watch.profile_made]
        listeners = (
            self._sender,
            unloads,
            self.reloads,
            profiles,
            replies,
            self.watch,
            self._canary,
        )
        monitor.on_model += [listener.model_changed for listener in listeners]
        self._polling: asyncio.Task[None] | None = None

    def start(self) -> None:
        poll = partial(self.monitor.poll, lambda: self.queue.running > 0)
        self._polling = asyncio.create_task(keep_running("server monitor", poll))

    async def __aenter__(self) -> Self:
        self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_all([self._polling])
        await self._canary.close()
        await self.reloads.close()
        await self._sender.close()
        await self.monitor.close()
        await self.profiles.close()
        await self.client.close()
        await self._store.close()
