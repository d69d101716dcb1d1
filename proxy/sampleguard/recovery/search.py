"""The search for a cure, for the proxy and for `doctor --cure`.

1. One search runs at a time for a model. A lock in the state folder holds that across programs.
2. The original request is recorded before the first unload. The search ends with a cure loaded, or
   with the original back. After a crash, the next search begins by bringing it back.
3. A load or unload that is not ours ends the search, and nothing is restored.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path

from sampleguard.apis import CHAT
from sampleguard.backends import cures
from sampleguard.checks.subject import Result, Subject
from sampleguard.checks.table import CHECKS
from sampleguard.codec import Json, encode
from sampleguard.errors import ApiError
from sampleguard.generation.pipeline import Pipeline
from sampleguard.models.model_files import CONFIG
from sampleguard.recovery import links
from sampleguard.recovery.loader import Loader, LoadFailed, NotOurs
from sampleguard.recovery.record import Record, place_of
from sampleguard.upstream.client import TRANSPORT_ERRORS
from sampleguard.upstream.served import ServedModel
from sampleguard.watch.findings import Finding

FAILURES = (LoadFailed, NotOurs, ApiError, *TRANSPORT_ERRORS)


class Busy(Exception):
    """Another program is searching for this model's cure."""


@dataclass
class CureSearch:
    loader: Loader
    pipeline: Pipeline
    model: ServedModel
    say: Callable[[str], None]
    tried: dict[str, Result] = field(default_factory=dict)
    record: Record = field(init=False)
    restored: bool = False
    stranded: Json = field(default_factory=dict)
    """The original request, from when its restore begins until it has succeeded."""

    @contextlib.asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        """Everything else is called within this. Raises Busy."""
        from filelock import FileLock, Timeout

        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self._place(".lock"), blocking=False))
            except Timeout:
                raise Busy from None
            except OSError:
                pass  # With no state folder, only rule 3 keeps searches apart.
            self.record = self.loader.record(self.model.name)
            await self.restore()
            try:
                yield
            finally:
                await self.restore()

    async def subject(self, lengths: Sequence[int] = ()) -> Subject:
        request = await self.pipeline.request(CHAT, {"model": self.model.name})
        send = partial(self.pipeline.probe, at_once=True)
        return Subject(request, send, seeded=True, lengths=lengths, say=self.say)

    async def test(self, fault: Finding | None = None) -> Result:
        """The recall test, and the check that showed the fault, at the length that showed it."""
        subject = await self.subject([fault.tokens] if fault and fault.tokens else [])
        evidence = []
        for name in dict.fromkeys(["recall", fault.check if fault else "recall"]):
            result = await CHECKS[name].judge(subject)
            evidence.append(f"{name}: {result.evidence}")
            # Where the recall test is not proved, it is enough that the output is no longer dead.
            found, was_dead = result.finding, not fault or fault.kind == "degenerate"
            excused = was_dead and found and not found.is_certain_for(subject.request.profile)
            if result.verdict != "works" and not excused:
                return Result(result.verdict, evidence[-1], found)
        return Result("works", "; ".join(evidence))

    async def samples(self) -> Result:
        result = await CHECKS["randomness"].judge(await self.subject())
        if result.verdict == "works":
            self.model.load.samples = True
        return result

    async def find(
        self, original: Json, fault: Finding | None, candidates: list[Json], known: Json
    ) -> bool:
        """Leaves the first candidate that passes loaded. Raises FAILURES if it cannot go on.

        If the model's files keep it from sampling, each is loaded from a folder of links, unless
        that has failed for the `known` request, which is the operator's own.
        """
        record, stamp = self.record, stamp_of(known)
        folder = None if record.links_failed == stamp else await self.link(original)
        for cure in sorted(candidates, key=lambda each: each != record.cure):
            name, request = cures.name_of(cure), cures.applied(original, cure)
            self.say(f"Trying {name}")
            result = None
            if folder:
                with contextlib.suppress(LoadFailed):
                    result = await self.trial(original, request | {"model_path": folder}, fault)
            if not (result or cure):
                break
            try:
                if not result:
                    result = await self.trial(original, request, fault)
                    if folder:  # It loads, but not from the links.
                        record.links_failed, folder = stamp, None
            except LoadFailed as failure:
                result = Result("inconclusive", str(failure))
                if failure.found_no_model:
                    self.tried[name] = result
                    raise
            self.tried[name] = result
            if result.verdict != "works":
                continue
            if folder and (await self.samples()).verdict != "works":
                record.links_failed, folder = stamp, None
            if cure or folder:
                record.cure = cure or record.cure
                added = cures.added_to(known, request) | cure
                self.keep(cures.note(added, linked=bool(folder), file=self._config_file()))
                return True
        if not fault:
            record.links_failed = stamp
        record.write(self.loader.state)
        return False

    async def trial(self, original: Json, request: Json, fault: Finding | None) -> Result:
        record, fatal, self.restored = self.record, set(self.model.fatal_probes), False
        if not record.original:
            record.original, record.loading = original, False
            record.loaded_at = self.model.load.backend.listing(self.model.name).loaded_at
        await self.loader.load(record, request)
        try:
            return await self.test(fault)
        finally:
            self.model.fatal_probes = fatal  # What unloads a trial says nothing of other loads.

    async def link(self, original: Json) -> str | None:
        """Makes the folder of links, if the model needs one and the server could read it."""
        source = Path(original["model_path"])
        target = self._place() / source.name  # Some libraries go by the folder's name.
        profile = (await self.subject()).request.profile
        if profile.samples or profile.folder is None or source == target:
            return None
        with contextlib.suppress(OSError, ValueError, TypeError):
            if await asyncio.to_thread(links.server_sees, self.loader.address, source):
                await asyncio.to_thread(links.make, source, target)
                if await asyncio.to_thread(links.server_sees, self.loader.address, target / CONFIG):
                    return str(target)
        return None

    def keep(self, note: str = "") -> None:
        """The load that is in force stays."""
        self.record.original, self.record.note = {}, note
        self.record.write(self.loader.state)

    async def restore(self) -> None:
        """Does nothing if no trial is loaded. One cancellation does not interrupt it."""
        if not (original := self.record.original) or self.stranded:
            return
        self.say("Loading it as it was")
        self.stranded = original
        loading = asyncio.ensure_future(self.loader.load(self.record, original))
        try:
            await asyncio.wait([loading])
        except asyncio.CancelledError:
            await asyncio.wait([loading])
            raise
        finally:
            error = loading.exception() if loading.done() else TimeoutError()
            if not error or isinstance(error, NotOurs):
                self.stranded, self.restored = {}, not error
            if not self.stranded or isinstance(error, LoadFailed):  # Otherwise, at the next start.
                self.keep()
        if isinstance(error, NotOurs):
            self.say("Someone else has loaded or unloaded it, so it is left as it is")

    def _place(self, suffix: str = "") -> Path:
        return place_of(self.loader.state, self.model.name, suffix)

    def _config_file(self) -> Path | None:
        folders = self.loader.folders
        return folders.file_of(self.model.name) if folders and not self.model.load_request else None


def stamp_of(request: Json) -> str:
    """It changes when the model's entry or its files do."""
    files = []
    with contextlib.suppress(OSError):
        stats = ((each.name, each.stat()) for each in Path(request["model_path"]).iterdir())
        files = sorted((name, stat.st_size, stat.st_mtime_ns) for name, stat in stats)
    return sha256(encode([sorted(request.items()), files])).hexdigest()
