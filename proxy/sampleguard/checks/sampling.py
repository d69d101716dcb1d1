"""Whether each sampling setting takes effect.

`broken` needs a value that must change the output, and a control that is stable.
"""

import asyncio
from collections.abc import Iterable

from sampleguard.checks.subject import (
    GREEDY,
    HOT,
    PROMPTS,
    STEADY,
    Probed,
    Result,
    Subject,
    chat,
    fresh_seeds,
)
from sampleguard.codec import Json
from sampleguard.watch.findings import OF_SAMPLING, Finding
from sampleguard.watch.fingerprint import HEAD

_LONGER: Json = HOT | {"max_tokens": 24}
_COLD: Json = HOT | {"temperature": 0.001}


async def randomness(subject: Subject) -> Result:
    seeded = subject.seeded
    replies = await (_two_seeds(subject) if seeded else _each_seed(subject, _LONGER, [None] * 5))
    texts, count = [reply.text for reply in replies], _distinct(replies)
    result = Result("works", f"{count} distinct of {len(replies)}", replies=texts)
    if count > 1:
        return result
    further = fresh_seeds(2) if seeded else [None] * 2
    if _distinct(await _each_seed(subject, _LONGER | chat(PROMPTS[1]), further)) > 1:
        return Result("works", f"{result.evidence}, but another prompt varies", replies=texts)

    how = "under four seeds" if seeded else "with no seed"
    evidence = f"Probes at temperature 2, {how}, gave one reply to each of two prompts."
    ignored = frozenset({"seed"} if seeded else ())
    if texts[0] == (await subject.once(GREEDY, needs_text=False)).text:
        evidence += " It is the greedy reply, so the model is not sampling at all."
        ignored = OF_SAMPLING
    result.verdict, result.finding = (
        "broken",
        Finding("frozen", "confirmed", evidence, seeded, ignored),
    )
    return result


async def temperature(subject: Subject) -> Result:
    hot, cold = await _by_seed(subject, HOT), await _by_seed(subject, _COLD)
    if _distinct(hot + cold) == 1:
        return Result("broken", "2 and 0.001 give one text")
    if _heads(cold) == 3:
        return Result("broken", "0.001 varies as 2 does")
    if [reply.text for reply in hot] == [reply.text for reply in cold]:
        return Result("broken", "2 and 0.001 give the same texts")
    return Result("works", "2 wanders, 0.001 does not")


async def seed(subject: Subject) -> Result:
    *same, other = await _two_seeds(subject)
    if _distinct([*same, other]) == 1:
        if not subject.works("temperature"):
            return Result("inconclusive", "the engine does not sample")
        if _distinct(await _by_seed(subject, HOT)) == 1:
            return Result("broken", "3 seeds give one text")
    if _distinct(same) == 1:
        return Result("works", "a seed repeats, and another differs")
    # In the flat tail of a hot distribution, the noise of a batch or a prompt cache is enough to
    # move a draw to the next token. So these have a lower top_k, and only their starts count.
    narrower = _LONGER | {"top_k": 40}
    pairs = [await _each_seed(subject, narrower, [each] * 2) for each in fresh_seeds(2)]
    repeating = [_heads(pair) == 1 for pair in pairs]
    if all(repeating):
        return Result("works", "each of 2 seeds repeats")
    if any(repeating):
        return Result("inconclusive", "one seed repeats and one does not")
    evidence = "Three seeds were each sent more than once, and none gave the same reply again."
    finding = Finding("seed_ignored", "confirmed", evidence, ignored_fields=frozenset({"seed"}))
    return Result("broken", "none of 3 seeds repeats", finding)


async def greedy(subject: Subject) -> Result:
    replies = await _by_seed(subject, {"temperature": 0, "max_tokens": 8})
    if _heads(replies) == 1:
        return Result("works", "one text under 3 seeds")
    return Result("broken" if _heads(replies) == 3 else "inconclusive", "temperature 0 varies")


async def narrows(field: str, extreme: float, subject: Subject) -> Result:
    """A filter at its extreme leaves one candidate, so seeds stop mattering."""
    hot = await _by_seed(subject, HOT)
    if _distinct(hot) == 1:
        if not subject.works("temperature"):
            return Result("inconclusive", "the engine does not sample")
        return await changes(field, [extreme], subject, bases=[HOT | {"seed": subject.seeds[0]}])
    narrowed = await _by_seed(subject, HOT | {field: extreme})
    if _heads(narrowed) == 1:
        return Result("works", f"{extreme:g} leaves one text")
    if _heads(narrowed) == _heads(hot):
        return Result("broken", f"{extreme:g} leaves the variety")
    return Result("inconclusive", f"{extreme:g} leaves some variety")


async def top_k(subject: Subject) -> Result:
    result = await narrows("top_k", 1, subject)
    if result.verdict != "works" or not subject.bare or subject.bare.works("top_k"):
        return result
    # The proxy rewrites `top_k: 1` as greedy, so that result says nothing of other values.
    firsts = await _each_seed(subject, HOT | {"top_k": 2, "max_tokens": 1}, range(1, 13), False)
    if _distinct(firsts) > 2:
        return Result("broken", f"2 allows {_distinct(firsts)} first tokens")
    return subject.bare.results.get("top_k", result)


async def changes(
    field: str, extremes: list[object], subject: Subject, bases: list[Json] | None = None
) -> Result:
    """Where a request repeats, an extreme value must change its reply.

    A penalty may not change a confident model's top token, but it does change a sample at high
    temperature, so both are tried before the field is called broken.
    """
    tried = 0
    for base in bases or [STEADY, HOT | {"seed": subject.seeds[0], "max_tokens": 32}]:
        control = await subject.once(base)
        if control.text != (await subject.once(base, run=1)).text:
            continue
        for extreme in extremes:
            tried += 1
            if (await subject.ask(base | {field: extreme})).text != control.text:
                return Result("works", "an extreme value changes the text")
    if not tried:
        return Result("inconclusive", "no request repeats, so there is no control")
    return Result("broken", "extreme values change nothing")


async def drift(subject: Subject) -> Result:
    alone = [await subject.once(STEADY, run=run) for run in range(2)]
    if _heads(alone) > 1:
        return Result("inconclusive", "no request repeats, so there is no control")
    bodies = [STEADY, STEADY | chat(PROMPTS[1]), STEADY, STEADY]
    first, _, *rest = await asyncio.gather(*map(subject.ask, bodies))
    if (count := _distinct([*alone, first, *rest])) > 1:
        return Result("broken", f"{count} greedy texts, 4 at a time")
    return Result("works", "one greedy text, 4 at a time")


async def _two_seeds(subject: Subject) -> list[Probed]:
    """Three replies under one seed, then one under another.

    A greedy probe goes first, since a prompt cache that is cold can change a text.
    """
    await subject.once(GREEDY, needs_text=False)
    one, other, _ = subject.seeds
    *same, different, again = await _each_seed(subject, _LONGER, (one, one, other, one))
    return [*same, again, different]


async def _by_seed(subject: Subject, fields: Json) -> list[Probed]:
    return await _each_seed(subject, fields, subject.seeds)


async def _each_seed(
    subject: Subject, fields: Json, seeds: Iterable[int | None], needs_text: bool = True
) -> list[Probed]:
    bodies = (fields if each is None else fields | {"seed": each} for each in seeds)
    return [await subject.once(b, run=run, needs_text=needs_text) for run, b in enumerate(bodies)]


def _distinct(replies: Iterable[Probed]) -> int:
    return len({reply.text for reply in replies})


def _heads(replies: Iterable[Probed]) -> int:
    return len({reply.text[:HEAD] for reply in replies})
