"""One run of the canary: six short requests, and a few more before it confirms anything."""

import asyncio
import math
from dataclasses import dataclass, field, replace

from sampleguard.codec import Json
from sampleguard.watch.findings import Finding, Kind
from sampleguard.watch.probes import (
    HOT,
    Ask,
    ProbeReply,
    chat,
    dead_output,
    distinct,
    each_seed,
    seed_pairs,
    seeds,
)
from sampleguard.watch.recall import RecallTest

TOKENS = 24
_SAMPLING = frozenset({"temperature", "top_p", "top_k", "min_p"})


@dataclass
class Schedule:
    """When the canary is next to test one load."""

    due: float = -math.inf
    routine: float = -math.inf
    seeded: bool | None = None
    """Whether the requests that raised a waiting suspicion had seeds."""
    task: asyncio.Task[None] | None = None
    tested: dict[Kind, tuple[bool, float]] = field(default_factory=dict)
    """For each kind that a run could judge: whether the model was free of it, and when."""

    @property
    def is_urgent(self) -> bool:
        """Whether this load is untested, or under a new suspicion."""
        return self.due == -math.inf

    def suspect(self, finding: Finding) -> None:
        self.due = -math.inf
        self.seeded = self.seeded if finding.kind == "degenerate" else finding.seeded


@dataclass
class Verdict:
    """A kind that is neither found nor refuted could not be judged."""

    found: list[Finding] = field(default_factory=list)
    refuted: list[Kind] = field(default_factory=list)
    prompt_tokens: int = 0
    """The longest prompt with which the recall test passed."""


async def run_canary(ask: Ask, recall: RecallTest, *, seeded: bool, long: int) -> Verdict:
    """`long` is the length of the prompts that raised a suspicion, if only long ones did."""
    verdict, short = Verdict(), await recall.run()
    if found := short.finding():
        verdict.found.append(found)
        if found.level == "confirmed":
            return verdict
    if short.passed:
        verdict.refuted += ["miscomputed", "degenerate"]
        verdict.prompt_tokens = short.tokens
    if short.passed and long:
        again = await recall.run(long)
        if found := again.finding():
            at_length = f"With prompts of about {again.tokens or long} tokens: {found.evidence}"
            found = replace(found, evidence=at_length, symptom="long_prompts", tokens=long)
            verdict.found.append(found)
            verdict.refuted.remove(found.kind)
            if found.level == "confirmed":
                return verdict
        elif again.passed:
            verdict.prompt_tokens = long
    await _test_sampling(ask, verdict, seeded=seeded, may_hide_text=recall.may_hide_text)
    return verdict


async def _test_sampling(ask: Ask, verdict: Verdict, *, seeded: bool, may_hide_text: bool) -> None:
    hot: Json = chat() | HOT | {"top_k": 0, "max_tokens": TOKENS}
    cold: Json = chat() | {"temperature": 0, "max_tokens": TOKENS}
    a, b, c, *spare = seeds(5) if seeded else [None] * 5
    # The first finds the prompt cache cold, which can change its text, so its seed is not reused.
    replies = await each_seed(ask, hot, (b, a, a, c, a))
    if all(reply.garbage or not reply.text.strip() for reply in replies):
        greedy = await ask(cold)  # Raw text can be sound where chat is dead.
        hidden = may_hide_text and not (greedy.text.strip() or greedy.ended_at_once)
        if not hidden and (dead := await dead_output(ask, cold, greedy)):
            verdict.found.append(dead)
            verdict.refuted = [kind for kind in verdict.refuted if kind != dead.kind]
        return

    if distinct(replies) == 1:
        more = await each_seed(ask, hot | chat(1), spare)
        if distinct(more) == 1:
            verdict.found.append(_frozen(replies[0], await ask(cold), seeded=seeded))
        else:
            verdict.refuted.append("frozen")
        return
    verdict.refuted.append("frozen")
    if seeded and distinct(replies[at] for at in (1, 2, 4)) == 1:  # The three with seed `a`.
        verdict.refuted.append("seed_ignored")
    elif seeded and (await seed_pairs(ask, hot, *seeds(2)))[1] == 2:
        evidence = "Three seeds were each sent more than once, and none gave the same reply again."
        verdict.found.append(
            Finding("seed_ignored", "confirmed", evidence, ignored_fields=frozenset({"seed"}))
        )


def _frozen(hot: ProbeReply, greedy: ProbeReply, *, seeded: bool) -> Finding:
    how = "under five seeds" if seeded else "with no seed"
    evidence = f"Seven probes at temperature 2, {how}, gave one reply to each of two prompts."
    ignored_fields = frozenset({"seed"} if seeded else ())
    if hot.text == greedy.text:
        evidence += " It is the greedy reply, so the model is not sampling at all."
        ignored_fields |= _SAMPLING | {"seed"}
    return Finding("frozen", "confirmed", evidence, seeded, ignored_fields)
