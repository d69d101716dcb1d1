"""The experiments that the canary and the doctor share.

None depends on the model understanding its prompt: at temperature 2, any healthy model's next
token is uncertain, so only the seed can make two replies agree.
"""

import re
import secrets
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from sampleguard.codec import Json
from sampleguard.events import Delta
from sampleguard.watch.faults import faults_of
from sampleguard.watch.findings import Finding, Symptom
from sampleguard.watch.fingerprint import HEAD, text_of

PROMPTS = ("Write a long and surprising story.", "List many unrelated words.")
HOT: Json = {"temperature": 2, "top_p": 1, "min_p": 0}
_ONE_TOKEN = re.compile(r"(\S{1,40}?)(?:\s*\1){11,}")


@dataclass(frozen=True)
class ProbeReply:
    """The reply to a probe."""

    reply: Delta
    tokens: int
    choices: int = 1
    prompt_tokens: int = 0

    @property
    def text(self) -> str:
        return text_of(self.reply)

    @property
    def head(self) -> str:
        return self.text[:HEAD]

    @property
    def ended_at_once(self) -> bool:
        return self.reply.finish == "stop" and self.tokens <= 1 and not self.text.strip()

    @property
    def garbage(self) -> str | None:
        """What is wrong with it, if it looks like the output of NaN logits."""
        faults = faults_of(self.reply, self.tokens, {})
        if "empty" in faults:
            return f"{self.tokens} tokens and no text"
        if _ONE_TOKEN.fullmatch(self.text.strip()):
            return "one token over and over"
        return "symbols and no words" if "salad" in faults else None

    def as_dead(self) -> Finding:
        seen = self.garbage or "an end at the first token, for each of two prompts"
        symptom: Symptom = "noise" if self.garbage else "first_token"
        return Finding("degenerate", "confirmed", f"A greedy probe gave {seen}.", symptom=symptom)


Ask: TypeAlias = Callable[[Json], Awaitable[ProbeReply]]


async def dead_output(ask: Ask, fields: Json, reply: ProbeReply) -> Finding | None:
    """What is wrong with `reply`, the greedy answer to `fields`. It may try a second prompt."""
    twice = reply.ended_at_once and (await ask(fields | chat(1))).ended_at_once
    return reply.as_dead() if twice or reply.garbage else None


def chat(prompt: int = 0) -> Json:
    return {"messages": [{"role": "user", "content": PROMPTS[prompt]}]}


def seeds(count: int) -> list[int]:
    return secrets.SystemRandom().sample(range(1, 2**31), count)


def distinct(replies: Iterable[ProbeReply]) -> int:
    return len({reply.text for reply in replies})


async def each_seed(ask: Ask, fields: Json, which: Iterable[int | None]) -> list[ProbeReply]:
    return [await ask(fields if seed is None else fields | {"seed": seed}) for seed in which]


async def seed_pairs(
    ask: Ask, fields: Json, first: int, second: int
) -> tuple[list[ProbeReply], int]:
    """Two seeds, each twice in a row. Also returns how many pairs differ from their first tokens.

    top_k is set because, in the flat tail of a hot distribution, the noise of a batch or a prompt
    cache is enough to move a draw to the next token.
    """
    replies = await each_seed(ask, fields | {"top_k": 40}, (first, first, second, second))
    return replies, (replies[0].head != replies[1].head) + (replies[2].head != replies[3].head)
