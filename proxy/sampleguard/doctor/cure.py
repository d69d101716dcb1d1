"""`doctor --cure`: finds what makes a model right and lets it sample, and writes that down.

Once the model has been unloaded, this ends in one of three ways: with a cure loaded, with the
original load back, or by printing the command that brings that back.
"""

import asyncio
import json
import shlex
import signal
import sys
from dataclasses import dataclass, field
from importlib.metadata import version

from sampleguard.backends import cures
from sampleguard.checks.recall import doubling
from sampleguard.checks.subject import Result
from sampleguard.checks.table import CHECKS
from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.doctor import edits
from sampleguard.doctor.display import say
from sampleguard.doctor.examine import reach
from sampleguard.errors import SetupError
from sampleguard.policy import Library
from sampleguard.recovery.loader import LoadFailed, NotOurs
from sampleguard.recovery.search import FAILURES, Busy, CureSearch
from sampleguard.sampling import Request
from sampleguard.settings import Settings
from sampleguard.watch.findings import Finding
from sampleguard.watch.remedies import remedy

_REPORT_IT = (
    "No known setting cures it. Report this in the tracker of openvinotoolkit/openvino on GitHub, "
    "with the versions of OpenVINO and the driver, and the export command."
)


@dataclass
class CureReport:
    about: str
    tried: dict[str, Result]
    """By the settings, starting with those that the model was loaded with."""
    advice: list[str] = field(default_factory=list)
    sound: bool = False
    changes: list[edits.Edit] = field(default_factory=list)

    def as_text(self) -> str:
        rows = [f"| {name} | {it.verdict}: {it.evidence} |" for name, it in self.tried.items()]
        table = "\n".join(["| Settings | Result |", "|---|---|", *rows])
        return "\n\n".join([self.about, table, *(it.diff for it in self.changes), *self.advice])

    def as_json(self) -> Json:
        tried = [
            {"settings": name, "verdict": it.verdict, "evidence": it.evidence}
            for name, it in self.tried.items()
        ]
        changes = [
            {"file": str(it.file), "diff": it.diff, "written": it.written} for it in self.changes
        ]
        about = {"about": self.about, "sound": self.sound}
        return about | {"tried": tried, "changes": changes, "advice": self.advice}


async def cure(settings: Settings, model: str | None, tokens: int, *, write: bool) -> CureReport:
    """Raises SetupError if it cannot begin. The server has not been changed then."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    if task and sys.platform != "win32":
        loop.add_signal_handler(signal.SIGINT, task.cancel)
        loop.add_signal_handler(signal.SIGTERM, task.cancel)
        # A terminal that closes sends this twice, and a second cancellation ends the restore.
        loop.add_signal_handler(signal.SIGHUP, lambda: task.cancelling() or task.cancel())
    async with Core(settings, Library.load(settings.policies)) as core:
        request = await reach(core, model)
        search = CureSearch(core.loader, core.pipeline, core.monitor.model(request.model), say)
        run = _Run(core, search, request, CureReport(_about(request), search.tried))
        advice = run.report.advice
        try:
            async with search.alone():
                await run.treat(tokens, write=write)
        except Busy:
            message = f"another doctor or a proxy is curing {request.model}; wait for it to end"
            raise SetupError(message) from None
        except SetupError as error:
            if not search.tried:
                raise
            advice.append(f"It stopped: {error}")
        except NotOurs:
            advice.append("Someone else loaded or unloaded it, so the search ended.")
        except LoadFailed as failure:
            advice.append(f"The search ended, because {failure}")
        except FAILURES:
            advice.append("The search ended early, because the server stopped answering.")
        except asyncio.CancelledError:
            advice.append("The search was interrupted.")
        if search.stranded:
            say(f"To load it as it was, run:\n\n{_commands(core, request, search.stranded)}\n")
            advice.append("It could not be loaded as it was.")
        elif search.restored:
            advice.append("It is loaded as it was.")
        return run.report


@dataclass
class _Run:
    core: Core
    search: CureSearch
    request: Request
    report: CureReport

    async def treat(self, tokens: int, *, write: bool) -> None:
        search, advice, backend = self.search, self.report.advice, self.request.backend
        known = await self._known_request() if backend.load_path else {}
        load, result = search.model.load, await self._test_as_loaded(tokens)
        fault = result.finding
        if not fault and result.verdict != "works":
            advice.append("It could not be judged, so nothing was changed.")
        elif fault and fault.symptom == "no_spaces":
            advice.append(self._remedy(fault))
        elif fault and not known:
            advice += [
                "Nothing was changed. Start the server with each of these in turn, then with "
                "several, and run this command again:",
                "\n".join(f"- {each}" for each in backend.settings_to_try),
            ]
        elif known:
            await self.core.monitor.look_afresh()
            if search.model.load is not load:
                raise NotOurs
            await self._mend(known, fault, write=write)
        else:
            await self._conclude("It is sound, so nothing was changed.")

    async def _known_request(self) -> Json:
        name = self.request.model
        if not (known := await self.core.loader.known_request(self.search.model)):
            raise SetupError(
                f"--cure must load {name} again, but {given} has no entry for it"
                if (given := self.core.settings.models)
                else f"--cure must load {name} again: give --models the server's config file"
            )
        if doubt := await self.core.loader.doubt_about(self.search.model, known):
            cure = "Run this as the server runs, or give the entry an absolute path"
            raise SetupError(f"--cure must load {name} again, but {doubt}. {cure}.")
        say(
            f"If {name} needs a cure, it will be loaded again, perhaps several times, and its "
            "callers will be interrupted. Ctrl-C puts it back as it was."
        )
        return known

    async def _test_as_loaded(self, tokens: int) -> Result:
        subject, evidence = await self.search.subject(doubling(tokens)), []
        for name, check in CHECKS.items():
            if "degenerate" in check.finds and check.applies(subject):
                say(f"  {name}")
                result = await check.judge(subject)
                evidence.append(f"{name}: {result.evidence}")
                if result.finding or (name == "recall" and result.verdict != "works"):
                    result = Result(result.verdict, evidence[-1], result.finding)
                    break
        else:
            result = Result("works", "; ".join(evidence))
        self.report.tried["as loaded"] = result
        return result

    async def _mend(self, known: Json, fault: Finding | None, *, write: bool) -> None:
        search, loader, advice = self.search, self.core.loader, self.report.advice
        original = self._original(known, fault)
        search.record.links_failed = ""
        frozen = not fault and (await search.samples()).verdict == "broken"
        candidates = cures.candidates(original, dear=True)
        if fault and not await search.find(original, fault, candidates, known):
            await self._find_the_cause(original, fault)
            return
        if frozen and not write:
            await search.find(original, None, [{}], known)
            await search.restore()

        loaded = search.record.sent if loader.is_ours(search.model, search.record) else original
        assert loader.folders
        self.report.changes = changes = edits.needed(loader.folders, known, loaded, self.request)
        if changes and not (write or await edits.agreed(changes)):
            await self._conclude("It is cured until it is next loaded.")
            advice += filter(
                None, [search.record.note, "No file was changed. --write changes them."]
            )
        elif changes or frozen:  # If it is frozen for no reason in its files, those may be new.
            advice.extend(each.write() for each in changes)
            say("Loading it from its files")
            from_files = await loader.known_request(search.model) | {"device": loaded["device"]}
            result = await search.trial(loaded, from_files if changes else loaded, fault)
            self.report.tried["from its files"] = result
            if result.verdict == "works":
                search.keep()
                await self._conclude("It is cured, and its files keep it so.")
        else:
            await self._conclude("It is sound, so nothing was changed.")

    def _original(self, known: Json, fault: Finding | None) -> Json:
        """The request that gives the load that is in force."""
        model, record = self.search.model, self.search.record
        if self.core.loader.is_ours(model, record):
            return record.sent
        listing = model.load.backend.listing(model.name)
        config = listing.runtime_config or {}
        if fault and fault.check == "recall":
            # A cure that is not in the entry, and has cured nothing, is another search's trial.
            trial = cures.added_to(known, {"runtime_config": config})
            written = known.get("runtime_config") or {}
            config = {k: v for k, v in config.items() if k not in trial}
            config |= {k: v for k, v in written.items() if k in trial}
        return cures.as_in_force(known, config) | {"device": listing.device}

    async def _find_the_cause(self, original: Json, fault: Finding) -> None:
        tried, advice = self.report.tried, self.report.advice
        if all(each.verdict != "broken" for each in list(tried.values())[1:]):
            advice.append("No other load could be judged, so the cause is not known.")
            return
        if original["device"] != "CPU":
            say("Trying the CPU")
            try:
                result = await self.search.trial(original, cures.on_the_cpu(original), fault)
            except LoadFailed as failure:
                result = Result("inconclusive", str(failure))
            tried["on the CPU"] = result
            causes = {"works": "the device's plugin or driver", "broken": "the model's conversion"}
            if result.verdict in causes:
                advice.append(f"That points to {causes[result.verdict]}.")
        advice.append(_REPORT_IT)

    async def _conclude(self, news: str) -> None:
        """For a load that is known to compute rightly. The `news` holds if it also samples."""
        result = await self.search.samples()
        self.report.sound = result.verdict == "works"
        if not self.report.sound:
            news = f"It computes rightly, but its sampling is {result.verdict}: {result.evidence}."
            if result.finding and not self.report.changes:
                news += f" {self._remedy(result.finding)}"
        self.report.advice.append(news)

    def _remedy(self, finding: Finding) -> str:
        request = self.request
        return remedy(self.core.settings, request.backend, request.model, request.profile, finding)


def _commands(core: Core, request: Request, load: Json) -> str:
    backend, key = request.backend, ' -H "Authorization: Bearer $SAMPLEGUARD_UPSTREAM_KEY"'
    curl = "curl -H 'Content-Type: application/json'" + key * bool(core.settings.upstream_key)
    steps = {backend.unload_path: {backend.name_in_loads: request.model}, backend.load_path: load}
    return "; sleep 5; ".join(
        f"{curl} {shlex.join([f'{core.client.address}{path}', '-d', json.dumps(body)])}"
        for path, body in steps.items()
    )


def _about(request: Request) -> str:
    backend, architecture = request.backend, request.profile.architecture
    listing = backend.listing(request.model)
    shown = {"device": listing.device, "runtime_config": listing.runtime_config}
    facts = [
        f"{request.model}{f' ({architecture})' if architecture else ''}",
        f"on {backend.name} {backend.version or ''}".strip(),
        *(f"{key} {json.dumps(shown[key])}" for key in shown if listing.shown),
    ]
    return (
        f"{', '.join(facts)}. Tested by sampleguard {version('sampleguard')}: with greedy "
        "decoding, the model must continue a list of random words from earlier in its prompt."
    )
