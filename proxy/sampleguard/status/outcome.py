"""What became of one generation request.

Its handler adds the plan and each event, and middleware the facts. The reply's headers, the log,
the metrics and the status all read it.
"""

import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from urllib.parse import quote

from sampleguard.apis import Api
from sampleguard.backends import speed_in
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.events import Event
from sampleguard.generation.middleware import Facts
from sampleguard.sampling import Plan
from sampleguard.sampling.fields import FIELD_OF
from sampleguard.sampling.overview import source_of
from sampleguard.status import explaining
from sampleguard.status.clients import kind_of_client
from sampleguard.watch.fingerprint import ReplyHash
from sampleguard.watch.service import Reply

CALLER_LEFT = 499
# Any other field's name is a caller's text.
LOGGED_FIELDS = frozenset({*FIELD_OF, "model", "messages", "prompt", "chat_template_kwargs"})
# Any other finish reason is a server's text.
_FINISHES = frozenset({"stop", "length", "tool_calls", "content_filter", "error", "abort"})
_MODES = {True: "thinking", False: "non-thinking", None: "unknown"}
_LEAST_TIMED = 0.05
"""Text that came in fewer seconds may have been held back, and says nothing of the speed."""
_quoted = lru_cache(quote)


@dataclass(slots=True)
class Outcome(Facts):
    api: Api
    user_agent: str
    id: str = field(default_factory=lambda: os.urandom(8).hex())
    began: float = field(default_factory=time.monotonic)
    model: str = ""
    """As the caller or the server named it, so it is not for showing."""
    status: int = CALLER_LEFT
    error: ApiError | None = None

    # The request.
    policy: str = ""
    """Its name and the thinking mode. Empty if the request was not planned."""
    asked: Mapping[str, str] = field(default_factory=dict)
    """The caller's value for each field that it sent and that may change. It holds no text."""
    sources: Mapping[str, str | None] = field(default_factory=dict)
    """For each changed field, where the rule came from."""
    variant: str | None = None
    repeatable: str | None = None
    """Why the same request would get the same reply."""

    # The reply.
    first_token: float | None = None
    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    servers_speed: float | None = None
    deltas: int = 0
    choices: int = 1
    finish: str | None = None
    reply: ReplyHash = field(default_factory=ReplyHash)

    @property
    def tokens(self) -> int:
        return self.completion_tokens or self.deltas

    def speeds(self, seconds: float) -> tuple[float | None, float | None]:
        """Tokens a second of writing alone, and of the whole request after its wait."""
        if self.replay == "hit" or not self.tokens:
            return None, None
        writing, timed = self.servers_speed, seconds - (self.first_token or seconds)
        if not writing and timed > _LEAST_TIMED and self.deltas > 1 and self.choices == 1:
            writing = (self.tokens - 1) / timed
        return writing, self.tokens / max(seconds - self.waited, 1e-6)

    def as_reply(self, seconds: float) -> Reply:
        writing, overall = self.speeds(seconds)
        return Reply(self.tokens, writing or overall, writing, self.first_token, bool(self.faults))

    def planned(self, plan: Plan, sent: Plan) -> None:
        """Under --observe, the plan is not what is `sent`."""
        name = _quoted(plan.request.policy.name or "none")
        self.policy = f"{name}; mode={_MODES[plan.mode.thinks]}"
        self.changes, self.ignored = explaining.briefly(plan.changes), tuple(plan.ignored)
        self.sources = {it.field: source_of(plan, it.field, it.reason) for it in plan.changes}
        if plan.request.renamed == "variant":
            self.variant = plan.request.body["model"].rpartition(":")[2]
        self.values, self.seed = sent.sampling.values, sent.sampling.seed
        self.asked = explaining.callers_values(plan)
        self.repeatable = explaining.why_repeatable(sent)

    def add(self, event: Event) -> None:
        if event.usage:
            self.prompt_tokens = event.usage.prompt or self.prompt_tokens
            self.completion_tokens = event.usage.completion
            self.cached_tokens = event.usage.cached or self.cached_tokens
        if event.usage or (event.deltas and event.deltas[0].finish):
            self.servers_speed = speed_in(event.raw_json) or self.servers_speed
        for delta in event.deltas:
            self.choices = max(self.choices, delta.index + 1)
            if delta.finish:
                self.finish = delta.finish if delta.finish in _FINISHES else "other"
            if delta.content or delta.reasoning or delta.calls:
                self.deltas += 1
                self.reply.add(delta)
                if self.first_token is None and not event.whole:
                    self.first_token = time.monotonic() - self.began

    def headers(self) -> dict[str, str]:
        headers = {
            "X-Sampleguard-Request-Id": self.id,
            "X-Sampleguard-Policy": self.policy,
            "X-Sampleguard-Seed": str(self.seed)
            if self.seed is not None and self.seed_works
            else "",
            "X-Sampleguard-Retries": str(len(self.retries) or ""),
            "X-Sampleguard-Faults": ", ".join(dict.fromkeys(self.faults)),
            "X-Sampleguard-Changes": self._changes(),
            "X-Sampleguard-Ignored": ", ".join(self.ignored),
            "X-Sampleguard-Replay": self.replay,
        }
        return {name: value for name, value in headers.items() if value}

    def log_line(self, model: str, seconds: float) -> Json:
        """`model` is the name that may be shown. A fact that does not apply is left out."""
        error, first = self.error, self.first_token
        line = {
            "id": self.id,
            "api": self.api.name,
            "model": model,
            "status": self.status,
            "error": error and error.code,
            "param": error.param if error and error.param in LOGGED_FIELDS else None,
            "policy": self.policy or None,
            "variant": self.variant,
            "changes": self._changes() if self.policy else None,
            "ignored": list(self.ignored) or None,
            "replay": self.replay,
            "retries": list(self.retries) or None,
            "faults": list(dict.fromkeys(self.faults)) or None,
            "client": kind_of_client(self.user_agent),
            "seed": self.seed,
            "finish": self.finish,
            "wait_ms": int(self.waited * 1000),
            "behind": list(self.behind) or None,
            "first_token_ms": None if first is None else int(first * 1000),
            "prompt_tokens": self.prompt_tokens,
            "tokens": self.tokens,
            "ms": int(seconds * 1000),
        }
        return {key: value for key, value in line.items() if value is not None}

    def _changes(self) -> str:
        return ", ".join([f"{each.field}={each.value} ({each.reason})" for each in self.changes])
