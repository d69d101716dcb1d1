"""One run of the canary: six short requests, and up to four more before it confirms anything."""

import asyncio
import math
from dataclasses import dataclass, field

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

    def suspect(self, finding: Finding) -> None:
        self.due = -math.inf
        self.seeded = self.seeded if finding.kind == "degenerate" else finding.seeded


@dataclass
class Verdict:
    """A kind that is neither found nor refuted could not be judged."""

    found: list[Finding] = field(default_factory=list)
    refuted: list[Kind] = field(default_factory=list)
    prompt_tokens: int = 0


async def run_canary(ask: Ask, *, seeded: bool, may_hide_text: bool = False) -> Verdict:
    """With `may_hide_text`, empty replies prove nothing: a server may withhold cut reasoning."""
    verdict = Verdict()
    hot: Json = chat() | HOT | {"top_k": 0, "max_tokens": TOKENS}
    a, b, c, *spare = seeds(6) if seeded else [None] * 6
    # Greedy goes first, so that the others all run with a warm prompt cache.
    cold: Json = chat() | {"temperature": 0, "max_tokens": TOKENS}
    greedy = await ask(cold)
    verdict.prompt_tokens = greedy.prompt_tokens
    replies = await each_seed(ask, hot, (a, a, b, c, a))
    any_text = any(reply.text.strip() for reply in replies)

    hidden = may_hide_text and not (any_text or greedy.text.strip() or greedy.ended_at_once)
    if not hidden and (dead := await dead_output(ask, cold, greedy)):
        symptom, seen = dead
        evidence = f"A greedy probe gave {seen}."
        verdict.found.append(Finding("degenerate", "confirmed", evidence, symptom=symptom))
        return verdict
    if greedy.text.strip():
        verdict.refuted.append("degenerate")
    if not any_text:
        return verdict

    if distinct(replies) == 1:
        more = await each_seed(ask, hot | chat(1), spare)
        if distinct(more) == 1:
            verdict.found.append(_frozen(replies[0], greedy, seeded=seeded))
        else:
            verdict.refuted.append("frozen")
        return verdict
    verdict.refuted.append("frozen")
    if seeded and distinct(replies[at] for at in (0, 1, 4)) == 1:  # The three with seed `a`.
        verdict.refuted.append("seed_ignored")
    elif seeded and (await seed_pairs(ask, hot, *seeds(2)))[1] == 2:
        evidence = "Three seeds were each sent more than once, and none gave the same reply again."
        verdict.found.append(
            Finding("seed_ignored", "confirmed", evidence, ignored_fields=frozenset({"seed"}))
        )
    return verdict


def _frozen(hot: ProbeReply, greedy: ProbeReply, *, seeded: bool) -> Finding:
    how = "under six seeds" if seeded else "with no seed"
    evidence = f"Eight probes at temperature 2, {how}, gave one reply to each of two prompts."
    ignored_fields = frozenset({"seed"} if seeded else ())
    if hot.text == greedy.text:
        evidence += " It is the greedy reply, so the model is not sampling at all."
        ignored_fields |= _SAMPLING | {"seed"}
    return Finding("frozen", "confirmed", evidence, seeded, ignored_fields)
