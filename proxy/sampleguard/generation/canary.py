"""When the canary runs, and how many requests it may send.

Each load has a schedule, and at most one run at a time. A run starts only if the model has answered
a caller in the last four minutes, so the canary never loads a model that nobody uses. Where the
server has an idle time-out that it does not tell, that is ten seconds, and no routine run starts.

A run is urgent after a load or a new suspicion. It lets callers go first for a few seconds, and
then takes its turn with them. Any other run is due 15 minutes after one that found a fault or
failed, and otherwise after 6 hours. It would evict the prompt cache, so it waits for a real pause,
and stops as soon as a caller comes. Every run waits while the model's budget of requests is spent.
"""

import asyncio
import math
import time
from dataclasses import dataclass
from functools import partial

import structlog

from sampleguard.apis import CHAT
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.probing import recall_test
from sampleguard.generation.slots.queue import Queue
from sampleguard.tasks import cancel_all
from sampleguard.upstream.monitor import Monitor
from sampleguard.upstream.served import Load, ServedModel
from sampleguard.watch.canary import Verdict, run_canary
from sampleguard.watch.probes import ProbeReply

log = structlog.get_logger()

BUDGET, BUDGET_SECONDS = 16, 600
ROUTINE = 6 * 3600
RECHECK = 900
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

    async def follow(self) -> None:
        """Starts each run as it falls due, until it is cancelled."""
        models = self._monitor.models
        try:
            while True:
                for model in models.values():
                    schedule, now = model.load.canary, time.monotonic()
                    wanted = model.is_served and schedule.due <= now and self._is_in_use(model)
                    wanted = wanted and (schedule.is_urgent or self._is_paused())
                    if wanted and not schedule.task and not _wait_for_budget(model, _FIRST_ROUND):
                        schedule.task = asyncio.create_task(self._run(model, model.load))
                await asyncio.sleep(0.25)
        finally:
            await cancel_all(model.load.canary.task for model in models.values())

    async def _run(self, model: ServedModel, load: Load) -> None:
        schedule = load.canary
        due, patient_until = schedule.due, time.monotonic() + _WAIT_FOR_IDLE
        try:
            seeded = schedule.seeded
            if seeded is None:
                frozen = load.findings.get("frozen")
                seeded = frozen.seeded if frozen else self._seeded
            request = await self._pipeline.request(CHAT, {"model": model.used_as})
            schedule.due, schedule.seeded = math.inf, None
            ask = partial(self._ask, model, patient_until if due == -math.inf else None)
            long = max(
                [load.passive.dead.long_prompt, *(each.tokens for each in load.findings.all())]
            )
            verdict = await run_canary(ask, recall_test(ask, request), seeded=seeded, long=long)
            _conclude(load, verdict, seeded=seeded)
            found = [finding.kind for finding in verdict.found]
            log.info("canary", model=model.name, found=found, refuted=verdict.refuted)
        except _NotNowError:
            schedule.due = min(schedule.due, due)
        except ApiError as error:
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
            schedule.task = None

    async def _ask(
        self, model: ServedModel, patient_until: float | None, fields: Json
    ) -> ProbeReply:
        if wait := _wait_for_budget(model, 1):
            await asyncio.sleep(wait)
        while patient_until and self._queue.running and time.monotonic() < patient_until:
            await asyncio.sleep(0.05)
        if (wait or model.load.backend.may_sleep) and not self._is_in_use(model):
            raise _NotNowError
        if not (patient_until or self._is_paused()):
            raise _NotNowError
        model.probed.append(time.monotonic())
        return await self._pipeline.ask(model.used_as, fields)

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


def _conclude(load: Load, verdict: Verdict, *, seeded: bool) -> None:
    schedule, now = load.canary, time.monotonic()
    if now >= schedule.routine:
        schedule.routine = now + ROUTINE
        load.passive.end_excuses()
    for finding in verdict.found:
        load.findings.report(finding)
        schedule.tested[finding.kind] = (False, time.time())
    for kind in verdict.refuted:
        schedule.tested[kind] = (True, time.time())
        if kind == "degenerate" and _keep_for_long_prompts(load, verdict):
            continue
        alike = seeded if kind == "frozen" else True
        load.findings.clear(kind, "the canary found nothing wrong", seeded=alike)
        load.passive.clear(kind, seeded=seeded)
    # This run settles a suspicion that arose during it, if both or neither used seeds.
    if schedule.due == math.inf or schedule.seeded == seeded:
        schedule.due = now + RECHECK if verdict.found else schedule.routine
        schedule.seeded = None


def _keep_for_long_prompts(load: Load, verdict: Verdict) -> bool:
    """A probe cannot refute what only longer prompts showed."""
    load.passive.dead.see_probe_pass(verdict.prompt_tokens)
    if suspicion := load.passive.dead.suspicion():
        if load.findings.confirmed("degenerate"):
            load.findings.clear("degenerate", "a shorter prompt gives text")
        load.findings.report(suspicion)
    return suspicion is not None
