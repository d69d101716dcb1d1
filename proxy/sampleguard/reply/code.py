"""Tracks whether streamed Markdown is inside code or a string, where markup is only quoted."""

import re

_PIECES = re.compile(r'`+|~+|[\n"\\]|[^`~\n"\\]+')
_MAY_MATTER = re.compile(r'[`~\n"\\]').search
_LONGEST_RUN = 64


class Code:
    def __init__(self) -> None:
        self._opener = ""
        """The backticks or tildes that began the code. Empty outside it."""
        self._in_block = False
        """Whether the line with the opener has ended."""
        self._run = ""
        """The backticks or tildes at the end of the text so far, which may yet grow."""
        self._run_begins_line = False
        self._indent: int | None = 0
        """The width of this line, while it holds only whitespace."""
        self._may_indent = False
        """Whether the line before was blank or indented code, so that an indent makes code."""
        self._indented = False
        self._in_string = False
        self._previous = ""

    @property
    def inside(self) -> bool:
        """Whether other text that comes now is inside backticks or a fence."""
        self._end_run("<")
        return bool(self._opener)

    @property
    def quoted(self) -> bool:
        """Whether it follows an opening quotation mark on its line, or is in an indented block."""
        return self._in_string or self._previous == "'" or self._indented

    @property
    def begins_line(self) -> bool:
        return self._indent is not None

    def feed(self, text: str) -> None:
        if not (self._run or self._indent is not None or _MAY_MATTER(text)):
            self._previous = text[-1:] or self._previous
            return
        for piece in _PIECES.findall(text):
            if piece[0] != self._run[:1]:
                self._end_run(piece[0])
            if piece[0] in "`~":
                if not self._run:
                    self._run_begins_line = self._indent is not None
                self._run = (self._run + piece)[:_LONGEST_RUN]
            elif piece == '"' and self._previous != "\\" and not self._opener:
                # After a letter or digit, as in `5"`, the mark opens nothing.
                self._in_string = not (self._in_string or self._previous.isalnum())
            if piece == "\n":
                self._end_line()
            elif self._indent is not None:
                solid = piece.lstrip(" \t")
                self._indent += len(piece[: len(piece) - len(solid)].replace("\t", "    "))
                self._indented = self._may_indent and self._indent >= 4
                self._indent = None if solid else self._indent
            self._previous = "" if piece == self._previous == "\\" else piece[-1]

    def _end_line(self) -> None:
        if len(self._opener) < 3:
            self._opener = ""  # A stray backtick must not hide the rest of the reply.
        self._in_block = bool(self._opener)
        self._may_indent = self._indented or self._indent is not None
        self._indent, self._indented, self._in_string = 0, False, False

    def _end_run(self, following: str) -> None:
        run, self._run = self._run, ""
        if not self._opener:
            self._opener, self._in_block = "" if run in ("~", "~~") else run, False
        elif run == self._opener or (len(self._opener) >= 3 and run.startswith(self._opener)):
            # In a block, a fence within a line or with a language is part of the code.
            ends = following in "\r\n<" or (self._run_begins_line and not following.isalnum())
            if ends or not self._in_block:
                self._opener = ""
