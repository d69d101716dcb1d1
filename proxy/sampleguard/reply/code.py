"""Tracks whether streamed Markdown is inside code, where markup is only being quoted."""

import re

_RUNS = re.compile(r"`+|~+|\n|[^`~\n]+")
_MAY_MATTER = re.compile(r"[`~\n]").search


class Code:
    def __init__(self) -> None:
        self._opener = ""
        """The backticks or tildes that began the code. Empty outside it."""
        self._run = ""
        """The backticks or tildes at the end of the text so far, which may yet grow."""

    @property
    def inside(self) -> bool:
        """Whether other text that comes now is inside a code span or block."""
        self._end_run()
        return bool(self._opener)

    def feed(self, text: str) -> None:
        if not (self._run or _MAY_MATTER(text)):
            return
        for piece in _RUNS.findall(text):
            if piece[0] != self._run[:1]:
                self._end_run()
            if piece[0] in "`~":
                self._run += piece
            elif piece == "\n" and len(self._opener) < 3:
                self._opener = ""  # A stray backtick must not hide the rest of the reply.

    def _end_run(self) -> None:
        run, self._run = self._run, ""
        if not self._opener:
            self._opener = "" if run in ("~", "~~") else run
        elif run == self._opener or (len(self._opener) >= 3 and run.startswith(self._opener)):
            self._opener = ""
