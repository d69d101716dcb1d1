"""Whether the fields that shape a reply, and not its sampling, take effect."""

from functools import partial

from sampleguard.checks.subject import HOT, STEADY, Probed, Result, Subject


async def stop(subject: Subject) -> Result:
    text = (await subject.once(STEADY)).reply.content
    marker = text[len(text) // 2 :].strip()[:4]
    if len(text) < 8 or text != (await subject.once(STEADY, run=1)).reply.content:
        return Result("inconclusive", "no answer repeats, so there is no control")
    for stream in (False, True):
        reply = await subject.ask(STEADY | {"stop": [marker], "stream": stream})
        if marker in reply.reply.content:
            return Result("broken", f"the stop string is in the {'stream' if stream else 'reply'}")
    return Result("works", "the reply ends before it")


async def choices(subject: Subject) -> Result:
    count = (await subject.ask(HOT | {"n": 2, "max_tokens": 2})).choices
    return Result("works" if count == 2 else "broken", f"asked for 2, got {count}")


async def max_tokens(subject: Subject) -> Result:
    long, short = await subject.once(STEADY), await subject.once(STEADY | {"max_tokens": 3})
    if short.tokens > 4 or (not short.tokens and len(short.text) > 60):
        return Result("broken", f"3 gave {short.tokens or 'many more'} tokens")
    if len(short.text) >= len(long.text):
        return Result("inconclusive", "the reply is too short to cut")
    return Result("works", "3 cuts the reply")


async def finish_reason(subject: Subject) -> Result:
    if not subject.works("max_tokens"):
        return Result("inconclusive", "no reply was cut")
    cut = (await subject.once(STEADY | {"max_tokens": 3})).reply.finish == "length"
    return Result("works" if cut else "broken", f"a cut reply {'says' if cut else 'hides'} it")


async def streaming(subject: Subject) -> Result:
    # Most callers send no thinking switch, and some servers then return the answer as reasoning.
    ask = partial(subject.ask, switch=subject.thinks_unasked)
    whole, streamed = await ask(STEADY), await ask(STEADY | {"stream": True})
    if not whole.text:
        return Result("inconclusive", "the model wrote no text")
    if _parts(whole) == _parts(streamed):
        return Result("works", "the same streamed or not")
    if whole.text.strip() == streamed.text.strip():
        return Result("broken", "the answer streams as reasoning")
    if whole.text != (await ask(STEADY)).text:
        return Result("inconclusive", "no request repeats, so there is no control")
    return Result("broken", "the streamed text differs")


def _parts(probed: Probed) -> tuple[str, str]:
    return probed.reply.reasoning.strip(), probed.reply.content.strip()
