"""The CPU time that a thread's present job may use. Work that can take long calls `check`."""

import time
from contextvars import ContextVar
from dataclasses import dataclass


class OverAllowance(BaseException):
    """It is no fault of the request's, so it passes code that catches any Exception."""


@dataclass
class Allowance:
    seconds: float
    began: float = 0


allowance: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def check(coming: float = 0) -> None:
    """`coming` is the time that the next step is expected to take."""
    given = allowance.get()
    if given and time.thread_time() - given.began + coming > given.seconds:
        raise OverAllowance
