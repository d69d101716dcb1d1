"""Finds a model's tool calls in one stream of text, and only where it makes one.

Markup is a quotation inside a word, quotation marks, a block quote or code, and if it stands word
for word in a tool's result. It is in doubt in the middle of a line, with no tag, or from a model
whose format is unknown: there it is a call only if no prose follows it.

The finder holds back what may be an opener, the whitespace before it, and a call until that is
whole or turns out to be none. Held text is read again only when it has grown by an eighth, so the
work for a token does not grow with the length of a call.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from sampleguard.codec import Json, encode, is_json
from sampleguard.reply.calls.cursor import Cursor, Ending, Found, NoCall, Unfinished
from sampleguard.reply.calls.formats import CALL_FORMATS, FORCED, UNKNOWN_FORMAT, Openers, is_tag
from sampleguard.reply.code import Code
from sampleguard.reply.control import END_TOKENS
from sampleguard.reply.formats import FORMATS
from sampleguard.reply.scanner import State, find_marker

_LAYOUT = re.compile(r"\\+[nrt]?|\s")


class Written(NamedTuple):
    """Calls as names and arguments, and the text that they were read from."""

    calls: list[tuple[str, str]]
    markup: str


# A call with no name tells the `Calls` stage that the reply was cut inside a call.
_CUT = Written([("", "")], "")


@dataclass(frozen=True)
class Calling:
    """How one model may call the tools of one request."""

    tools: Mapping[str, Json]
    format: str | None
    thinking: tuple[str, str] = FORMATS["think"].bounds
    forced: bool = False
    results: list[Any] = field(default_factory=list)
    """The content of each tool's result in the conversation."""

    def quotes(self, markup: str) -> bool:
        return bool(self.results) and _LAYOUT.sub("", markup) in self._results

    @cached_property
    def _results(self) -> str:
        """A result is often JSON, with its own escapes, so those and spaces are left out."""
        return _LAYOUT.sub("", encode(self.results).decode().replace("\\u003c", "<"))


@lru_cache(maxsize=64)
def _table(
    name: str | None, tools: tuple[str, ...], thinking: tuple[str, str], forced: bool
) -> tuple[Openers, State]:
    openers = {**(FORCED if forced else {}), **CALL_FORMATS.get(name or "", UNKNOWN_FORMAT)}
    readers = {o.replace("{tool}", tool): read for o, read in openers.items() for tool in tools}
    return readers, State("content", dict.fromkeys([*readers, *filter(None, thinking)], ""))


class Finder:
    def __init__(self, calling: Calling, missed: Callable[[], None]) -> None:
        """`missed` hears of text that may have been meant as a call, and is not used as one."""
        self.thinking = False
        """Whether the text is in a block of thinking, whose end also ends any code in it."""
        self._calling = calling
        self._missed = missed
        self._known = calling.format in CALL_FORMATS
        self._readers, self._state = _table(
            calling.format, tuple(calling.tools), calling.thinking, calling.forced
        )
        self._code = Code()
        self._begins_answer = True
        self._gap_is_set = False
        self._gap: list[str] = []
        self._held: list[str] = []
        self._wanted = 0
        """How much more text to wait for, before the held text is read again."""

    def feed(self, text: str, ending: Ending, *, by_limit: bool = False) -> Iterator[str | Written]:
        self._held.append(text)
        self._wanted -= len(text)
        if ending == "open" and self._wanted > 0:
            return
        text, at, calling = "".join(self._held), 0, self._calling
        json_at = self._start_of_json(text) if text and ending == "stop" else len(text)
        while at < len(text):
            start, opener = find_marker(self._state, text, at, last=ending == "stop")
            if start > json_at:  # Markup inside JSON is data, and can be costly to look at.
                start, opener = len(text), ""
            if opener or ending != "stop" or self.thinking:
                self._code.feed(text[at:start])
            yield from self._release(text[at:start])
            at = start + len(opener)
            if not opener:
                cut_tag = by_limit and text[start:][:1] in "<[" and len(text) - start > 1
                if ending == "cut" and (not cut_tag or self._is_quoted("<")):
                    yield from self._text(text[start:])
                break
            if opener not in self._readers:
                yield from self._delimiter(opener)
                continue
            if opener[0] == "`" and not self._begins_answer:  # It may end a longer fence.
                yield from self._text(opener)
                continue
            if self._is_quoted(opener):
                self._code.has_quoted |= not self._code.inside
                yield from self._text(opener)
                continue
            cursor = Cursor(text, at, ending, calling.tools, self._begins_answer, start)
            cursor.forced, calls = calling.forced, Found()
            try:
                self._read(cursor, opener, calls)
                yield self._written(calls, text[start : cursor.at])
            except NoCall:
                if cursor.attempted:
                    self._missed()
                yield from self._text(text[start : cursor.at])
            except Unfinished:
                if ending == "open":
                    at = start
                    break
                if by_limit and cursor.certain:
                    yield from [self._written(calls, ""), _CUT] if calls else [_CUT]
                else:
                    yield from self._text(text[start:])
                break
            at = cursor.at
        self._held = [text[at:]] if ending == "open" else []
        self._wanted = (len(text) - at) // 8 - 8

    def _start_of_json(self, text: str) -> int:
        """Where an answer that is all JSON begins. For any other text, its end."""
        closer = self._calling.thinking[1]
        answer = ((closer and text.partition(closer)[2]) or text).lstrip()
        return len(text) - len(answer) * (self._begins_answer and is_json(answer))

    def _is_quoted(self, opener: str) -> bool:
        # What is left of a header runs into the text before it.
        in_word = opener[0].isalnum() and not opener.startswith("assistant") and self._code.in_word
        return in_word or self._code.inside or self._code.quoted or self._code.in_block_quote

    def _read(self, text: Cursor, opener: str, calls: Found) -> None:
        """Read a call, and if it is in doubt, all that follow it. Raises as a reader does."""
        on_own_line = (self._code.begins_line or self._begins_answer) and not self._code.in_doubt
        in_doubt = not (self._known and is_tag(opener) and on_own_line) or self._code.has_quoted
        while True:
            start, found = text.start, self._readers[opener](text)
            if self._calling.quotes(text.text[start : text.at].strip()):
                text.attempted = False
                raise NoCall
            text.attempted = not self.thinking
            if not (self._known or is_tag(opener) or text.forced):
                raise NoCall
            calls += found
            if not in_doubt:
                return
            end = text.at
            while text.take(*END_TOKENS):
                pass
            if text.at_end and text.ending == "open":
                raise Unfinished
            if text.at_end or text.sees(*filter(None, self._calling.thinking[1:])):
                if text.ending == "cut" and self._code.in_doubt:
                    raise NoCall
                text.at = end
                return
            opener = text.expect(*sorted(self._readers, key=len, reverse=True))
            text.start = text.at - len(opener)

    def _written(self, calls: Found, markup: str) -> Written:
        self._gap_is_set, self._begins_answer = bool(self._gap), True
        as_json = [(name, _as_json(given)) for name, given in calls]
        return Written(as_json, "".join(self._gap) + markup)

    def rest(self) -> str:
        """The whitespace at the end of the text."""
        gap, self._gap = self._gap, []
        return "".join(gap)

    def _delimiter(self, marker: str) -> Iterator[str]:
        counts = self.thinking or not (self._code.inside or self._code.quoted)
        yield from self._text(marker)
        if counts:
            self.thinking = marker == self._calling.thinking[0]
            if not self.thinking:
                self._code, self._begins_answer = Code(), True

    def _text(self, text: str) -> Iterator[str]:
        self._code.feed(text)
        return self._release(text)

    def _release(self, text: str) -> Iterator[str]:
        if self._gap_is_set:  # The whitespace before the call stands for both sides.
            text = text.lstrip()
        if solid := text.rstrip():
            yield self.rest() + solid
            self._begins_answer = self._gap_is_set = False
        if len(solid) < len(text):
            self._gap.append(text[len(solid) :])


def _as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else encode(arguments).decode()
