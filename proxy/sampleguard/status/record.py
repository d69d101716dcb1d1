"""The record of one generation request: its reply headers, its metrics, log line and status row."""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote

import structlog

from sampleguard.apis import Api
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.events import Event
from sampleguard.generation.middleware import Report
from sampleguard.sampling import Plan
from sampleguard.sampling.fields import FIELD_OF
from sampleguard.sampling.values import Sampling
from sampleguard.status.clients import kind_of_client
from sampleguard.status.metrics import Metrics
from sampleguard.status.recent import Ended, ReplyHash

log = structlog.get_logger()

CALLER_LEFT = 499
# Any other field's name is a caller's text.
LOGGED_FIELDS = frozenset({*FIELD_OF, "model", "messages", "prompt", "chat_template_kwargs"})
# Any other finish reason is a server's text.
_FINISHES = frozenset({"stop", "length", "tool_calls", "content_filter", "error", "abort"})
_MODES = {True: "thinking", False: "non-thinking", None: "unknown"}
_quoted = lru_cache(quote)


@dataclass(slots=True)
class RequestRecord:
    api: Api
    user_agent: str
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    report: Report = field(default_factory=Report)
    model: str = ""
    plan: Plan | None = None
    sent: Sampling | None = None
    """What the server is given. Under --observe that is not the plan's."""
    seed: int | None = None
    """The seed to tell the caller. None where the server is known to drop it."""
    status: int = CALLER_LEFT
    error: ApiError | None = None
    began: float = field(default_factory=time.monotonic)
    first_token: float | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    deltas: int = 0
    finish: str | None = None
    reply: ReplyHash = field(default_factory=ReplyHash)

    def count(self, event: Event) -> None:
        if event.usage:
            self.prompt_tokens = event.usage.prompt or self.prompt_tokens
            self.completion_tokens = event.usage.completion
        for delta in event.deltas:
            if delta.finish:
                self.finish = delta.finish if delta.finish in _FINISHES else "other"
            if delta.content or delta.reasoning or delta.calls:
                self.deltas += 1
                self.reply.add(delta)
                if self.first_token is None and not event.whole:
                    self.first_token = time.monotonic() - self.began

    def headers(self) -> dict[str, str]:
        headers = {"X-Sampleguard-Request-Id": self.id}
        if not (plan := self.plan):
            return headers
        policy, changes = self._summarise(plan)
        headers["X-Sampleguard-Policy"] = policy
        if self.seed is not None:
            headers["X-Sampleguard-Seed"] = str(self.report.seed or self.seed)
        if self.report.retries:
            headers["X-Sampleguard-Retries"] = str(len(self.report.retries))
        if changes:
            headers["X-Sampleguard-Changes"] = changes
        if plan.ignored:
            headers["X-Sampleguard-Ignored"] = ", ".join(plan.ignored)
        if self.report.replay:
            headers["X-Sampleguard-Replay"] = self.report.replay
        return headers

    def close(self, metrics: Metrics, model: str) -> None:
        """Count, log and list the request. `model` is the name that may be shown."""
        seconds, plan, report = time.monotonic() - self.began, self.plan, self.report
        tokens, counts = self.completion_tokens or self.deltas, metrics.counts
        line: Json = {"id": self.id, "api": self.api.name, "model": model, "status": self.status}
        changes = (*plan.changes, *report.changes) if plan else ()
        counts["requests"][model, self.api.name, self.status] += 1
        if error := self.error:
            line["error"] = error.code
            if error.param in LOGGED_FIELDS:
                line["param"] = error.param
            counts["errors"][model, error.code or "other", error.status] += 1
        elif self.status == 200:
            metrics.duration(model).observe(seconds)
        if plan:
            line["policy"], line["changes"] = self._summarise(plan)
            for change in changes:
                counts["changes"][model, change.field, change.reason] += 1
            for name in plan.ignored:
                line["ignored"] = list(plan.ignored)
                counts["ignored"][model, name] += 1
        if tokens and report.replay != "hit":
            counts["tokens"][model, "prompt"] += self.prompt_tokens
            counts["tokens"][model, "completion"] += tokens
        if self.first_token is not None:
            metrics.first_token(model).observe(self.first_token)
        if report.waited:
            metrics.queue_wait(model).observe(report.waited)
        if report.replay:
            line["replay"] = report.replay
            counts["replays"][model, report.replay] += 1
        for fault in report.retries:
            line["retries"] = report.retries
            counts["retries"][model, fault] += 1
        for outcome in report.repeats:
            counts["repeats"][model, outcome] += 1
        for fault in report.faults:
            line["faults"] = report.faults
            counts["reply_faults"][model, fault] += 1
        self._add_facts(line)
        line["tokens"], line["ms"] = tokens, int(seconds * 1000)
        log.info("request", **line)
        reply = self.reply.value() if self.status == 200 and not self.error else None
        metrics.recent.add(Ended(time.time() - seconds, line, self._values(), changes, reply))

    def _add_facts(self, line: Json) -> None:
        line["client"] = kind_of_client(self.user_agent)
        if self.sent and self.sent.seed is not None:
            line["seed"] = self.report.seed or self.sent.seed
        if self.finish:
            line["finish"] = self.finish
        line["wait_ms"] = int(self.report.waited * 1000)
        if self.first_token is not None:
            line["first_token_ms"] = int(self.first_token * 1000)
        line["prompt_tokens"] = self.prompt_tokens

    def _values(self) -> Mapping[str, float]:
        """The numbers that were sent, less any that was taken out after planning."""
        values = self.sent.values if self.sent else {}
        if not self.report.changes:
            return values
        removed = {each.field for each in self.report.changes if each.value == "removed"}
        return {name: value for name, value in values.items() if name not in removed}

    def _summarise(self, plan: Plan) -> tuple[str, str]:
        """The policy and the changes, in the words that the headers and the log share."""
        policy, mode = _quoted(plan.request.policy.name or "none"), _MODES[plan.mode.thinks]
        changes = (*plan.changes, *self.report.changes)
        words = [f"{each.field}={each.value} ({each.reason})" for each in changes]
        return f"{policy}; mode={mode}", ", ".join(words)
