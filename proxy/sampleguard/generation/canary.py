"""When the canary runs, and how many requests it may send.

Each model has a schedule, and at most one run at a time. A run starts when it is due and the model
has answered a caller in the last two minutes, so the canary never loads a model that nobody uses.
A run is due at once after a load or a new suspicion, 15 minutes after one that found a fault or
failed, and otherwise every 6 hours. A run waits while the model's budget of requests is spent.
"""

import asyncio
import contextlib
import math
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from functools import partial

import structlog

from sampleguard.apis import CHAT
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.generation.pipeline import Pipeline
from sampleguard.generation.probing import thinking_off, without_rules
from sampleguard.generation.slots.queue import Queue
from sampleguard.sampling import make_plan
from sampleguard.tasks import cancel_all
from sampleguard.upstream.monitor import ModelChange
from sampleguard.watch.canary import Outcome, run_canary
from sampleguard.watch.findings import Finding, Findings
from sampleguard.watch.passive import PassiveDetector
from sampleguard.watch.probes import ProbeReply

log = structlog.get_logger()

BUDGET, BUDGET_SECONDS = 16, 600
ROUTINE = 6 * 3600
RECHECK = 900
_FIRST_ROUND = 6
_WAIT_FOR_IDLE = 5
# Ollama drops a model after five idle minutes, and a probe after that would load it again.
_IN_USE_FOR = 120


@dataclass
class _Schedule:
    due: float = -math.inf
    routine: float = -math.inf
    used: float = -math.inf
    seeded: bool | None = None
    """Whether the requests that raised a waiting suspicion had seeds."""
    name: str = ""
    """The name by which callers ask for the model."""
    spent: deque[float] = field(default_factory=lambda: deque(maxlen=BUDGET))
    task: asyncio.Task[None] | None = None


@dataclass
class Canary:
    enabled: bool
    seeded: bool
    """Whether the proxy gives callers' requests their seeds."""
    pipeline: Pipeline
    queue: Queue
    findings: Findings
    passive: PassiveDetector
    _models: dict[str, _Schedule] = field(default_factory=lambda: defaultdict(_Schedule))

    def used(self, model: str, name: str) -> None:
        schedule = self._models[model]
        schedule.used, schedule.name = time.monotonic(), name
        self._start_if_due(model)

    def suspect(self, model: str, finding: Finding) -> None:
        schedule = self._models[model]
        schedule.due = -math.inf
        schedule.seeded = finding.seeded if finding.kind != "degenerate" else schedule.seeded

    def model_changed(self, change: ModelChange) -> None:
        if change.new_load:
            self._models[change.model].due = -math.inf
            self._start_if_due(change.model)

    async def close(self) -> None:
        self.enabled = False
        await cancel_all(schedule.task for schedule in self._models.values())

    def _start_if_due(self, model: str) -> None:
        schedule, now = self._models[model], time.monotonic()
        wanted = schedule.due <= now < schedule.used + _IN_USE_FOR
        if self.enabled and wanted and not schedule.task:
            schedule.task = asyncio.create_task(self._run(model, schedule))

    async def _run(self, model: str, schedule: _Schedule) -> None:
        try:
            await _afford(schedule, _FIRST_ROUND)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_IDLE):
                    while self.queue.running:
                        await asyncio.sleep(0.05)
            seeded = schedule.seeded
            if seeded is None:
                frozen = self.findings.get(model, "frozen")
                seeded = frozen.seeded if frozen else self.seeded
            request = await self.pipeline.request(CHAT, {"model": schedule.name})
            always_thinks = request.policy.settings.reasoning.thinks == "always"
            schedule.due, schedule.seeded = math.inf, None
            ask = partial(self._ask, schedule)
            outcome = await run_canary(ask, seeded=seeded, may_hide_text=always_thinks)
            self._conclude(model, schedule, outcome, seeded=seeded)
        except _NotInUseError:
            schedule.due = -math.inf
        except ApiError as error:
            locked_out = error.status in (401, 403)
            schedule.due = time.monotonic() + (ROUTINE if locked_out else RECHECK)
            remedy = {"remedy": "Give --upstream-key, or --no-canary."} if locked_out else {}
            log.warning(
                "canary failed", model=model, status=error.status, error=error.code, **remedy
            )
        except Exception:
            schedule.due = time.monotonic() + RECHECK
            log.exception("the watch failed")
        finally:
            schedule.task = None
        self._start_if_due(model)

    async def _ask(self, schedule: _Schedule, fields: Json) -> ProbeReply:
        await _afford(schedule, 1)
        request = await self.pipeline.request(CHAT, {"model": schedule.name})
        body = request.body | fields | thinking_off(request.policy)
        plan = make_plan(replace(request, body=body, policy=without_rules(request.policy)))
        if not request.backend.known:
            # It could be a bare pipeline, which fails on temperature 0, or it may refuse top_k 0.
            if plan.sampling.greedy:
                plan = replace(plan, body=plan.body | {"temperature": 1, "top_k": 1})
            elif not plan.body.get("top_k"):
                plan = replace(plan, body={k: v for k, v in plan.body.items() if k != "top_k"})
        schedule.spent.append(time.monotonic())
        return await self.pipeline.probe(plan)

    def _conclude(self, model: str, schedule: _Schedule, outcome: Outcome, *, seeded: bool) -> None:
        now = time.monotonic()
        if now >= schedule.routine:
            schedule.routine = now + ROUTINE
            self.passive.end_excuses(model)
        for finding in outcome.found:
            self.findings.report(model, finding)
        for kind in outcome.refuted:
            if kind == "degenerate" and self._keep_for_long_prompts(model, outcome):
                continue
            alike = seeded if kind == "frozen" else True
            self.findings.clear(model, kind, "the canary found nothing wrong", seeded=alike)
            self.passive.clear(model, kind, seeded=seeded)
        # This run settles a suspicion that arose during it, if both or neither used seeds.
        if schedule.due == math.inf or schedule.seeded == seeded:
            schedule.due = now + RECHECK if outcome.found else schedule.routine
            schedule.seeded = None
        found = [finding.kind for finding in outcome.found]
        log.info("canary", model=model, found=found, refuted=outcome.refuted)

    def _keep_for_long_prompts(self, model: str, outcome: Outcome) -> bool:
        """The canary's prompt is short, so it cannot refute what only long prompts showed."""
        suspicion = self.passive.probe_gave_text(model, outcome.prompt_tokens)
        if suspicion:
            if self.findings.confirmed(model, "degenerate"):
                self.findings.clear(model, "degenerate", "a short prompt gives text")
            self.findings.report(model, suspicion)
        return suspicion is not None


class _NotInUseError(Exception):
    """The run waited for so long that callers have stopped using its model."""


async def _afford(schedule: _Schedule, requests: int) -> None:
    """Wait until the budget has room for this many requests."""
    over = len(schedule.spent) + requests - BUDGET
    if over > 0 and (wait := schedule.spent[over - 1] + BUDGET_SECONDS - time.monotonic()) > 0:
        await asyncio.sleep(wait)
        if time.monotonic() > schedule.used + _IN_USE_FOR:
            raise _NotInUseError
