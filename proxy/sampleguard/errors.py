"""SetupError is reported to the operator, and ApiError to the caller."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


class SetupError(Exception):
    """A mistake in how sampleguard was started. It is shown as it is, without a traceback."""


@dataclass(eq=False)
class ApiError(Exception):
    """A failed request. It is sent to the caller in the error format of the caller's API."""

    status: int
    message: str
    param: str | None = None
    code: str | None = None
    """Our own name for the cause. Unlike the message, it is safe to log."""
    theirs: Mapping[str, Any] = field(default_factory=dict)
    """The server's own error object, whose keys the caller still gets."""
    headers: Sequence[tuple[str, str]] = ()

    def __str__(self) -> str:
        return self.message


def refusal(param: str | None, message: str, code: str = "invalid_value") -> ApiError:
    return ApiError(400, message, param, code)
