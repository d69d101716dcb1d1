"""The canary: when the cheap checks run, how many requests they may send, and what follows.

Each load has a schedule, and at most one run at a time. Where no request can load a model, a load
is tested as soon as it appears, and callers wait for the recall test. A model that is refused is
tested again after a minute, and then at doubling intervals of up to 15 minutes.

Any other run starts only if the model has answered a caller in the last four minutes, so the canary
never loads a model that nobody uses. Where the server has an idle time-out that it does not tell,
that is ten seconds, and no routine run starts. These runs wait while the model's budget of requests
is spent.

A run is urgent after a load or a new suspicion. It lets callers go first for a few seconds, and
then takes its turn with them. A routine run is due 15 minutes after one that found a fault or
failed, and otherwise after 6 hours. It would evict the prompt cache, so it waits for a real pause,
and stops as soon as a caller comes.
"""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import structlog

from sampleguard.apis import CHAT
from sampleguard.checks.subject import Subject
from sampleguard.checks.table import CHECKS
from sampleguard.errors import ApiError, refusal
from sampleguard.events import Event
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.slots.queue import Queue
from sampleguard.generation.slots.unloads import kind_of_probe
from sampleguard.sampling import Plan
from sampleguard.tasks import cancel_all
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import Load, ServedModel

log = structlog.get_logger()

BUDGET, BUDGET_SECONDS = 16, 600
ROUTINE = 6 * 3600
RECHECK, FIRST_RETEST = 900, 60
_FIRST_ROUND = 6
_WAIT_FOR_IDLE = 5
PAUSE = 90
# Ollama drops a model after five idle minutes, and a probe after that would load it again.
_IN_USE_FOR = 240
_AWAKE_FOR = 10


@dataclass(frozen=True)
class Canary:
    _monitor: Monitor
    _pipeline: Pipeline
    _queue: Queue
    _seeded: bool
    """Whether the proxy gives callers' requests their seeds."""
    _on_broken: Callable[[ServedModel], Awaitable[None]]

    async def follow(self) -> None:
        """Starts each run as it falls due, until it is cancelled."""
        models = self._monitor.models
        try:
            while True:
                for model in models.values():
                    if self._is_due(model):
                        model.load.canary.task = asyncio.create_task(self._run(model, model.load))
                await asyncio.sleep(0.25)
        finally:
            await cancel_all(model.load.canary.task for model in models.values())

    def _is_due(self, model: ServedModel) -> bool:
        schedule = model.load.canary
        if schedule.due > time.monotonic() or schedule.task or model.recovery.at_work:
            return False
        if not model.is_served or schedule.at_load or model.load.refusal:
            return model.is_served
        wanted = self._is_in_use(model) and (schedule.is_urgent or self._is_paused())
        return wanted and not _wait_for_budget(model, _FIRST_ROUND)

    async def _run(self, model: ServedModel, load: Load) -> None:
        schedule = load.canary
        due, patient_until = schedule.due, time.monotonic() + _WAIT_FOR_IDLE
        try:
            seeded = schedule.seeded
            if seeded is None:
                known = load.findings.get("frozen") or load.findings.get("seed_ignored")
                seeded = known.seeded if known else self._seeded
            request = await self._pipeline.request(CHAT, {"model": model.used_as})
            schedule.due, schedule.seeded = math.inf, None
            send = partial(
                self._send, model, patient_until if due == -math.inf or load.refusal else None
            )
            lengths = load.passive.dead.lengths | {each.tokens for each in load.findings.all()}
            subject = Subject(request, send, seeded, sorted(lengths - {0}))
            await _test(load, subject)
            found, refuted = _conclude(load, subject)
            log.info("canary", model=model.name, found=found, refuted=refuted)
            if load.findings.broken():
                await self._on_broken(model)
        except _NotNowError:
            schedule.due = min(schedule.due, due)
        except ApiError as error:
            # An earlier pass no longer shows that it works.
            schedule.tested = {name: it for name, it in schedule.tested.items() if not it[0]}
            locked_out = error.status in (401, 403)
            schedule.due = time.monotonic() + (ROUTINE if locked_out else RECHECK)
            remedy = {"remedy": "Give --upstream-key, or --no-canary."} if locked_out else {}
            log.warning(
                "canary failed", model=model.name, status=error.status, error=error.code, **remedy
            )
        except Exception:
            schedule.due = time.monotonic() + RECHECK
            log.exception("the watch failed")
        finally:
            schedule.task, schedule.at_load = None, False
            if found_at := load.refusal and load.refusal.since:
                pause = min(max(time.time() - found_at, FIRST_RETEST), RECHECK)
                schedule.due = time.monotonic() + pause

    async def _send(
        self, model: ServedModel, patient_until: float | None, plan: Plan
    ) -> list[Event]:
        if kind_of_probe(plan) in model.fatal_probes:
            raise refusal(None, "Such a probe has unloaded this model.", "request_unloads_model")
        if model.load.canary.at_load:
            model.probed.append(time.monotonic())
            return await self._pipeline.probe(plan, at_once=True)
        refused = model.load.refusal
        if wait := 0 if refused else _wait_for_budget(model, 1):
            await asyncio.sleep(wait)
        while patient_until and self._queue.running and time.monotonic() < patient_until:
            await asyncio.sleep(0.05)
        if (wait or model.load.backend.may_sleep) and not (refused or self._is_in_use(model)):
            raise _NotNowError
        if not (patient_until or self._is_paused()):
            raise _NotNowError
        model.probed.append(time.monotonic())
        return await self._pipeline.probe(plan)

    def _is_in_use(self, model: ServedModel) -> bool:
        """Whether it is sure to be loaded."""
        if not model.load.backend.may_sleep:
            return time.monotonic() < model.used + _IN_USE_FOR
        is_last = all(each.used <= model.used for each in self._monitor.models.values())
        return is_last and time.monotonic() < max(model.used, model.heard) + _AWAKE_FOR

    def _is_paused(self) -> bool:
        last = max(model.used for model in self._monitor.models.values())
        return not self._queue.running and time.monotonic() > last + PAUSE


class _NotNowError(Exception):
    """A caller has come, or the run waited so long that callers have stopped using its model."""


def _wait_for_budget(model: ServedModel, requests: int) -> float:
    """The seconds until the budget has room for this many requests."""
    back = BUDGET - requests + 1
    if len(model.probed) < back:
        return 0
    return max(model.probed[-back] + BUDGET_SECONDS - time.monotonic(), 0)


async def _test(load: Load, subject: Subject) -> None:
    if not subject.lengths:
        load.canary.tested.pop("long_recall", None)  # Its suspicion has gone.
    for check in CHECKS.values():
        if check.cheap and check.applies(subject) and (subject.seeded or check.name != "seed"):
            result = await check.run(subject)
            if found := result.finding:
                if not found.is_certain_for(subject.request.profile):
                    result.verdict, found.level = "inconclusive", "suspected"
                load.findings.report(found)
            elif result.verdict == "works":
                load.findings.passed(check.name, seeded=subject.seeded)
            if result.finding or result.verdict == "works":
                load.canary.tested[check.name] = (not result.finding, time.time())
            if result.verdict == "broken" and "degenerate" in check.finds:
                return  # Nothing else can be judged from such output.
            load.canary.at_load = False
    load.samples |= subject.works("randomness")


def _conclude(load: Load, subject: Subject) -> tuple[list[str], list[str]]:
    """Clears what the run has refuted, and sets the next. Returns the kinds found and refuted."""
    schedule, now, seeded, dead = load.canary, time.monotonic(), subject.seeded, load.passive.dead
    if now >= schedule.routine:
        schedule.routine = now + ROUTINE
        load.passive.reset_exemptions()
    found = [each.finding.kind for each in subject.results.values() if each.finding]
    passed = [name for name in subject.results if subject.works(name)]
    for name in passed:
        if tokens := subject.results[name].measured.get("prompt_tokens"):
            # Its prompt falls a few tokens short of the length that it stands for.
            dead.see_text(max(subject.lengths) if name == "long_recall" else tokens)
    refuted = sorted({kind for name in passed for kind in CHECKS[name].finds} - {*found})
    for kind in refuted:
        if kind == "degenerate" and (suspicion := dead.suspicion()):
            load.findings.report(suspicion)  # A probe cannot refute what longer prompts showed.
        else:
            load.findings.clear(kind, "the canary found nothing wrong", seeded=seeded)
            load.passive.clear(kind, seeded=seeded)
    # This run settles a suspicion that arose during it, if both or neither used seeds.
    if schedule.due == math.inf or schedule.seeded == seeded:
        unsettled = found or any(each.check in load.canary.tested for each in load.findings.all())
        schedule.due, schedule.seeded = now + RECHECK if unsettled else schedule.routine, None
    return found, refuted
