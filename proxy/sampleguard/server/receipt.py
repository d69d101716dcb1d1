"""The account of one guarded request: its reply headers, its metrics and its line in the log."""

import time
from dataclasses import dataclass, field
from urllib.parse import quote

import structlog

from sampleguard.apis import Api
from sampleguard.errors import ApiError
from sampleguard.events import Event
from sampleguard.generation.seam import Exchange
from sampleguard.sampling import Plan
from sampleguard.sampling.fields import FIELD_OF
from sampleguard.server.metrics import Metrics

log = structlog.get_logger()

CALLER_LEFT = 499
# Any other field's name is a caller's text.
LOGGED_FIELDS = frozenset({*FIELD_OF, "model", "messages", "prompt", "chat_template_kwargs"})


@dataclass(slots=True)
class Receipt:
    api: Api
    exchange: Exchange
    model: str = ""
    plan: Plan | None = None
    seed: int | None = None
    status: int = CALLER_LEFT
    error: ApiError | None = None
    began: float = field(default_factory=time.monotonic)
    first_token: float | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    deltas: int = 0

    def count(self, event: Event) -> None:
        if event.usage:
            self.prompt_tokens = event.usage.prompt or self.prompt_tokens
            self.completion_tokens = event.usage.completion
        for delta in event.deltas:
            if delta.content or delta.reasoning or delta.calls:
                self.deltas += 1
                if self.first_token is None and not event.whole:
                    self.first_token = time.monotonic() - self.began

    def headers(self) -> dict[str, str]:
        if not (plan := self.plan):
            return {}
        headers = {
            "X-Sampleguard-Seed": "" if self.seed is None else str(self.seed),
            "X-Sampleguard-Policy": _policy(plan),
            "X-Sampleguard-Changes": ", ".join(map(str, plan.changes)),
            "X-Sampleguard-Ignored": ", ".join(plan.ignored),
            "X-Sampleguard-Replay": self.exchange.replay or "",
        }
        return {name: value for name, value in headers.items() if value}

    def file(self, metrics: Metrics, model: str) -> None:
        """`model` is the name that may be shown."""
        seconds, plan, exchange = time.monotonic() - self.began, self.plan, self.exchange
        tokens = self.completion_tokens or self.deltas
        line: dict[str, object] = {"api": self.api.name, "model": model, "status": self.status}
        metrics.requests(model, self.api.name, self.status).inc()
        if self.error:
            param = self.error.param if self.error.param in LOGGED_FIELDS else None
            line |= {"error": self.error.code, "param": param}
            metrics.errors(model, self.error.code or "other", self.error.status).inc()
        if plan:
            line |= {"policy": _policy(plan), "changes": ", ".join(map(str, plan.changes))}
            for change in plan.changes:
                metrics.changes(model, change.field, change.reason).inc()
            for name in plan.ignored:
                metrics.ignored(model, name).inc()
        if self.status == 200 and not self.error:
            metrics.duration(model).observe(seconds)
        if tokens and exchange.replay != "hit":
            metrics.tokens(model, "prompt").inc(self.prompt_tokens)
            metrics.tokens(model, "completion").inc(tokens)
        if self.first_token is not None:
            metrics.first_token(model).observe(self.first_token)
        if exchange.waited:
            metrics.queue_wait(model).observe(exchange.waited)
        if exchange.replay:
            metrics.replays(model, exchange.replay).inc()
        for outcome in exchange.repeats:
            metrics.repeats(model, outcome).inc()
        for fault in dict.fromkeys(exchange.faults):
            metrics.faults(model, fault).inc()
        line |= {
            "ignored": plan and plan.ignored,
            "faults": exchange.faults,
            "replay": exchange.replay,
            "tokens": tokens,
            "ms": round(seconds * 1000, 1),
        }
        log.info("request", **{key: value for key, value in line.items() if value})


def _policy(plan: Plan) -> str:
    mode = {True: "thinking", False: "non-thinking", None: "unknown"}[plan.mode.thinks]
    return f"{quote(plan.request.policy.name or 'none')}; mode={mode}"
