"""Finds the fewest repairs with which a conversation renders.

Some templates take time that grows with the square of the messages. So the search is first made on
a sample of a long conversation, and the whole is rendered once with what that found.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeAlias

from sampleguard import cpu
from sampleguard.codec import Json
from sampleguard.sampling.conversation.order import Repair
from sampleguard.sampling.conversation.repairs import Messages

Render: TypeAlias = Callable[[Json], str | None]
_LONG = 32


def applied(steps: Iterable[Repair], body: Json) -> Json:
    for step in steps:
        body = step(body)
    return body


def repaired(body: Json, steps: Sequence[Repair], render: Render) -> tuple[Json, str] | None:
    """The body and its prompt, for a body that does not render as it is."""
    if len(body["messages"]) > _LONG:
        sample = body | {"messages": _sample(body["messages"], steps)}
        found = None if render(sample) else _search(sample, steps, render)
        if found and (prompt := render(whole := applied(found[0], body))):
            return whole, prompt
    found = _search(body, steps, render)
    return found[1:] if found else None


def _search(
    body: Json, steps: Sequence[Repair], render: Render
) -> tuple[list[Repair], Json, str] | None:
    """Adds repairs until it renders, then takes out each that was not needed."""
    used, best, prompt = [], body, None
    for step in steps:
        if (changed := step(best)) != best:
            used.append(step)
            if prompt := render(best := changed):
                break
    if not prompt:
        return None
    for step in reversed(used[:-1]):
        fewer = [each for each in used if each is not step]
        if shorter := render(tried := applied(fewer, body)):
            used, best, prompt = fewer, tried, shorter
    return used, best, prompt


def _sample(messages: Messages, steps: Sequence[Repair]) -> Messages:
    """The last exchange, and the first of each kind. An exchange starts with an answer."""
    starts = [0, *(at for at, each in enumerate(messages) if at and each["role"] == "assistant")]
    kinds: dict[object, Messages] = {}
    for start, end in pairwise(starts):
        cpu.check()
        exchange = {"messages": messages[start:end]}
        roles = [each["role"] for each in exchange["messages"]]
        kind = (*roles, *(step(exchange) == exchange for step in steps))
        kinds.setdefault(kind, exchange["messages"])
    return [*(each for exchange in kinds.values() for each in exchange), *messages[starts[-1] :]]
