"""Keeps each model's profile, and finds the model and the variant that a name stands for.

A profile is made once for each load of a model and each version of the policies. Making it takes a
question to the server and some reading of files, so that is a task, which all requests share.
"""

import asyncio
import contextlib
import glob
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from sampleguard.backends import Answer, Backend
from sampleguard.models.folders import Folders
from sampleguard.models.profile import Profile, by_name, make_profile
from sampleguard.policy.library import Library, Policies
from sampleguard.tasks import cancel_all
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.monitor import ModelChange, Monitor

_MOST_KEPT = 256
_MOST_MADE_EARLY = 16
_ASK_AGAIN_AFTER = 5


@dataclass
class _Entry:
    library: Library
    task: asyncio.Task[Profile]
    expires: float | None = None
    """Set if the server did not answer the question."""


class Profiles:
    def __init__(
        self, client: Client, monitor: Monitor, policies: Policies, folders: Folders | None
    ) -> None:
        self.on_profile: list[Callable[[Backend, str, Profile], None]] = []
        """Called with each new profile of a model that the server has named."""
        self._client = client
        self._monitor = monitor
        self._policies = policies
        self._folders = folders
        self._entries: dict[str, _Entry] = {}

    async def of(self, backend: Backend, model: str) -> Profile:
        if backend.models and model not in backend.models and model not in self._entries:
            return by_name(self._policies.library, model)
        task = self._entry(backend, model).task
        return task.result() if task.done() else await asyncio.shield(task)

    def at_hand(self, model: str) -> Profile:
        """The latest profile, without waiting for one."""
        entry = self._entries.get(model)
        if entry and entry.task.done() and not entry.task.exception():
            return entry.task.result()
        return by_name(self._policies.library, model)

    async def resolve(self, backend: Backend, named: str) -> tuple[str, Profile, str | None]:
        """The model that a name stands for, its profile, and why that has another name."""
        if named not in (backend.models or ()):
            base, _, variant = named.rpartition(":")
            if base:
                model = self._aliased(backend, base) or backend.own_name(base)
                if profile := (await self.of(backend, model)).variant(variant):
                    return model, profile, "variant"
            if model := self._aliased(backend, named):
                return model, await self.of(backend, model), "alias"
        model = backend.own_name(named)
        return model, await self.of(backend, model), None

    @property
    def adds_names(self) -> bool:
        """Whether any model may have names to list besides its own."""
        files = [each.file for each in self._policies.library.user.values()]
        return any(file.variants or file.list_variants or file.aliases for file in files)

    async def further_names(self, model: str) -> list[str]:
        backend = await self._monitor.current(model)
        profile = await self.of(backend, model)
        aliases = [name for name in profile.policy.settings.aliases if not glob.has_magic(name)]
        return [
            *(f"{model}:{variant}" for variant in profile.listed_variants),
            *(name for name in aliases if self._aliased(backend, name) == model),
        ]

    def model_changed(self, change: ModelChange) -> None:
        if change.new_load:
            self._entries.pop(change.model, None)
            self._make_early(change.backend, change.model)

    def policies_reloaded(self) -> None:
        if backend := self._monitor.backend:
            for model in backend.models or ():
                self._make_early(backend, model)

    async def close(self) -> None:
        await cancel_all(entry.task for entry in self._entries.values())

    def _aliased(self, backend: Backend, named: str) -> str:
        """The first model whose policy gives it this name, or "" if there is none."""
        if named + backend.implied_tag in (backend.models or ()):
            return ""
        for document in self._policies.library.user.values():
            if any(
                fnmatchcase(named[:512].lower(), each.lower()) for each in document.file.aliases
            ):
                # The policy's own names serve where the model is not listed, or not loaded now.
                exact = [name for name in document.file.match if not glob.has_magic(name)]
                for model in [*(backend.models or ()), *self._monitor.states, *exact]:
                    if document.name in self.at_hand(model).policy.layers:
                        return model
        return ""

    def _make_early(self, backend: Backend, model: str) -> None:
        """So that warnings come at start-up. Ollama may list hundreds; the rest wait for a use."""
        if model in self._entries or len(self._entries) < _MOST_MADE_EARLY:
            self._entry(backend, model)

    def _entry(self, backend: Backend, model: str) -> _Entry:
        entry, library = self._entries.get(model), self._policies.library
        expired = entry and entry.expires and entry.expires < time.monotonic()
        if not entry or expired or entry.library is not library:
            task = asyncio.create_task(self._make(library, backend, model))
            entry = self._entries[model] = _Entry(library, task)
            if len(self._entries) > _MOST_KEPT:
                del self._entries[next(iter(self._entries))]
        return entry

    async def _make(self, library: Library, backend: Backend, model: str) -> Profile:
        named = model in self._monitor.states
        answer = await self._ask(backend, model) if named else Answer()
        if answer.failed and (entry := self._entries.get(model)):
            entry.expires = time.monotonic() + _ASK_AGAIN_AFTER
        told = backend.describe(model, answer)
        if not self._client.address.is_local:
            told = replace(told, folder=None)  # The same path here would be another folder.
        profile = await asyncio.to_thread(
            make_profile, library, backend, model, told, self._folders
        )
        if named:
            for listener in self.on_profile:
                listener(backend, model, profile)
        return profile

    async def _ask(self, backend: Backend, model: str) -> Answer:
        if not (question := backend.question(model)):
            return Answer()
        with contextlib.suppress(*TRANSPORT_ERRORS):
            return await self._client.ask_json(question.path, question.body)
        return Answer(502)
