"""When the canary runs, and what it may spend."""

import asyncio
import contextlib
import math
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from functools import partial

import structlog

from sampleguard.apis import CHAT, Api
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.generation.probing import thinking_off, without_rules
from sampleguard.generation.queue import Queue
from sampleguard.sampling import Plan, Request, make_plan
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
    """How the traffic that raised a waiting suspicion went."""
    spent: deque[float] = field(default_factory=lambda: deque(maxlen=BUDGET))
    task: asyncio.Task[None] | None = None


@dataclass
class Canary:
    """Every run is set off by a caller's reply, so that it never loads a model nobody is using."""

    enabled: bool
    seeded: bool
    """Whether the proxy gives callers' requests their seeds."""
    request: Callable[[Api, Json], Awaitable[Request]]
    probe: Callable[[Plan], Awaitable[ProbeReply]]
    queue: Queue
    findings: Findings
    passive: PassiveDetector
    _models: dict[str, _Schedule] = field(default_factory=lambda: defaultdict(_Schedule))

    def used(self, model: str) -> None:
        self._models[model].used = time.monotonic()
        self._start_if_due(model)

    def suspect(self, model: str, finding: Finding) -> None:
        schedule = self._models[model]
        schedule.due = -math.inf
        schedule.seeded = finding.seeded if finding.kind != "degenerate" else schedule.seeded

    def reloaded(self, model: str) -> None:
        self._models[model].due = -math.inf
        self._start_if_due(model)

    async def close(self) -> None:
        self.enabled = False
        tasks = [schedule.task for schedule in self._models.values() if schedule.task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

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
            frozen = self.findings.get(model, "frozen")
            wishes = (schedule.seeded, frozen and frozen.seeded, self.seeded)
            seeded = next(wish for wish in wishes if isinstance(wish, bool))
            request = await self.request(CHAT, {"model": model})
            always_thinks = request.policy.settings.reasoning.thinks == "always"
            schedule.due, schedule.seeded = math.inf, None
            ask = partial(self._ask, model, schedule)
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

    async def _ask(self, model: str, schedule: _Schedule, fields: Json) -> ProbeReply:
        await _afford(schedule, 1)
        request = await self.request(CHAT, {"model": model})
        body = request.body | fields | thinking_off(request.policy)
        plan = make_plan(replace(request, body=body, policy=without_rules(request.policy)))
        if not request.backend.known:
            # It could be a bare pipeline, which temperature 0 fails, or refuse our word for "off".
            if plan.sampling.greedy:
                plan.body |= {"temperature": 1, "top_k": 1}
            elif not plan.body.get("top_k"):
                del plan.body["top_k"]
        schedule.spent.append(time.monotonic())
        return await self.probe(plan)

    def _conclude(self, model: str, schedule: _Schedule, outcome: Outcome, *, seeded: bool) -> None:
        now = time.monotonic()
        if now >= schedule.routine:
            schedule.routine = now + ROUTINE
            self.passive.end_excuses(model)
        for finding in outcome.found:
            self.findings.report(model, finding)
        for kind in outcome.refuted:
            alike = seeded if kind == "frozen" else True
            self.findings.clear(model, kind, "the canary found nothing wrong", seeded=alike)
            self.passive.clear(model, kind, seeded=seeded)
        # A suspicion that arose during this run is settled by it, if it went the same way.
        if schedule.due == math.inf or schedule.seeded == seeded:
            schedule.due, schedule.seeded = (
                now + RECHECK if outcome.found else schedule.routine,
                None,
            )
        found = [finding.kind for finding in outcome.found]
        log.info("canary", model=model, found=found, refuted=outcome.refuted)


class _NotInUseError(Exception):
    """The run waited for so long that callers have stopped using its model."""


async def _afford(schedule: _Schedule, requests: int) -> None:
    """Wait until the budget has room for this many requests."""
    over = len(schedule.spent) + requests - BUDGET
    if over > 0 and (wait := schedule.spent[over - 1] + BUDGET_SECONDS - time.monotonic()) > 0:
        await asyncio.sleep(wait)
        if time.monotonic() > schedule.used + _IN_USE_FOR:
            raise _NotInUseError
