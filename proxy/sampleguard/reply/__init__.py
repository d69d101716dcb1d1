"""Stages over the text of one choice. Each gives the same result however the text was cut."""

from typing import Protocol

from sampleguard.events import Delta


class Stage(Protocol):
    def feed(self, delta: Delta, *, last: bool) -> Delta:
        """Return what can go out now. With `last`, nothing may be held back any longer."""
