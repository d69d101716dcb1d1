"""The recall test: whether a model can continue a list of random words from earlier in its prompt.

Any working language model can, however small, so the test needs no reference answer. A small one
misses a list now and then, and some chat models are poor at raw text. So one good list is a pass,
in either form, and only a failure of every list in both forms is certain.
"""

import random
import re
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.watch.findings import Finding
from sampleguard.watch.probes import Ask, ProbeReply

Form: TypeAlias = Literal["raw", "chat"]

GIVEN, WANTED, ENOUGH = 4, 12, 6
LISTS: dict[Form, int] = {"raw": 4, "chat": 3}
_TOKENS: dict[Form, int] = {"raw": 24, "chat": 64}
# A penalty covers the prompt on some servers, and a model's own files may set one.
_GREEDY = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
# Each is one token in the usual vocabularies, and none is part of another.
_WORDS = """apple river stone candle window tiger garden pencil cloud bridge silver forest butter
engine island mirror rabbit thunder bottle castle dragon flower guitar hammer jacket kitchen lemon
monkey needle ocean pepper queen rocket saddle table uncle valley wallet yellow basket coffee desert
eagle finger ghost honey jungle knife ladder magnet orange piano salad temple violin winter animal
blanket cheese doctor feather glass horse letter market paper shadow sugar ticket village wheel
camera diamond music pocket school snake spring tower circle cotton dinner planet""".split()  # noqa: SIM905
_FILLER = (
    ("The man", "A woman", "My friend", "The old cook", "Her son", "The driver", "Our guest"),
    ("walked to", "looked at", "talked about", "waited by", "thought of", "came back to"),
    ("the house", "the road", "the shop", "the station", "the farm", "the office", "the park"),
    ("at night.", "last week.", "for an hour.", "in the rain.", "once more.", "after work."),
)
_PIECES = re.compile(r"\w+|[^\w ]")
_BETWEEN_WORDS = re.compile(r"[\s!-@\[-`{-~]+")


@dataclass(frozen=True)
class Attempt:
    form: Form
    reply: ProbeReply
    words: int
    """How many came back, in order."""
    joined: int
    """The same, if spaces do not matter."""

    @property
    def is_dead(self) -> bool:
        return self.reply.ended_at_once or bool(self.reply.garbage)

    @property
    def says_nothing(self) -> bool:
        """It gave no answer in chat, perhaps as it was still thinking. Raw text has no excuse."""
        return self.form == "chat" and not self.reply.reply.content.strip()


@dataclass
class Recalled:
    has_raw: bool = True
    may_hide_text: bool = False
    attempts: list[Attempt] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return any(each.words >= ENOUGH for each in self.attempts)

    @property
    def tokens(self) -> int:
        """The length of the prompt, as the server counted it."""
        return self.attempts[0].reply.prompt_tokens if self.attempts else 0

    @property
    def evidence(self) -> str:
        if self.passed:
            return f"{self.attempts[-1].words} of {WANTED} words came back"
        parts = []
        for form, name in (("raw", "as raw text"), ("chat", "in chat")):
            counts = [each.words for each in self._judged(form)]
            most = f"{'at most ' * (len(set(counts)) > 1)}{max(counts, default=0)} of {WANTED}"
            lists = f"each of {len(counts)} lists" if len(counts) > 1 else "1 list"
            found = f"{most} words came back, from {lists}" if counts else "it could not be judged"
            parts.append(f"{name}, {found}")
        return "; ".join(parts)

    def finding(self) -> Finding | None:
        """None if it passed, or if neither form could be judged."""
        if self.passed or not self.attempts:
            return None
        if (most := max(each.joined for each in self.attempts)) >= ENOUGH:
            evidence = f"{most} of {WANTED} words came back, but without their spaces."
            return Finding("miscomputed", "confirmed", evidence, symptom="no_spaces")
        chat = [each for each in self.attempts if each.form == "chat"]
        hidden = self.may_hide_text and not any(e.reply.text or e.reply.ended_at_once for e in chat)
        judged = self.attempts[: -len(chat)] if hidden and chat else chat
        if judged and all(each.reply.garbage if hidden else each.is_dead for each in judged):
            return judged[0].reply.as_dead()
        forms = sum(len(self._judged(form)) > 1 for form in LISTS)
        evidence = f"It cannot continue a list of words from its own prompt: {self.evidence}."
        level = "confirmed" if forms == len(LISTS) else "suspected"
        return Finding("miscomputed", level, evidence) if forms else None

    def _judged(self, form: str) -> list[Attempt]:
        attempts = self.attempts if self.has_raw or form == "chat" else ()
        return [each for each in attempts if each.form == form and not each.says_nothing]


class RecallTest:
    """For one load. What its short prompts cost shows how much filler a long one needs."""

    def __init__(
        self,
        ask: Ask,
        longest_prompt: int | None,
        *,
        has_raw: bool = True,
        may_hide_text: bool = False,
    ) -> None:
        """Without `has_raw`, the server makes chat of raw text, so that can pass but not fail.

        With `may_hide_text`, an empty chat reply proves nothing: a server may withhold thinking.
        """
        self.has_raw, self.may_hide_text = has_raw, may_hide_text
        self.room = longest_prompt and longest_prompt - max(_TOKENS.values())
        """The longest prompt that it will send."""
        self._ask = ask
        self._random = random.Random()
        self._overhead: dict[Form, int] = {}
        self._tokens_a_piece = 1.0

    async def run(self, tokens: int = 0) -> Recalled:
        """With `tokens`, filler between the list and its start makes the prompt about that long."""
        result = Recalled(self.has_raw, self.may_hide_text)
        for form, lists in LISTS.items():
            try:
                if tokens and form not in self._overhead:
                    await self._attempt(form, 0)
                for at in range(lists):
                    result.attempts.append(await self._attempt(form, tokens))
                    if result.passed:
                        return result
                    if at and all(each.reply.garbage for each in result.attempts[-2:]):
                        break
            except ApiError as error:
                if error.status not in (400, 404, 405, 422, 500, 501):
                    raise
                if form == "chat" and not (result.attempts or tokens):
                    raise
        return result

    async def _attempt(self, form: Form, tokens: int) -> Attempt:
        words = self._random.sample(_WORDS, GIVEN + WANTED)
        spare = min(tokens, self.room or tokens) - self._overhead.get(form, 0)
        text = f"The list: {' '.join(words)}.\n\n{self._filler(spare / self._tokens_a_piece)}"
        start = " ".join(words[:GIVEN])
        fields: Json = {"prompt": f"{text}The list: {start}"}
        if form == "chat":
            question = f"{text}Repeat the whole list, word for word. It starts with: {start}"
            fields = {"messages": [{"role": "user", "content": question}]}
        reply = await self._ask(fields | _GREEDY | {"max_tokens": _TOKENS[form]})
        if not tokens:
            pieces = len(_PIECES.findall(fields.get("prompt", "")))
            self._overhead[form] = reply.prompt_tokens or 100
            if pieces:  # With no count from the server, stay well within the limit.
                self._tokens_a_piece = (
                    max(reply.prompt_tokens / pieces, 1) if reply.prompt_tokens else 1.3
                )
        said, wanted = reply.text.lower(), words[GIVEN:]
        run_together = re.findall("|".join(wanted), said)
        apart = _BETWEEN_WORDS.split(said)
        return Attempt(form, reply, _in_order(wanted, apart), _in_order(wanted, run_together))

    def _filler(self, pieces: float) -> str:
        sentences: list[str] = []
        while True:
            sentence = " ".join(map(self._random.choice, _FILLER))
            if (pieces := pieces - len(_PIECES.findall(sentence))) < 2:
                return " ".join(sentences) + "\n\n" * bool(sentences)
            sentences.append(sentence)


def _in_order(wanted: list[str], said: list[str]) -> int:
    """The length of the longest run of wanted words that were said in their order, gaps allowed."""
    longest = [0] * len(wanted)
    for at in (wanted.index(word) for word in said if word in wanted):
        longest[at] = max(longest[:at], default=0) + 1
    return max(longest)
