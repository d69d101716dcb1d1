"""The last requests that ended, for the status. No body, plan or error is kept alive here."""

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct
from msgspec.structs import asdict

from sampleguard.codec import Json
from sampleguard.events import Change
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


class Recent:
    def __init__(self) -> None:
        self._ended: deque[_Ended] = deque(maxlen=KEPT)

    def add(self, outcome: Outcome, line: Json) -> None:
        reply = outcome.reply.value() if outcome.status == 200 and not outcome.error else None
        began = time.time() - line["ms"] / 1000
        self._ended.appendleft(_Ended(began, line, outcome.values, outcome.changes, reply))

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
