"""Makes each load's profile, and finds the model and the variant that a name stands for.

A profile is made once for each load and each version of the policies. Making it takes a question to
the server and some reading of files, so that is a task, which all requests share.
"""

import asyncio
import contextlib
import glob
import math
import time
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

import structlog

from sampleguard.backends import Answer, Backend
from sampleguard.child import ChildFailed
from sampleguard.models import summary
from sampleguard.models.export import faults_in, is_export
from sampleguard.models.folders import Folders
from sampleguard.models.profile import Profile, by_name, make_profile
from sampleguard.policy.library import Library, Policies
from sampleguard.upstream.client import TRANSPORT_ERRORS, Client
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import UNKNOWN, Load, ServedModel
from sampleguard.watch.findings import Finding

log = structlog.get_logger()

_MOST_MADE_EARLY = 16
_ASK_AGAIN_AFTER = 5


@dataclass(frozen=True)
class Profiles:
    _client: Client
    _monitor: Monitor
    _policies: Policies
    _folders: Folders | None

    async def of(self, backend: Backend, name: str) -> Profile:
        if backend.models and name not in self._monitor.models:
            return by_name(self._policies.library, name)
        task = self._making(self._monitor.model(name))
        return task.result() if task.done() else await asyncio.shield(task)

    def at_hand(self, model: ServedModel) -> Profile:
        """The latest profile, without waiting for one."""
        return model.load.profile or by_name(self._policies.library, model.name)

    async def resolve(self, backend: Backend, named: str) -> tuple[str, Profile, str | None]:
        """The model that a name stands for, its profile, and why that has another name."""
        if named not in (backend.models or ()):
            base, _, variant = named.rpartition(":")
            if base:
                model = await self._aliased(backend, base) or backend.own_name(base)
                if profile := (await self.of(backend, model)).variant(variant):
                    return model, profile, "variant"
            if model := await self._aliased(backend, named):
                return model, await self.of(backend, model), "alias"
        model = backend.own_name(named)
        return model, await self.of(backend, model), None

    async def context_of(self, name: str) -> int | None:
        """This makes no profile, as a server may list hundreds of models."""
        if not (model := self._monitor.models.get(name)) or not model.load.making:
            return None
        return (await self.of(model.load.backend, name)).policy.settings.context

    async def further_names(self, model: str) -> list[str]:
        files = [each.file for each in self._policies.library.user.values()]
        if not any(file.variants or file.list_variants or file.aliases for file in files):
            return []
        backend = await self._monitor.current(model)
        profile = await self.of(backend, model)
        aliases = [name for name in profile.policy.settings.aliases if not glob.has_magic(name)]
        own = [name for name in aliases if await self._aliased(backend, name) == model]
        return [*(f"{model}:{variant}" for variant in profile.listed_variants), *own]

    async def make_all(self) -> None:
        """For the status. It waits a second at most, and the next call goes on from there."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(1):
                for model in list(self._monitor.models.values()):
                    await self.of(model.load.backend, model.name)

    def make_early(self) -> None:
        """So that warnings come at start-up. Ollama may list hundreds; the rest wait for a use."""
        served = (model for model in self._monitor.models.values() if model.is_served)
        for at, model in enumerate(served):
            if at < _MOST_MADE_EARLY or model.load.making:
                self._making(model)

    async def _aliased(self, backend: Backend, named: str) -> str:
        """The first model whose policy gives it this name, or "" if there is none."""
        if named + backend.implied_tag in (backend.models or ()):
            return ""
        for document in self._policies.library.user.values():
            if any(
                fnmatchcase(named[:512].lower(), each.lower()) for each in document.file.aliases
            ):
                # The policy's own names serve where the model is not listed, or not loaded now.
                exact = [name for name in document.file.match if not glob.has_magic(name)]
                for model in [*(backend.models or ()), *self._monitor.models, *exact]:
                    if document.name in (await self.of(backend, model)).policy.layers:
                        return model
        return ""

    def _making(self, model: ServedModel) -> asyncio.Task[Profile]:
        load, library = model.load, self._policies.library
        if (
            not load.making
            or load.made_with is not library
            or load.make_again_at < time.monotonic()
        ):
            load.made_with, load.make_again_at = library, math.inf
            load.making = asyncio.create_task(self._make(library, model, load))
        return load.making

    async def _make(self, library: Library, model: ServedModel, load: Load) -> Profile:
        backend, name = load.backend, model.name
        try:
            answer = await self._ask(backend, name) if model.state else Answer()
            if answer.failed:
                load.make_again_at = time.monotonic() + _ASK_AGAIN_AFTER
            told = backend.describe(name, answer)
            if not self._client.address.is_local:
                told = replace(told, folder=None)  # The same path here would be another folder.
            profile = await asyncio.to_thread(
                make_profile, library, backend, name, told, self._folders
            )
        except Exception:
            log.exception("a profile could not be made; the next request tries again")
            load.make_again_at = -math.inf
            return by_name(library, name)
        if load.made_with is library:
            load.profile = profile
            if model.is_served and model.load is load:
                fails_at_f16 = profile.policy.settings.fails_at_f16
                load.findings.caution(backend.cautions(name, fails_at_f16=fails_at_f16))
                _log(model, profile)
                if not load.inspecting and load.is_for_chat and profile.folder:
                    load.inspecting = asyncio.create_task(_inspect(load, profile.folder))
        return profile

    async def _ask(self, backend: Backend, model: str) -> Answer:
        if not (question := backend.question(model)):
            return Answer()
        with contextlib.suppress(*TRANSPORT_ERRORS):
            return await self._client.ask_json(question.path, question.body)
        return Answer(502)


async def _inspect(load: Load, folder: Path) -> None:
    with contextlib.suppress(ChildFailed, OSError):
        if not await asyncio.to_thread(is_export, folder):
            return
        evidence, remedy = await faults_in(folder, uses_baked_template=load.backend.bakes_template)
        if evidence:
            load.findings.report(
                Finding("bad_export", "confirmed", evidence, check="export", remedy=remedy)
            )


def _log(model: ServedModel, profile: Profile) -> None:
    if model.name == UNKNOWN:
        return
    for warning in profile.warnings:
        model.log_once(warning)
    policy = profile.policy
    if policy.name or policy.plain.defaults.given:
        model.log_once("model", "info", policy=policy.name or "none; it has its own defaults")
    else:
        model.log_once(
            "model has no policy; it gets seeds and protection, but no defaults",
            remedy=(
                "If it is a known model under another name, save the two lines "
                f"`match: {model.name}` and `extends: NAME` as a .yaml file in the --policies "
                f"folder. {summary.names_that_fit(profile)}"
                + " Or give --models."
                * (not profile.was_looked_for)
            ),
        )
