"""The doctor's checks. `broken` needs a value that must change the output, and a stable control."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

from sampleguard.codec import Json
from sampleguard.doctor.subject import Result, Subject
from sampleguard.watch.probes import (
    HOT,
    ProbeReply,
    chat,
    dead_output,
    distinct,
    each_seed,
    seed_pairs,
)

# A positive top_k, since servers disagree on how to say "off".
_HOT: Json = HOT | {"top_k": 100, "max_tokens": 8}
_COLD: Json = _HOT | {"temperature": 0.001}
# Equivalent to greedy if the server honours either value, and safe on every server.
_STEADY: Json = {"temperature": 0.001, "top_k": 1, "seed": 1, "max_tokens": 16}


async def sane_output(subject: Subject) -> Result:
    reply = await subject.ask(_STEADY)
    dead = await dead_output(subject.ask, _STEADY, reply)
    may_be_hidden = subject.thinks_unasked and not (reply.text or reply.ended_at_once)
    if dead and not (may_be_hidden and (await subject.ask(_HOT)).text == ""):
        return Result("broken", dead.evidence.rstrip(".").lower(), finding=dead)
    return Result("works", "it writes text") if reply.text else Result("inconclusive", "no text")


async def randomness(subject: Subject) -> Result:
    replies = [await subject.once(_HOT, run=run) for run in range(5)]
    count = distinct(replies)
    texts = [reply.text for reply in replies]
    return Result("works" if count > 1 else "broken", f"{count} distinct of 5", texts)


async def temperature(subject: Subject) -> Result:
    hot, cold = await _by_seed(subject, _HOT), await _by_seed(subject, _COLD)
    if distinct(hot + cold) == 1:
        return Result("broken", "2 and 0.001 give one text")
    if _heads(cold) == 3:
        return Result("broken", "0.001 varies as 2 does")
    if [reply.text for reply in hot] == [reply.text for reply in cold]:
        return Result("broken", "2 and 0.001 give the same texts")
    return Result("works", "2 wanders, 0.001 does not")


async def seed(subject: Subject) -> Result:
    if distinct(await _by_seed(subject, _HOT)) == 1:
        if subject.results["temperature"].verdict != "works":
            return Result("inconclusive", "the engine does not sample")
        return Result("broken", "3 seeds give one text")
    replies, differing = await seed_pairs(subject.ask, _HOT, *subject.seeds[:2])
    if differing == 2:
        return Result("broken", "neither of 2 seeds repeats")
    if differing or distinct(replies) == 1:
        return Result("inconclusive", "one seed repeats and one does not")
    return Result("works", "each of 2 seeds repeats")


async def greedy(subject: Subject) -> Result:
    replies = await _by_seed(subject, {"temperature": 0, "max_tokens": 8})
    if _heads(replies) == 1:
        return Result("works", "one text under 3 seeds")
    return Result("broken" if _heads(replies) == 3 else "inconclusive", "temperature 0 varies")


async def narrows(field: str, extreme: float, subject: Subject) -> Result:
    """A filter at its extreme leaves one candidate, so seeds stop mattering."""
    hot = await _by_seed(subject, _HOT)
    if distinct(hot) == 1:
        if subject.results["temperature"].verdict != "works":
            return Result("inconclusive", "the engine does not sample")
        return await changes(field, [extreme], subject, bases=[_HOT | {"seed": subject.seeds[0]}])
    narrowed = await _by_seed(subject, _HOT | {field: extreme})
    if _heads(narrowed) == 1:
        return Result("works", f"{extreme:g} leaves one text")
    if _heads(narrowed) == _heads(hot):
        return Result("broken", f"{extreme:g} leaves the variety")
    return Result("inconclusive", f"{extreme:g} leaves some variety")


async def top_k(subject: Subject) -> Result:
    result = await narrows("top_k", 1, subject)
    if not subject.guarded or result.verdict != "works" or subject.bare["top_k"].verdict == "works":
        return result
    # The proxy rewrites `top_k: 1` as greedy, so that result says nothing of other values.
    firsts = await each_seed(subject.ask, _HOT | {"top_k": 2, "max_tokens": 1}, range(1, 13))
    if distinct(firsts) > 2:
        return Result("broken", f"2 allows {distinct(firsts)} first tokens")
    return subject.bare["top_k"]


async def changes(
    field: str, extremes: list[object], subject: Subject, bases: list[Json] | None = None
) -> Result:
    """Where a request repeats, an extreme value must change its reply.

    A penalty may not change a confident model's top token, but it does change a sample at high
    temperature, so both are tried before the field is called broken.
    """
    tried = 0
    for base in bases or [_STEADY, _HOT | {"seed": subject.seeds[0], "max_tokens": 32}]:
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


async def stop(subject: Subject) -> Result:
    text = (await subject.once(_STEADY)).reply.content
    marker = text[len(text) // 2 :].strip()[:4]
    if len(text) < 8 or text != (await subject.once(_STEADY, run=1)).reply.content:
        return Result("inconclusive", "no answer repeats, so there is no control")
    for stream in (False, True):
        reply = await subject.ask(_STEADY | {"stop": [marker], "stream": stream})
        if marker in reply.reply.content:
            return Result("broken", f"the stop string is in the {'stream' if stream else 'reply'}")
    return Result("works", "the reply ends before it")


async def choices(subject: Subject) -> Result:
    count = (await subject.ask(_HOT | {"n": 2, "max_tokens": 2})).choices
    return Result("works" if count == 2 else "broken", f"asked for 2, got {count}")


async def max_tokens(subject: Subject) -> Result:
    long, short = await subject.once(_STEADY), await subject.once(_STEADY | {"max_tokens": 3})
    if short.tokens > 4 or (not short.tokens and len(short.text) > 60):
        return Result("broken", f"3 gave {short.tokens or 'many more'} tokens")
    if len(short.text) >= len(long.text):
        return Result("inconclusive", "the reply is too short to cut")
    return Result("works", "3 cuts the reply")


async def finish_reason(subject: Subject) -> Result:
    if subject.results["max_tokens"].verdict != "works":
        return Result("inconclusive", "no reply was cut")
    cut = (await subject.once(_STEADY | {"max_tokens": 3})).reply.finish == "length"
    return Result("works" if cut else "broken", f"a cut reply {'says' if cut else 'hides'} it")


async def streaming(subject: Subject) -> Result:
    # Most callers send no thinking switch, and some servers then return the answer as reasoning.
    ask = partial(subject.ask, switch=subject.thinks_unasked)
    whole, streamed = await ask(_STEADY), await ask(_STEADY | {"stream": True})
    if not whole.text:
        return Result("inconclusive", "the model wrote no text")
    if _parts(whole) == _parts(streamed):
        return Result("works", "the same streamed or not")
    if whole.text.strip() == streamed.text.strip():
        return Result("broken", "the answer streams as reasoning")
    if whole.text != (await ask(_STEADY)).text:
        return Result("inconclusive", "no request repeats, so there is no control")
    return Result("broken", "the streamed text differs")


async def drift(subject: Subject) -> Result:
    alone = [await subject.once(_STEADY, run=run) for run in range(2)]
    if _heads(alone) > 1:
        return Result("inconclusive", "no request repeats, so there is no control")
    bodies = [_STEADY, _STEADY | chat(1), _STEADY, _STEADY]
    first, _, *rest = await asyncio.gather(*map(subject.ask, bodies))
    if (count := distinct([*alone, first, *rest])) > 1:
        return Result("broken", f"{count} greedy texts, 4 at a time")
    return Result("works", "one greedy text, 4 at a time")


async def _by_seed(subject: Subject, fields: Json) -> list[ProbeReply]:
    return await each_seed(subject.once, fields, subject.seeds)


def _heads(replies: list[ProbeReply]) -> int:
    return len({reply.head for reply in replies})


def _parts(reply: ProbeReply) -> tuple[str, str]:
    return reply.reply.reasoning.strip(), reply.reply.content.strip()


# In the order in which they run. Greedy is late, in case it takes an unknown server down.
CHECKS: Mapping[str, Callable[[Subject], Awaitable[Result]]] = {
    "sane_output": sane_output,
    "randomness": randomness,
    "temperature": temperature,
    "seed": seed,
    "top_k": top_k,
    "top_p": partial(narrows, "top_p", 1e-6),
    "min_p": partial(narrows, "min_p", 0.9999),
    "presence_penalty": partial(changes, "presence_penalty", [-2, 2]),
    "frequency_penalty": partial(changes, "frequency_penalty", [-2, 2]),
    "repetition_penalty": partial(changes, "repetition_penalty", [2, 0.2]),
    "logit_bias": partial(changes, "logit_bias", [{"1000": 100}]),
    "stop": stop,
    "n": choices,
    "max_tokens": max_tokens,
    "finish_reason": finish_reason,
    "streaming": streaming,
    "drift": drift,
    "greedy": greedy,
}
ESSENTIAL = ("randomness", "seed", "greedy", "temperature", "top_k", "top_p", "stop", "max_tokens")
SAMPLED = ("randomness", "temperature", "seed", "top_k", "top_p", "min_p", "greedy")
