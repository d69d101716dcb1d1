"""The last requests that ended, for the status. No body, plan or error is kept alive here."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import asdict

from sampleguard.codec import Json
from sampleguard.events import Change
from sampleguard.sampling.reasons import REASONS
from sampleguard.status.outcome import Outcome

KEPT = 100
# The log leaves out a fact that does not apply. The status has every key for every request.
_ABSENT: Json = dict.fromkeys(
    ("error", "param", "policy", "seed", "finish", "first_token_ms", "replay")
) | {"ignored": (), "retries": (), "faults": (), "behind": ()}


class _Ended(Struct, frozen=True, gc=False):
    began: float
    line: Json
    """The request's line in the log."""
    values: Mapping[str, float]
    changes: Sequence[Change]
    reply: int | None
    asked: Mapping[str, str]
    repeatable: str | None


class Recent:
    def __init__(self) -> None:
        self._ended: deque[_Ended] = deque(maxlen=KEPT)

    def add(self, outcome: Outcome, line: Json) -> None:
        reply = outcome.reply.value() if outcome.status == 200 and not outcome.error else None
        began = time.time() - line["ms"] / 1000
        told = outcome.values, outcome.changes, reply, outcome.asked, outcome.repeatable
        self._ended.appendleft(_Ended(began, line, *told))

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
                "explained": [_explained(change, each.asked) for change in each.changes],
                "repeatable": each.repeatable,
                "tokens_per_second": _speed(each.line),
                "identical_to": [
                    other
                    for other in alike.get((each.line["model"], each.reply), ())
                    if other != each.line["id"]
                ],
            }
            for each in self._ended
        ]


def _explained(change: Change, asked: Mapping[str, str]) -> Json:
    return {
        "field": change.field,
        "caller": asked.get(change.field),
        "sent": change.value,
        "reason": change.reason,
        "why": REASONS.get(change.reason, "the request would be refused"),
    }


def _speed(line: Json) -> float | None:
    """From the first token, or from the end of the wait if the reply came whole."""
    streamed = "first_token_ms" in line
    tokens, ms = line["tokens"] - streamed, line["ms"] - line.get("first_token_ms", line["wait_ms"])
    generated = tokens > 0 and ms > 0 and line.get("replay") != "hit"
    return round(tokens * 1000 / ms, 1) if generated else None
