"""`doctor --cure`: loads a model that is computed wrongly with each known cure, until one works.

Once the model has been unloaded, this ends in one of three ways: with a cure loaded, with the
original load back, or by printing the command that brings that back.
"""

import asyncio
import contextlib
import json
import shlex
import signal
import time
from dataclasses import dataclass, field
from importlib.metadata import version

import yaml

from sampleguard.apis import CHAT
from sampleguard.backends.genai import cures_for
from sampleguard.checks.recall import doubling
from sampleguard.checks.subject import Result, Subject
from sampleguard.checks.table import CHECKS
from sampleguard.codec import Json
from sampleguard.core import Core
from sampleguard.doctor.display import say
from sampleguard.doctor.examine import reach
from sampleguard.errors import ApiError, SetupError
from sampleguard.policy import Library
from sampleguard.sampling import Request
from sampleguard.settings import Settings
from sampleguard.upstream.client import TRANSPORT_ERRORS
from sampleguard.watch.remedies import remedy


@dataclass
class CureReport:
    about: str
    tried: dict[str, Result] = field(default_factory=dict)
    """By the settings, starting with those that the model was loaded with."""
    advice: list[str] = field(default_factory=list)
    sound: bool = False

    def as_text(self) -> str:
        rows = [f"| {name} | {it.verdict}: {it.evidence} |" for name, it in self.tried.items()]
        table = "\n".join(["| Settings | Result |", "|---|---|", *rows])
        return "\n\n".join([self.about, table, *self.advice])

    def as_json(self) -> Json:
        tried = [
            {"settings": name, "verdict": it.verdict, "evidence": it.evidence}
            for name, it in self.tried.items()
        ]
        return {"about": self.about, "sound": self.sound, "tried": tried, "advice": self.advice}


async def cure(settings: Settings, model: str | None, tokens: int) -> CureReport:
    """Raises SetupError if it cannot begin. The server has not been changed then."""
    async with Core(settings, Library.load(settings.policies)) as core:
        request = await reach(core, model)
        search, backend = CureSearch(core, request.model, tokens), request.backend
        original = await search.load_request() if backend.load_path else {}
        report = CureReport(_about(request, original))
        result = report.tried["as loaded"] = await search.test()
        if result.verdict != "broken" and not result.finding:
            report.sound = result.verdict == "works"
            why = "It is sound" if report.sound else "It could not be judged"
            report.advice.append(f"{why}, so nothing was changed.")
        elif result.finding and result.finding.symptom == "no_spaces":
            report.advice.append(remedy(settings, backend, request.model, None, result.finding))
        elif not original:
            report.advice += [
                "Nothing was changed. Start the server with each of these in turn, then with "
                "several, and run this command again:",
                "\n".join(f"- {each}" for each in backend.settings_to_try),
            ]
        else:
            await search.treat(original, report)
        return report


@dataclass(frozen=True)
class CureSearch:
    core: Core
    name: str
    tokens: int
    must_work: set[str] = field(default_factory=lambda: {"recall"})

    async def load_request(self) -> Json:
        model = self.core.monitor.model(self.name)
        if not (request := await self.core.reloads.load_request(model)):
            raise SetupError(
                f"--cure must load {self.name} again, but {given} has no entry for it"
                if (given := self.core.settings.models)
                else f"--cure must load {self.name} again: give --models the server's config file"
            )
        say(
            f"If {self.name} is computed wrongly, it will be loaded again several times, and its "
            "callers will be interrupted. Ctrl-C puts it back as it was."
        )
        return request | {"device": model.load.backend.listing(self.name).device}

    async def test(self) -> Result:
        """It works if no check is broken, and each one that ever was broken now works."""
        subject = await self._subject()
        for name, check in CHECKS.items():
            if not (check.of_model and check.applies(subject)):
                continue
            say(f"  {name}")
            result = await check.judge(subject)
            result.evidence = f"{name}: {result.evidence}"
            if result.verdict == "broken" or result.finding:
                self.must_work.add(name)
            if result.verdict != "works" and name in self.must_work:
                return result
        return Result("works", "; ".join(each.evidence for each in subject.results.values()))

    async def _subject(self) -> Subject:
        request = await self.core.pipeline.request(CHAT, {"model": self.name})
        return Subject(request, self.core.pipeline.probe, lengths=doubling(self.tokens), say=say)

    async def treat(self, original: Json, report: CureReport) -> None:
        before, config = await self._speed(), original.get("runtime_config") or {}
        if task := asyncio.current_task():
            with contextlib.suppress(NotImplementedError):
                asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        try:
            for each in cures_for(original["device"], config):
                name = ", ".join(f"{key}: {value}" for key, value in each.items())
                if await self._try(name, original | {"runtime_config": config | each}, report):
                    after = await self._speed()
                    speeds = f"It wrote {before} tokens a second before, and {after} now."
                    report.advice += [speeds, *self._to_keep(config | each)]
                    report.sound = True
                    return
            if original["device"] != "CPU":
                works = await self._try("on the CPU", original | {"device": "CPU"}, report)
                cause = "the device's plugin or driver" if works else "the model's conversion"
                report.advice.append(f"That points to {cause}.")
            report.advice.append(
                "No known setting cures it. Report this in the tracker of openvinotoolkit/openvino "
                "on GitHub, with the versions of OpenVINO and the driver, and the export command."
            )
        except (ApiError, *TRANSPORT_ERRORS):
            report.advice.append("The search ended early, because the server stopped answering.")
        except asyncio.CancelledError:
            report.advice.append("The search was interrupted.")
        finally:
            if not report.sound:
                report.advice.append(await self._restore(original))

    async def _try(self, name: str, request: Json, report: CureReport) -> bool:
        say(f"Trying {name}")
        status = await self.core.reloads.load(self.name, request)
        refused = Result("inconclusive", f"the load failed with HTTP {status}")
        result = report.tried[name] = await self.test() if status == 200 else refused
        return result.verdict == "works"

    async def _restore(self, original: Json) -> str:
        say("Loading it as it was")
        restored = False
        try:
            with contextlib.suppress(ApiError, *TRANSPORT_ERRORS):
                restored = await self.core.reloads.load(self.name, original) == 200
        finally:
            if not restored:  # Also after a second Ctrl-C, when no report is printed.
                say(f"To load it as it was, run:\n\n{self._commands(original)}\n")
        return "It is loaded as it was." if restored else "It could not be loaded as it was."

    def _commands(self, original: Json) -> str:
        backend, client = self.core.monitor.model(self.name).load.backend, self.core.client
        key = ' -H "Authorization: Bearer $SAMPLEGUARD_UPSTREAM_KEY"'
        curl = "curl -H 'Content-Type: application/json'" + key * bool(
            self.core.settings.upstream_key
        )
        steps = {
            backend.unload_path: {backend.name_in_loads: self.name},
            backend.load_path: original,
        }
        return "; sleep 5; ".join(
            f"{curl} {shlex.join([f'{client.address}{path}', '-d', json.dumps(body)])}"
            for path, body in steps.items()
        )

    def _to_keep(self, config: Json) -> list[str]:
        folders, keys = self.core.folders, {"runtime_config": config}
        path = folders and folders.file_of(self.name)
        as_json = path and path.suffix.lower() == ".json"
        lines = json.dumps(keys)[1:-1] if as_json else yaml.safe_dump(keys).strip()
        how = (
            "It is cured until it is next loaded. To keep the cure, put this in the entry for "
            f"{self.name} in {path}, in place of any runtime_config there:"
        )
        return [how, lines]

    async def _speed(self) -> str:
        """The best of three, as a caller or a proxy's canary may be using the model too."""
        fields = {"prompt": "1, 2, 3,", "temperature": 0, "max_tokens": 32}
        ask, rates = (await self._subject()).ask, []
        with contextlib.suppress(ApiError):
            for _ in range(3):
                began, reply = time.monotonic(), await ask(fields)
                rates.append(reply.tokens / (time.monotonic() - began))
        return f"{max(rates):.1f}" if rates else "an unknown number of"


def _about(request: Request, load: Json) -> str:
    backend, architecture = request.backend, request.profile.architecture
    facts = [
        f"{request.model}{f' ({architecture})' if architecture else ''}",
        f"on {backend.name} {backend.version or ''}".strip(),
        *(f"{key} {json.dumps(load[key])}" for key in ("device", "runtime_config") if key in load),
    ]
    return (
        f"{', '.join(facts)}. Tested by sampleguard {version('sampleguard')}: with greedy "
        "decoding, the model must continue a list of random words from earlier in its prompt."
    )
