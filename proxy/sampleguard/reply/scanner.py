"""A state machine that finds markers in streamed text: delimiters and stop strings.

A table names the states. Each sends text to one channel, and maps markers to the next state. A
marker is removed unless it is `kept`. The output must not depend on where the chunks are cut, so
two things are held back: `_partial`, a suffix that may be the start of a marker, and `_gap`,
whitespace that is dropped if a marker follows. While `_after_marker` is set, whitespace is skipped,
except for the indent of an answer's first line.
With `last`, `_partial` is scanned as final text, and `_gap` is released if it is content.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeAlias

Channel: TypeAlias = Literal["content", "reasoning", "nowhere"]


@dataclass(frozen=True)
class State:
    channel: Channel
    """Where text goes in this state."""
    markers: Mapping[str, str] = field(default_factory=dict)
    """The state that each marker leads to. The earliest marker wins, then the longest."""
    otherwise: str | None = None
    """If set, a marker counts only as the very next thing; any other text leads to this state."""
    kept: frozenset[str] = frozenset()
    """Markers that belong to the text that they begin, as a tool call's opener does."""

    @cached_property
    def longest_first(self) -> tuple[str, ...]:
        return tuple(sorted(self.markers, key=len, reverse=True))

    @cached_property
    def initials(self) -> re.Pattern[str]:
        return re.compile(f"[{re.escape(''.join(sorted({m[0] for m in self.markers})))}]")

    @cached_property
    def may_matter(self) -> Callable[[str], object]:
        """Whether text may start a marker, or ends in whitespace. If not, it needs no scan."""
        start = f"{self.initials.pattern}|" if self.markers else ""
        return re.compile(rf"{start}\s\Z").search


Table: TypeAlias = Mapping[str, State]


class Scanner:
    """Scans one stream of text with a table of states."""

    def __init__(self, table: Table, state: str = "start", *, trim: bool = True) -> None:
        """With `trim`, the whitespace on both sides of a marker is removed."""
        self.state = state
        self._table = table
        self._trim = trim
        self._partial = ""
        self._gap: list[str] = []
        self._after_marker = False
        self._indent = ""

    def jump(self, state: str) -> None:
        """Go on as if a marker that leads to `state` had just been read."""
        self.state, self._after_marker, self._indent = state, self._trim, ""
        self._gap.clear()

    def feed(self, text: str, *, last: bool = False) -> tuple[str, str]:
        """Return the reasoning and the content that are now certain."""
        state = self._table[self.state]
        settled = not (self._partial or self._gap or self._after_marker or state.otherwise)
        if settled and not state.may_matter(text):
            if state.channel == "content":
                return "", text
            return (text, "") if state.channel == "reasoning" else ("", "")
        text, self._partial = self._partial + text, ""
        out = {"reasoning": "", "content": "", "nowhere": ""}
        at = 0
        while True:
            state = self._table[self.state]
            if self._after_marker or state.otherwise:
                at = self._skip_space(text, at)
            start, marker = find_marker(state, text, at, last=last)
            if state.otherwise and (start > at or (last and not marker)):
                self.state = state.otherwise
                continue
            if start > at:
                out[state.channel] += self._release(text[at:start], state)
            if not marker:
                self._partial = text[start:]
                break
            at = start if marker in state.kept else start + len(marker)
            self.jump(state.markers[marker])
        if last and state.channel == "content":
            out["content"] += "".join(self._gap)
            self._gap.clear()
        return out["reasoning"], out["content"]

    def _skip_space(self, text: str, at: int) -> int:
        found = _NOT_SPACE.search(text, at)
        end = found.start() if found else len(text)
        if self._after_marker:
            self._after_marker = not found
            self._indent = (self._indent + text[at:end]).rpartition("\n")[2]
            is_code = self._indent.startswith(("  ", "\t"))
            if found and is_code and self._table[self.state].channel == "content":
                self._gap.append(self._indent)
        elif end > at:
            self._gap.append(text[at:end])
        return end

    def _release(self, text: str, state: State) -> str:
        """Give out text, less the whitespace at its end if a marker may yet follow."""
        may_touch = self._trim and (state.markers or state.channel == "reasoning")
        solid = text.rstrip() if may_touch else text
        rest = text[len(solid) :]
        if solid and self._gap:
            solid = "".join(self._gap) + solid
            self._gap.clear()
        if rest:
            self._gap.append(rest)
        return solid


_NOT_SPACE = re.compile(r"\S")


def find_marker(state: State, text: str, at: int, *, last: bool) -> tuple[int, str]:
    """The first marker's position and text. With "" for text, the position to hold back from."""
    markers = state.longest_first
    if not markers:
        return len(text), ""
    for initial in state.initials.finditer(text, at, at + 1 if state.otherwise else len(text)):
        start = initial.start()
        if not last and len(text) - start < len(markers[0]):
            tail = text[start:]
            if any(marker != tail and marker.startswith(tail) for marker in markers):
                return start, ""
        if text.startswith(markers, start):
            return start, next(marker for marker in markers if text.startswith(marker, start))
    return len(text), ""
