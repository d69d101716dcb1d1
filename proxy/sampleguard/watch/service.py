"""How one load has served its latest callers: its speed, its faults and its failures."""

import time
from collections import deque
from statistics import median
from typing import NamedTuple

from sampleguard.sampling import Plan

_FAILURES_IN_A_ROW = 3
_FORGIVEN_AFTER = 600
_LEAST_SILENCE, _SLACK = 60, 3
_READS_FASTER = 10
"""A model reads a prompt at least this many times as fast as it writes."""


class Reply(NamedTuple):
    tokens: int
    speed: float | None
    """In tokens a second: of writing where that is known, or else of the whole request."""
    writing_speed: float | None
    first_text: float | None
    is_faulty: bool


class Service:
    def __init__(self) -> None:
        self.replies: deque[Reply] = deque(maxlen=30)
        self.failures, self.failed_with, self._failed_at = 0, "", 0.0
        """How many requests in a row the server has failed, and the last one's error."""

    def see(self, reply: Reply) -> None:
        self.replies.append(reply)
        self.failures = 0

    def see_failure(self, error: str) -> bool:
        """Returns whether it has only now begun to count as failing."""
        self.failures, self.failed_with, self._failed_at = self.failures + 1, error, time.time()
        return self.failures == _FAILURES_IN_A_ROW

    def is_failing(self, passed_at: float) -> bool:
        """Callers' failures outrank a test, unless it passed after them and they are long ago."""
        is_past = self._failed_at < min(passed_at, time.time() - _FORGIVEN_AFTER)
        return self.failures >= _FAILURES_IN_A_ROW and not is_past

    def may_be_one_bad_request(self, passed_at: float) -> bool:
        """An SDK tries a request three times. No more have failed, and a test has passed since."""
        return self.failures == _FAILURES_IN_A_ROW and passed_at > self._failed_at

    def typical(self, figure: str) -> float | None:
        values = [value for each in self.replies if (value := getattr(each, figure)) is not None]
        return median(values) if values else None

    def silence_expected(self, prompt_bytes: int, plan: Plan | None) -> float:
        """The most seconds before a first byte. An unstreamed reply is written whole before it."""
        longest = max([512, *(each.tokens for each in self.replies)])
        limit = plan.sampling.values.get("max_tokens", longest) if plan else longest
        written = 1 if plan and plan.asks_for_stream else min(limit, 4096)
        tokens, speed = prompt_bytes / 4 / _READS_FASTER + written, self.typical("speed")
        return max(_LEAST_SILENCE, _SLACK * tokens / speed if speed else 0)
