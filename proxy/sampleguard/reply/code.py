"""Tracks whether streamed Markdown is inside code or a quotation, where markup is only quoted."""

import re

_PAIRS = dict(
    zip('"\u201c\u201e\u00ab\u300c\u300e', '"\u201d\u201c\u00bb\u300d\u300f', strict=True)
)
_MARKS = rf"\n\\{''.join([*_PAIRS, *_PAIRS.values()])}"
_PIECES = re.compile(rf"`+|~+|[{_MARKS}]|[^`~{_MARKS}]+")
_MAY_MATTER = re.compile(rf"[`~{_MARKS}]").search
_BEFORE_A_QUOTATION = frozenset(["", *" \t\n([{=:,*_"])
_SINGLE_MARKS = ("'", "\u2018")
_QUOTING_TAGS = ("<blockquote>", "<pre>", "<code>", "<q>", "<!--")
_BLOCK_QUOTE = re.compile(r"(?:(?:[-*+]|\d+[.)])[ \t]+)*>")
_KEPT = 16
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
        self._closing_mark = ""
        """The mark that would end the quotation that is open."""
        self._quotation_on_line = False
        self._line_start = self._line_end = ""
        """The first few characters of this line after its indent, and the last few."""
        self._line_before = ""
        """How the last line with text ended."""
        self._after_block_quote = False
        self.has_quoted = False
        """Whether markup was quoted in this paragraph. The rest of it may stand on later lines."""

    @property
    def inside(self) -> bool:
        """Whether other text that comes now is inside backticks or a fence."""
        self._end_run("<")
        return bool(self._opener)

    @property
    def quoted(self) -> bool:
        """Whether it follows an opening quotation mark on its line, or is in an indented block."""
        end = self._line_end
        single = end[-1:] in _SINGLE_MARKS and end[-2:-1] in _BEFORE_A_QUOTATION
        tagged = end.rstrip().endswith(_QUOTING_TAGS)
        return self._quotation_on_line or single or tagged or self._indented

    @property
    def in_block_quote(self) -> bool:
        return bool(_BLOCK_QUOTE.match(self._line_start))

    @property
    def in_doubt(self) -> bool:
        """Whether a quotation from an earlier line may go on."""
        opened = self._line_before.endswith(_SINGLE_MARKS + _QUOTING_TAGS)
        return bool(self._closing_mark) or opened or self._after_block_quote

    @property
    def after_space(self) -> bool:
        return not self._line_end[-1:].strip()

    @property
    def ends_sentence(self) -> bool:
        return bool(re.search(r"(?:\D\d*[.!?\u3002\uff01\uff1f]|\}|```)\Z", self._line_end))

    @property
    def in_word(self) -> bool:
        return self._line_end[-1:].isalnum() or self._line_end[-1:] == "_"

    @property
    def begins_line(self) -> bool:
        return self._indent is not None

    def feed(self, text: str) -> None:
        if not (self._run or self._indent is not None or _MAY_MATTER(text)):
            self._add_to_line(text)
            return
        for piece in _PIECES.findall(text):
            if piece[0] != self._run[:1]:
                self._end_run(piece[0])
            if piece[0] in "`~":
                if not self._run:
                    self._run_begins_line = self._indent is not None
                self._run = (self._run + piece)[:_LONGEST_RUN]
            elif len(piece) == 1 and not (self._opener or self._line_end.endswith("\\")):
                self._see_mark(piece)
            if piece == "\n":
                self._end_line()
            elif self._indent is not None:
                solid = piece.lstrip(" \t")
                self._indent += len(piece[: len(piece) - len(solid)].replace("\t", "    "))
                self._indented = self._may_indent and self._indent >= 4
                self._indent = None if solid else self._indent
            if piece != "\n":
                escaped = piece == "\\" and self._line_end.endswith("\\")
                self._add_to_line("/" if escaped else piece)

    def _add_to_line(self, text: str) -> None:
        self._line_end = (self._line_end + text)[-_KEPT:]
        if len(self._line_start) < _KEPT:
            self._line_start = (self._line_start + text).lstrip()[:_KEPT]

    def _see_mark(self, mark: str) -> None:
        before = self._line_end[-1:]
        if mark == self._closing_mark:
            self._closing_mark, self._quotation_on_line = "", False
        elif not self._closing_mark and mark in _PAIRS:
            # In `5"` and `f"{x}"`, a straight mark opens nothing.
            self._quotation_on_line = mark != '"' or before in _BEFORE_A_QUOTATION
            self._closing_mark = _PAIRS[mark] * self._quotation_on_line

    def _end_line(self) -> None:
        if len(self._opener) < 3:
            self._opener = ""  # A stray backtick must not hide the rest of the reply.
        self._in_block = bool(self._opener)
        self._may_indent = self._indented or self._indent is not None
        if self._indent is None:
            self._line_before = self._line_end.rstrip()
        else:
            self.has_quoted = False
        self._after_block_quote = self.in_block_quote
        self._indent, self._line_start, self._line_end = 0, "", ""
        self._indented = self._quotation_on_line = False

    def _end_run(self, following: str) -> None:
        run, self._run = self._run, ""
        if not self._opener:
            self._opener, self._in_block = "" if run in ("~", "~~") else run, False
        elif run == self._opener or (len(self._opener) >= 3 and run.startswith(self._opener)):
            # In a block, a fence within a line or with a language is part of the code.
            ends = following in "\r\n<" or (self._run_begins_line and not following.isalnum())
            if ends or not self._in_block:
                self._opener = ""
