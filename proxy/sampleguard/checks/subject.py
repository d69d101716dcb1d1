"""What a check is given, and what it gives back.

A check's requests are *probes*. They pass through the same middleware as a caller's.
"""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeAlias

from sampleguard.apis import COMPLETIONS
from sampleguard.backends.genai import GenAI
from sampleguard.codec import Json, encode
from sampleguard.events import Delta, Event, gather
from sampleguard.policy import NO_POLICY, Policy
from sampleguard.sampling import Plan, Request, make_plan
from sampleguard.watch.findings import Finding

Verdict: TypeAlias = Literal["works", "broken", "inconclusive"]

PROMPTS = ("Write a long and surprising story.", "List many unrelated words.")
# At temperature 2 any healthy model's next token is uncertain, so only a seed makes replies agree.
# top_k is positive, since servers disagree on how to say "off".
HOT: Json = {"temperature": 2, "top_p": 1, "min_p": 0, "top_k": 100, "max_tokens": 8}
# Equivalent to greedy if the server honours either value, and safe on every server.
GREEDY: Json = {"temperature": 0.001, "top_k": 1, "max_tokens": 24}
STEADY: Json = GREEDY | {"seed": 1, "max_tokens": 16}


@dataclass
class Result:
    verdict: Verdict
    evidence: str
    finding: Finding | None = None
    """What is wrong with the load. It is only suspected if the verdict is inconclusive."""
    measured: Json = field(default_factory=dict)
    replies: list[str] = field(default_factory=list)


class Decided(Exception):
    """Ends a check early, with its result."""

    def __init__(self, verdict: Verdict, evidence: str) -> None:
        self.result = Result(verdict, evidence)


@dataclass(frozen=True)
class Probed:
    """The reply to a probe."""

    reply: Delta
    tokens: int
    choices: int
    prompt_tokens: int

    @property
    def text(self) -> str:
        return self.reply.text


@dataclass
class Subject:
    """One load of a model. Probes go in the server's spelling, with no values from a policy."""

    request: Request
    send: Callable[[Plan], Awaitable[list[Event]]]
    seeded: bool = False
    """Whether a probe that stands for a caller's sampled request gets a seed."""
    lengths: Sequence[int] = ()
    """In tokens and in rising order, the long prompts with which it is to be tested."""
    other_export: Path | None = None
    """Of the same model, to compare it with."""
    say: Callable[[str], None] = lambda progress: None
    bare: "Subject | None" = None
    """For one that is behind the proxy, the same model without it."""
    results: dict[str, Result] = field(default_factory=dict)
    seeds: list[int] = field(default_factory=lambda: fresh_seeds(3))
    _known: dict[tuple[bytes, int], Probed] = field(default_factory=dict)

    @property
    def thinks_unasked(self) -> bool:
        return self.request.policy.settings.reasoning.thinks in ("by_default", "always")

    def works(self, check: str) -> bool:
        return check in self.results and self.results[check].verdict == "works"

    async def ask(self, fields: Json, *, switch: bool = True) -> Probed:
        """As raw text if `fields` have a prompt. With `switch`, thinking is turned off."""
        return await self._send(self.plan(fields, switch=switch))

    async def once(self, fields: Json, *, run: int = 0, needs_text: bool = True) -> Probed:
        """Ask once for each `run`: several checks share their controls."""
        plan, key = self.plan(fields), (encode(fields), run)
        if key not in self._known:
            self._known[key] = await self._send(plan)
        if needs_text and not self._known[key].text.strip():
            raise Decided("inconclusive", "the model wrote no text")
        return self._known[key]

    def plan(self, fields: Json, *, switch: bool = True) -> Plan:
        request, backend = self.request, self.request.backend
        if not backend.known:  # It could be a bare pipeline, which fails on temperature 0.
            backend = copy(backend)
            backend.greedy = GenAI.greedy
        body = request.body if "prompt" in fields else self.chat_body(switch=switch)
        api = COMPLETIONS if "prompt" in fields else request.api
        body = body | backend.plain_sampling | fields
        policy = without_rules(request.policy)
        return make_plan(replace(request, api=api, body=body, backend=backend, policy=policy))

    def chat_body(self, *, switch: bool) -> Json:
        body = self.request.body | chat(PROMPTS[0])
        if switch and self.request.policy.settings.reasoning.thinks != "never":
            body["chat_template_kwargs"] = {"enable_thinking": False}
        return body

    async def _send(self, plan: Plan) -> Probed:
        reply = gather(events := await self.send(plan))
        first = reply.deltas[0] if reply.deltas else Delta()
        tokens = reply.usage.completion if reply.usage else len(events) - 1
        if not tokens and first.finish == "length":
            tokens = plan.limit or 0
        return Probed(first, tokens, len(reply.deltas), reply.usage.prompt if reply.usage else 0)


def chat(content: object) -> Json:
    return {"messages": [{"role": "user", "content": content}]}


def fresh_seeds(count: int) -> list[int]:
    return secrets.SystemRandom().sample(range(1, 2**31), count)


def without_rules(policy: Policy) -> Policy:
    """The policy's facts about the model, and none of its choices: no values, no seeds."""
    facts = policy.settings.reasoning.model_copy(update={"budget": None, "deliver": "field"})
    off = {"random_seed": False, "mend_tables": False, "stop_loops": False, "retries": 0}
    settings = policy.settings.model_copy(update=off | {"reasoning": facts, "reproducible": None})
    return replace(policy, settings=settings, plain=NO_POLICY.plain, thinking=NO_POLICY.thinking)
