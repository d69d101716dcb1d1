"""The last requests that ended, for the status. No body, plan or error is kept alive here."""

import secrets
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import asdict
from xxhash import xxh3_64

from sampleguard.codec import Json
from sampleguard.events import Delta
from sampleguard.sampling.draft import Change

KEPT = 100
# Keyed afresh at each start, so that a collision cannot be prepared. No hash is ever shown.
_KEY = secrets.randbits(64)
# The log leaves out a fact that does not apply. The status has every key for every request.
_ABSENT: Json = dict.fromkeys(
    ("error", "param", "policy", "seed", "finish", "first_token_ms", "replay")
) | {"ignored": (), "retries": (), "faults": ()}


class ReplyHash:
    """A hash of the text that a caller got. It does not depend on how a stream was cut."""

    __slots__ = ("_parts",)

    def __init__(self) -> None:
        self._parts: dict[tuple[int, int], xxh3_64] = {}
        """By choice and part: -2 is the reasoning, -1 the content, and from 0 the calls."""

    def add(self, delta: Delta) -> None:
        if delta.reasoning:
            self._add((delta.index, -2), delta.reasoning)
        if delta.content:
            self._add((delta.index, -1), delta.content)
        for call in delta.calls:  # Their ids differ in replies that are otherwise the same.
            self._add((delta.index, call.index), call.name + call.arguments)

    def value(self) -> int | None:
        """None for a reply with no text."""
        digests = [(part, each.intdigest()) for part, each in self._parts.items()]
        return hash(frozenset(digests)) if digests else None

    def _add(self, part: tuple[int, int], text: str) -> None:
        if (running := self._parts.get(part)) is None:
            running = self._parts[part] = xxh3_64(seed=_KEY)
        running.update(text.encode("utf-8", "surrogatepass"))


class Ended(Struct, frozen=True, gc=False):
    began: float
    line: Json
    """The request's line in the log."""
    values: Mapping[str, float]
    changes: Sequence[Change]
    reply: int | None


class Recent:
    def __init__(self) -> None:
        self._ended: deque[Ended] = deque(maxlen=KEPT)
        self.add = self._ended.appendleft

    def as_json(self) -> list[Json]:
        """The request that ended last comes first."""
        alike: dict[tuple[str, int | None], list[str]] = defaultdict(list)
        for each in self._ended:
            if each.reply is not None:
                alike[each.line["model"], each.reply].append(each.line["id"])
        return [
            {
                **each.line,
                **{key: value for key, value in _ABSENT.items() if key not in each.line},
                "time": datetime.fromtimestamp(each.began, UTC).isoformat(timespec="seconds"),
                "values": dict(each.values),
                "changes": [asdict(change) for change in each.changes],
                "identical_to": [
                    other
                    for other in alike.get((each.line["model"], each.reply), ())
                    if other != each.line["id"]
                ],
            }
            for each in self._ended
        ]
