"""The recall test: whether a model can continue a list of random words from earlier in its prompt.

Any working language model can, however small, so the test needs no reference answer. A small one
misses a list now and then, and some chat models are poor at raw text. So one good list is a pass,
in either form, and only a failure of every list in both forms is certain.
"""

import random
import re
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

from sampleguard.checks.output import as_dead, ended_at_once, noise_in
from sampleguard.checks.subject import Probed, Result, Subject, chat
from sampleguard.errors import ApiError
from sampleguard.sampling import Request
from sampleguard.watch.findings import Finding

Form: TypeAlias = Literal["raw", "chat"]

GIVEN, WANTED, ENOUGH = 4, 12, 6
LISTS: dict[Form, int] = {"raw": 4, "chat": 3}
_TOKENS: dict[Form, int] = {"raw": 24, "chat": 64}
# A penalty covers the prompt on some servers, and a model's own files may set one.
_GREEDY = {"temperature": 0, "repetition_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
# Each is one token in the usual vocabularies, and none is part of another.
WORDS = """apple river stone candle window tiger garden pencil cloud bridge silver forest butter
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
_REQUEST = "Repeat the whole list, word for word. It starts with:"
# A sound small model may loop on the words of these prompts.
_ASKED = " ".join([_REQUEST, *WORDS, *map(" ".join, _FILLER)])
_PIECES = re.compile(r"\w+|[^\w ]")
_BETWEEN_WORDS = re.compile(r"[\s!-@\[-`{-~]+")


async def short(subject: Subject) -> Result:
    return await _Test(subject).run()


async def long(subject: Subject) -> Result:
    """With filler between the list and its start, at each of the subject's lengths that fits."""
    if not subject.works("recall"):
        return Result("inconclusive", "a short prompt does not pass")
    test, worked = _Test(subject), subject.results["recall"].measured["prompt_tokens"]
    for length in subject.lengths:
        subject.say(f"  {length:,} tokens")
        result = await test.run(length)
        tried = result.measured.get("prompt_tokens", length)
        if result.verdict != "works":
            how = "fails" if result.measured else "is refused"
            unknown = "" if test.room else ", and its context is not known"
            result.evidence = f"works at {worked:,} tokens, {how} at {tried:,}{unknown}"
            if found := result.finding:
                told = f"With prompts of about {tried} tokens: {found.evidence}"
                length = min(length, test.room or length)
                result.finding = replace(
                    found, evidence=told, symptom="long_prompts", tokens=length
                )
            return result
        worked = tried
        if test.room and length >= test.room:
            return replace(result, evidence=f"up to {worked:,} tokens, near its limit")
    return replace(result, evidence=f"up to {worked:,} tokens")


def room_of(request: Request) -> int | None:
    """The longest prompt that a probe may have, if that is known."""
    limits = request.policy.settings.context, request.backend.listing(request.model).longest_prompt
    return min((each - max(_TOKENS.values()) for each in limits if each), default=None)


def doubling(top: int) -> list[int]:
    """The lengths at which to look for a fault of long prompts."""
    return [*(1 << power for power in range(8, (top - 1).bit_length())), top]


@dataclass(frozen=True)
class _Attempt:
    form: Form
    probed: Probed
    prompt_tokens: int
    words: int
    """How many came back, in order."""
    joined: int
    """The same, if spaces do not matter."""


class _Test:
    """What its short prompts cost shows how much filler a long one needs."""

    def __init__(self, subject: Subject) -> None:
        self._subject, self.room = subject, room_of(subject.request)
        self._overhead: dict[Form, int] = {}
        self._tokens_a_piece = 1.0

    async def run(self, tokens: int = 0) -> Result:
        attempts: list[_Attempt] = []
        for form, lists in LISTS.items():
            try:
                if tokens and form not in self._overhead:
                    await self._attempt(form, 0)
                for at in range(lists):
                    attempts.append(last := await self._attempt(form, tokens))
                    if last.words >= ENOUGH:
                        measured = {"prompt_tokens": last.prompt_tokens, "lists": len(attempts)}
                        return Result("works", "it continues the list", measured=measured)
                    if at and all(noise_in(each.probed, _ASKED) for each in attempts[-2:]):
                        break
            except ApiError as error:
                if error.status not in (400, 404, 405, 422, 500, 501):
                    raise
                if form == "chat" and not (attempts or tokens):
                    raise
        if not attempts:
            return Result("inconclusive", "the server refuses the prompts")
        measured = {"prompt_tokens": attempts[0].prompt_tokens, "lists": len(attempts)}
        return replace(self._failure(attempts), measured=measured)

    def _failure(self, attempts: list[_Attempt]) -> Result:
        if (most := max(each.joined for each in attempts)) >= ENOUGH:
            seen = f"{most} of {WANTED} words came back, but without their spaces"
            finding = Finding("miscomputed", "confirmed", f"{seen}.", symptom="no_spaces")
            return Result("broken", seen, finding)
        request = self._subject.request
        raw, chats = ([each for each in attempts if each.form == form] for form in LISTS)
        # A server may withhold thinking, so such a model's empty chat reply proves nothing.
        hidden = request.policy.settings.reasoning.thinks == "always" and not any(
            each.probed.text or ended_at_once(each.probed) for each in chats
        )
        probes = [each.probed for each in (raw if hidden and chats else chats)]
        if probes and all(noise_in(p, _ASKED) or (ended_at_once(p) and not hidden) for p in probes):
            return as_dead(probes[0], _ASKED)

        # A server that makes chat of raw text can pass in that form, but not fail. A chat reply
        # with no answer may still have been thinking.
        raw = [] if request.backend.templates_raw_prompts else raw
        chats = [each for each in chats if each.probed.reply.content.strip()]
        seen = f"as raw text, {_in_words(raw)}; in chat, {_in_words(chats)}"
        evidence = f"It cannot continue a list of words from its own prompt: {seen}."
        if len(raw) > 1 and len(chats) > 1:
            return Result("broken", seen, Finding("miscomputed", "confirmed", evidence))
        suspicion = Finding("miscomputed", "suspected", evidence)
        return Result("inconclusive", seen, suspicion if max(len(raw), len(chats)) > 1 else None)

    async def _attempt(self, form: Form, tokens: int) -> _Attempt:
        words = random.sample(WORDS, GIVEN + WANTED)
        spare = min(tokens, self.room or tokens) - self._overhead.get(form, 0)
        text = f"The list: {' '.join(words)}.\n\n{filler(spare / self._tokens_a_piece)}"
        start = " ".join(words[:GIVEN])
        fields = {"prompt": f"{text}The list: {start}"}
        if form == "chat":
            fields = chat(f"{text}{_REQUEST} {start}")
        probed = await self._subject.ask(fields | _GREEDY | {"max_tokens": _TOKENS[form]})
        counted = probed.prompt_tokens
        if not tokens:
            self._overhead[form] = counted or 100
            if form == "raw":  # With no count from the server, stay well within the limit.
                pieces = len(_PIECES.findall(fields["prompt"]))
                self._tokens_a_piece = max(counted / pieces, 1) if counted else 1.3
        said, wanted = probed.text.lower(), words[GIVEN:]
        apart = _in_order(wanted, _BETWEEN_WORDS.split(said))
        joined = _in_order(wanted, re.findall("|".join(wanted), said))
        return _Attempt(form, probed, counted or tokens or 100, apart, joined)


def filler(pieces: float) -> str:
    sentences: list[str] = []
    while True:
        sentence = " ".join(map(random.choice, _FILLER))
        if (pieces := pieces - len(_PIECES.findall(sentence))) < 2:
            return " ".join(sentences) + "\n\n" * bool(sentences)
        sentences.append(sentence)


def _in_words(attempts: list[_Attempt]) -> str:
    if not (counts := [each.words for each in attempts]):
        return "it could not be judged"
    most = f"{'at most ' * (len(set(counts)) > 1)}{max(counts)} of {WANTED}"
    lists = f"each of {len(counts)} lists" if len(counts) > 1 else "1 list"
    return f"{most} words came back, from {lists}"


def _in_order(wanted: list[str], said: list[str]) -> int:
    """The length of the longest run of wanted words that were said in their order, gaps allowed."""
    longest = [0] * len(wanted)
    for at in (wanted.index(word) for word in said if word in wanted):
        longest[at] = max(longest[:at], default=0) + 1
    return max(longest)
