"""Builds the parts of the proxy that need no listener, connects them, and stops them in order."""

import asyncio
from typing import Self

from sampleguard.checks.canary import Canary
from sampleguard.generation.pins import Pins
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.slots.queue import Queue
from sampleguard.generation.slots.send import Sender
from sampleguard.models.folders import Folders
from sampleguard.policy.library import Library, Policies
from sampleguard.recovery.keeper import Keeper
from sampleguard.recovery.loader import Loader
from sampleguard.settings import Settings
from sampleguard.store import store_at
from sampleguard.tasks import cancel_all, keep_running
from sampleguard.upstream.address import Address
from sampleguard.upstream.client import Client
from sampleguard.upstream.credentials import Credentials
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.profiles import Profiles
from sampleguard.upstream.served import ServedModel


class Core:
    """Only the entry points, the HTTP front and the status hold this."""

    def __init__(self, settings: Settings, library: Library) -> None:
        self.folders = folders = Folders(settings.models) if settings.models else None
        self._store = store_at(
            settings.store, days=settings.store_max_days, mib=settings.store_max_mib
        )
        self.settings = settings
        self.policies = Policies(library)
        self.client = client = Client(Address.parse(settings.upstream), settings.upstream_key)
        self.monitor = monitor = Monitor(client, settings)
        self.queue = Queue(settings)
        self.profiles = Profiles(client, monitor, self.policies, folders)
        self.credentials = credentials = Credentials(client, monitor, translates=settings.translate)
        self._sender = Sender(settings, client, monitor, self.queue, credentials)
        self._pins = Pins(
            self._store, credentials, monitor, client.address.key, shared=bool(settings.store)
        )
        self.pipeline = Pipeline(self.profiles, self._pins, self._sender)
        self.loader = Loader(settings, client, monitor, folders)
        self.keeper = Keeper(self.loader, self.pipeline, self.queue)
        self._canary = Canary(monitor, self.pipeline, self.queue, not settings.observe, self._found)
        self._tasks: list[asyncio.Task[None]] = []
        monitor.on_change = self._model_changed

    def start(self) -> None:
        """Begins all that a proxy does unasked."""
        work = {"server monitor": self.monitor.poll}
        if not self.settings.no_canary:
            work["canary"] = self._canary.follow
        if self.settings.reload_unloaded and not self.settings.observe:
            work["recovery"], self.keeper.enabled = self.keeper.follow, True
        self._tasks = [asyncio.create_task(keep_running(*each)) for each in work.items()]

    async def __aenter__(self) -> Self:
        """For a command of its own, which tests and loads only what it chooses to."""
        self._tasks = [asyncio.create_task(keep_running("server monitor", self.monitor.poll))]
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.keeper.close()
        await cancel_all(self._tasks)
        await cancel_all(self._sender.owners)
        await self.monitor.close()
        await self.client.close()
        await self._store.close()

    def _model_changed(self, model: ServedModel) -> None:
        self.profiles.make_early()
        self.keeper.reload_if_needed(model)

    async def _found(self, model: ServedModel) -> None:
        """A check has confirmed that this model's output is wrong."""
        self.keeper.cure_if_needed(model)
        await asyncio.shield(self._pins.drop(model.load))
