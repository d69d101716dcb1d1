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
    ("error", "param", "policy", "variant", "seed", "finish", "first_token_ms", "replay")
) | {"ignored": (), "retries": (), "faults": (), "behind": ()}


class _Ended(Struct, frozen=True, gc=False):
    began: float
    line: Json
    """The request's line in the log."""
    changes: Sequence[Change]
    asked: Mapping[str, str]
    sources: Mapping[str, str | None]
    reply: int | None
    more: Json
    """What the status has, and the log has not."""


class Recent:
    def __init__(self) -> None:
        self._ended: deque[_Ended] = deque(maxlen=KEPT)

    def add(self, outcome: Outcome, line: Json, seconds: float) -> None:
        reply = outcome.reply.value() if outcome.status == 200 and not outcome.error else None
        writing, overall = outcome.speeds(seconds)
        more = {
            "values": outcome.values,
            "sent": outcome.sent and line.get("error") != "upstream_unreachable",
            "repeatable": outcome.repeatable,
            "tokens_per_second": writing and round(writing, 1),
            "overall_tokens_per_second": overall and round(overall, 1),
        }
        told = outcome.changes, outcome.asked, outcome.sources, reply, more
        self._ended.appendleft(_Ended(time.time() - seconds, line, *told))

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
                **each.more,
                "values": dict(each.more["values"]),
                "changes": [asdict(change) for change in each.changes],
                "explained": [_explained(change, each) for change in each.changes],
                "identical_to": [
                    other
                    for other in alike.get((each.line["model"], each.reply), ())
                    if other != each.line["id"]
                ],
            }
            for each in self._ended
        ]


def _explained(change: Change, request: _Ended) -> Json:
    source = request.sources.get(change.field)
    return {
        "field": change.field,
        "caller": request.asked.get(change.field),
        "sent": change.value,
        "reason": change.reason,
        "why": f"{change.reason}, from {source}"
        if source
        else REASONS.get(change.reason, "the request would be refused"),
    }
