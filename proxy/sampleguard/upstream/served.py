"""A served model, and one load of it. Between them they hold all that is known of a model.

A model is in one of five states:

    loading    The server is loading it.
    loaded     It can be asked.
    stalled    It is listed, but a generation timed out. An answer or a new load ends this.
    unloaded   The server no longer lists it.
    dropped    The server unloaded it because a generation failed.

A name that only callers have used has no state. Only the monitor changes a state.

A load ends when its model stops being served, or is loaded again. Its findings and its canary end
with it. Its profile serves until the next load, so that requests can be planned meanwhile. A new
load is a new object, so nothing learnt of one load can be taken for the next.
"""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal, Protocol, TypeAlias

import structlog
from cachetools import TTLCache

from sampleguard.backends import Backend
from sampleguard.backends.causes import explain
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.models.profile import Profile
from sampleguard.policy import Library
from sampleguard.policy.names import is_for_chat
from sampleguard.settings import Settings
from sampleguard.store import Key
from sampleguard.watch.findings import Finding, Findings
from sampleguard.watch.passive import PassiveDetector
from sampleguard.watch.remedies import remedy
from sampleguard.watch.service import Service

log = structlog.get_logger()

State: TypeAlias = Literal["loading", "loaded", "stalled", "unloaded", "dropped"]
UNKNOWN = "unknown"
"""Stands for a name that only a caller has used, in metrics, the log and the status."""
BARRED_FOR = 600
_LONGEST_UNSEEN_LOAD = 3


class Sent(Protocol):
    """A generation that the server has been asked for."""

    sent_at: float

    def silence(self) -> tuple[float, float]:
        """For how many seconds the server has sent nothing, and how many would be no surprise."""

    def abort(self, error: ApiError) -> None: ...


@dataclass
class Schedule:
    """When the canary is next to test one load."""

    due: float = -math.inf
    routine: float = -math.inf
    seeded: bool | None = None
    """Whether the requests that raised a waiting suspicion had seeds."""
    task: asyncio.Task[None] | None = None
    at_load: bool = False
    """It is tested as soon as it appears, and callers wait until the recall test ends."""
    tested: dict[str, tuple[bool, float]] = field(default_factory=dict)
    """For each check that could be judged: whether it passed, and when."""

    @property
    def is_urgent(self) -> bool:
        """Whether this load is untested, or under a new suspicion."""
        return self.due == -math.inf

    @property
    def passed_at(self) -> float:
        """When it last passed the recall test. 0 if it has not, or has failed since."""
        passed, at = self.tested.get("recall", (False, 0))
        return at if passed else 0

    def suspect(self, finding: Finding) -> None:
        self.due = -math.inf
        self.seeded = self.seeded if finding.kind == "degenerate" else finding.seeded


class Load:
    def __init__(self, name: str, backend: Backend, settings: Settings) -> None:
        self.backend = backend
        """The server as it was when it listed this load."""
        self.findings = Findings(name, lambda it: remedy(settings, backend, name, self.profile, it))
        # Elsewhere a probe could load an idle model, or the server does not say what a model is.
        known = backend.unloads and backend.listing(name).generates
        self.canary = Schedule(at_load=bool(known) and not settings.no_canary)
        self.passive = PassiveDetector(self.findings, self.canary.suspect)
        self.service = Service()
        self.thinks: dict[bool | None, bool | None] = {}
        """Whether it was seen to think, by the request's thinking switch."""
        self.profile: Profile | None = None
        """The latest that was made. The policies may have changed since."""
        self.making: asyncio.Task[Profile] | None = None
        self.inspecting: asyncio.Task[None] | None = None
        """The look at its files for the faults of an export."""
        self.made_with: Library | None = None
        self.make_again_at = math.inf
        self.was_dropped = self.links_tried = self.samples = False
        self.pinned: deque[Key] = deque(maxlen=100_000)
        self._name, self._observed = name, settings.observe

    @property
    def is_left_alone(self) -> bool:
        return self._observed or bool(
            self.profile and self.profile.policy.settings.serve_when_broken
        )

    @property
    def refusal(self) -> Finding | None:
        """The finding for which its callers, or those with long prompts, are refused."""
        return None if self.is_left_alone else self.findings.broken()

    @property
    def is_for_chat(self) -> bool:
        for_chat = self.profile.for_chat if self.profile else is_for_chat([self._name])
        return for_chat and self.backend.listing(self._name).generates is not False

    @property
    def cannot_sample(self) -> bool:
        """Its files say so, and no check has shown that it was loaded from others."""
        return bool(self.profile and not self.profile.samples and not self.samples)


@dataclass
class Recovery:
    """The attempts to load a model again, or to cure it."""

    task: asyncio.Task[None] | None = None
    doing: str = ""
    holds: bool = False
    """Whether callers wait for the task."""
    pause: float = 0
    last_attempt: float = -math.inf

    @property
    def at_work(self) -> bool:
        return bool(self.task and not self.task.done())


class ServedModel:
    """What outlives a load."""

    def __init__(self, name: str, backend: Backend, settings: Settings) -> None:
        self.name = name
        self.state: State | None = None
        self.load = Load(name, backend, settings)
        self._settings = settings
        self.cause: str | None = None
        """The class of a failure since which it has not answered or been loaded."""
        self.in_flight: set[Sent] = set()
        self.heard = -math.inf
        """When the server last sent a piece of one of its replies."""
        self.barred: TTLCache[int, str] = TTLCache(256, BARRED_FOR)
        """The requests that unloaded it, each with the class of the failure."""
        self.fatal_probes: set[Hashable] = set()
        """The kinds of probe that unloaded it."""
        self.asked_to_sample = False
        self.went = -math.inf
        """When it last stopped being served."""
        self.recovery = Recovery()
        self.load_request: Json = {}
        """The last load of it that passed through the proxy."""
        self.used, self.used_as = -math.inf, name
        """When it last answered a caller, and the name that was sent."""
        self.probed: deque[float] = deque(maxlen=64)
        """When the canary sent its latest requests."""
        self._said: set[tuple[str, ...]] = set()

    @property
    def is_served(self) -> bool:
        return self.state in ("loaded", "stalled")

    @property
    def holds_callers(self) -> bool:
        untested = self.is_served and self.load.canary.at_load and not self.load.is_left_alone
        return untested or (self.recovery.at_work and self.recovery.holds)

    @property
    def activity(self) -> str | None:
        """What the proxy is doing with it."""
        testing = self.is_served and self.load.canary.task
        return self.recovery.doing if self.recovery.at_work else "testing" if testing else None

    @property
    def silence(self) -> float:
        return max((each.silence()[0] for each in self.in_flight), default=0)

    @property
    def is_overdue(self) -> bool:
        return any(
            silent > expected for silent, expected in (it.silence() for it in self.in_flight)
        )

    @property
    def is_failing(self) -> bool:
        return self.is_served and self.load.service.is_failing(self.load.canary.passed_at)

    @property
    def may_be_one_bad_request(self) -> bool:
        return self.load.service.may_be_one_bad_request(self.load.canary.passed_at)

    def begin_load(self, backend: Backend) -> None:
        if backend.unloads:
            for each in self.in_flight:
                if not _is_answering(backend.listing(self.name).loaded_at, each):
                    each.abort(reloaded())
        self._end_load("it was loaded again")
        last, self.load = self.load, Load(self.name, backend, self._settings)
        self.state, self.cause = "loaded", None
        if last.was_dropped:  # Or a model that every request unloads would never count as failing.
            self.load.service = last.service

    def enter(self, state: State) -> None:
        was_served, self.state, findings = self.is_served, state, self.load.findings
        if was_served and not self.is_served:
            self.went = time.monotonic()
        if state == "unloaded" or (was_served and not self.is_served):
            self._end_load(f"it is {state}")
        if not self.is_served and self.load.backend.unloads:
            for each in self.in_flight:
                each.abort(self.gone(self.cause))
        if state == "dropped":
            self.load.was_dropped = True
            evidence = "The server unloaded this model, and no operator asked it to."
            findings.report(Finding("model_unloaded", "confirmed", evidence + explain(self.cause)))
        elif state == "stalled":
            evidence = "The server lists its models, but a generation timed out in silence."
            findings.report(Finding("stalled", "confirmed", evidence))
        elif state == "loaded":
            findings.clear("stalled", "it answers")

    def mark_used(self, name: str) -> None:
        self.used, self.used_as = time.monotonic(), name

    def failed(self, name: str, how: str) -> None:
        """The server failed a caller. If that goes on, the model is tested again."""
        if self.load.service.see_failure(how):
            self.load.canary.due = -math.inf
            self.mark_used(name)

    def gone(self, cause: str | None, said: ApiError | None = None) -> ApiError:
        """The error for its callers. Only the one whose request failed gets what was `said`."""
        backend = self.load.backend
        advice = self.load.findings.remedy(Finding("model_unloaded", "confirmed", ""))
        if self.recovery.at_work:
            advice = "The proxy is loading it again."
        message = f"{backend.title} has unloaded the model.{explain(cause)} {advice}"
        if said and said.code == "upstream_error":
            message += f" It said: {said.message}"
        return ApiError(503, message, code="model_unloaded", headers=said.headers if said else ())

    def log_once(self, event: str, level: str = "warning", **fields: str) -> None:
        if (key := (event, *fields.values())) not in self._said:
            self._said.add(key)
            getattr(log, level)(event, model=self.name, **fields)

    def _end_load(self, why: str) -> None:
        self.load.findings.clear_all(why)
        for task in filter(None, (self.load.canary.task, self.load.inspecting)):
            task.cancel()


def reloaded() -> ApiError:
    message = "The model was unloaded and loaded again while this request ran. Send it again."
    return ApiError(503, message, code="model_unloaded")


def _is_answering(loaded_at: str, sent: Sent) -> bool:
    """A load that began just before a request was sent is the one that has that request."""
    with contextlib.suppress(ValueError):
        began = datetime.fromisoformat(loaded_at)
        age = sent.sent_at - began.replace(tzinfo=began.tzinfo or UTC).timestamp()
        return 0 < age < _LONGEST_UNSEEN_LOAD
    return False
