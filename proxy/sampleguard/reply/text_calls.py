"""Finds tool calls that a server left in the text.

`Finder` reads one stream of text. It holds back what may be an opener, the whitespace before it,
and a call until that is whole or turns out to be none. Held text is read again only when it has
grown by an eighth, so the work for a token does not grow with the length of a call.

`TextCalls` runs the finder before the reasoning is split off, so that a `</think>` inside an
argument ends nothing. A call inside the thinking is only a draft: it becomes a call if the reply
ends with no answer, and no later draft has replaced it. Otherwise it stays part of the reasoning.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from sampleguard.codec import Json, encode
from sampleguard.events import Call, Delta
from sampleguard.reply.call_formats import HARMONY_RESIDUE, OPENERS, Reader, bare_name
from sampleguard.reply.calls import FROM_TEXT
from sampleguard.reply.code import Code
from sampleguard.reply.cursor import Cursor, Ending, NoCall, Unfinished
from sampleguard.reply.formats import FORMATS
from sampleguard.reply.reasoning import Split
from sampleguard.reply.scanner import State, find_marker

_STARTS_OF_THINKING, _ENDS_OF_THINKING = zip(*(f.bounds for f in FORMATS.values()), strict=True)


class Written(NamedTuple):
    """Calls as names and arguments, and the text that they were read from."""

    calls: list[tuple[str, str]]
    markup: str


# A call with no name tells the `Calls` stage that the reply was cut inside a call.
_CUT = Written([("", "")], "")


@lru_cache(maxsize=32)
def _table(names: tuple[str, ...], harmony: bool) -> tuple[Mapping[str, Reader], State]:
    readers = {f"{name}{{": bare_name(name) for name in names} | dict(OPENERS)
    if harmony:
        readers |= HARMONY_RESIDUE
    markers = [*readers, *_STARTS_OF_THINKING, *_ENDS_OF_THINKING]
    return readers, State("content", dict.fromkeys(markers, ""))


class Finder:
    def __init__(
        self, tools: Mapping[str, Json], harmony: bool, missed: Callable[[], None]
    ) -> None:
        """`missed` hears of text that was meant as a call, and cannot be used as one."""
        self.thinking = False
        """Whether the text is in a block of thinking, whose end also ends any code in it."""
        self._tools = tools
        self._missed = missed
        self._at_first = _table(tuple(tools), harmony)
        self._later = _table((), harmony)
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
        text, at = "".join(self._held), 0
        while at < len(text):
            readers, state = self._at_first if self._begins_answer else self._later
            start, opener = find_marker(state, text, at, last=ending == "stop")
            yield from self._text(text[at:start])
            at = start + len(opener)
            if not opener:
                cut_tag = by_limit and text[start:][:1] in "<[" and len(text) - start > 1
                if ending == "cut" and (not cut_tag or self._code.inside):
                    yield from self._text(text[start:])
                break
            if opener not in readers:
                yield from self._delimiter(opener)
                continue
            cursor = Cursor(text, at, ending, self._tools, self._begins_answer)
            try:
                if self._code.inside or self._code.quoted:
                    raise NoCall
                calls = [(name, _as_json(given)) for name, given in readers[opener](cursor)]
                yield Written(calls, "".join(self._gap) + text[start : cursor.at])
                self._gap_is_set, self._begins_answer = bool(self._gap), True
            except NoCall:
                if cursor.attempted:
                    self._missed()
                yield from self._text(text[start : cursor.at])
            except Unfinished:
                if ending == "open":
                    at = start
                    break
                yield from [_CUT] if by_limit and cursor.certain else self._text(text[start:])
                break
            at = cursor.at
        self._held = [text[at:]] if ending == "open" else []
        self._wanted = (len(text) - at) // 8 - 8

    def rest(self) -> str:
        """The whitespace at the end of the text."""
        gap, self._gap = self._gap, []
        return "".join(gap)

    def _delimiter(self, marker: str) -> Iterator[str]:
        counts = self.thinking or not (self._code.inside or self._code.quoted)
        yield from self._text(marker)
        if counts:
            self.thinking = marker in _STARTS_OF_THINKING
            if not self.thinking:
                self._code, self._begins_answer = Code(), True

    def _text(self, text: str) -> Iterator[str]:
        self._code.feed(text)
        if self._gap_is_set:  # The whitespace before the call stands for both sides.
            text = text.lstrip()
        if solid := text.rstrip():
            yield self.rest() + solid
            self._begins_answer = self._gap_is_set = False
        if len(solid) < len(text):
            self._gap.append(text[len(solid) :])


def _as_json(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else encode(arguments).decode()


class TextCalls:
    def __init__(self, finder: Callable[[], Finder], split: Split) -> None:
        self._split = split
        self._in_reasoning, self._in_content = finder(), finder()
        self._in_content.thinking = split.thinking
        self._numbers = count(FROM_TEXT)
        self._has_calls = False
        self._drafts: list[tuple[str, str]] = []
        self._unshown = ""
        """The text of drafts, held back until more thinking or an answer follows."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        ending: Ending = "open"
        if last:
            ending = "stop" if delta.finish in ("stop", "tool_calls") else "cut"
        by_limit = delta.finish == "length"
        if delta.reasoning:
            self._in_content.thinking = False
        answers = bool(delta.content or delta.calls)
        thought = list(
            self._in_reasoning.feed(
                delta.reasoning, "stop" if answers else ending, by_limit=by_limit
            )
        )
        said = list(self._in_content.feed(delta.content, ending, by_limit=by_limit))
        self._has_calls |= bool(delta.calls)

        if not self._drafts and all(type(piece) is str for piece in (*thought, *said)):
            reasoning, content = "".join(map(str, thought)), "".join(map(str, said))
            if last and not self._has_calls:
                content += self._in_content.rest()
            if (reasoning, content) != (delta.reasoning, delta.content):
                delta = replace(delta, reasoning=reasoning, content=content)
            return self._split.feed(delta, last=last)

        parts = [self._take(piece, in_reasoning=True) for piece in thought]
        parts += [self._take(piece, in_reasoning=False) for piece in said]
        if delta.calls:
            parts.append(Delta(reasoning=self._drop_drafts(), calls=delta.calls))
        elif last and (ending == "stop" or self._unshown):  # Thinking that ran on was cut instead.
            parts.append(Delta(calls=self._calls(self._drafts)))
        calls = tuple(call for part in parts for call in part.calls)
        end = self._split.feed(replace(delta, reasoning="", content="", calls=calls), last=last)
        return replace(
            end,
            reasoning="".join(part.reasoning for part in (*parts, end)),
            content="".join(part.content for part in (*parts, end)),
        )

    def _take(self, piece: str | Written, *, in_reasoning: bool) -> Delta:
        if isinstance(piece, str):
            raw = Delta(reasoning=piece) if in_reasoning else Delta(content=piece)
            out = self._split.feed(raw, last=False)
            if out.content:
                return replace(out, reasoning=self._drop_drafts() + out.reasoning)
            if out.reasoning:
                out, self._unshown = replace(out, reasoning=self._unshown + out.reasoning), ""
            return out
        if in_reasoning or self._split.thinking:
            if not self._unshown:  # More thinking has followed the earlier drafts.
                self._drafts = []
            self._drafts += piece.calls
            self._unshown += piece.markup
            return Delta()
        return Delta(reasoning=self._drop_drafts(), calls=self._calls(piece.calls))

    def _drop_drafts(self) -> str:
        unshown, self._unshown, self._drafts = self._unshown, "", []
        return unshown

    def _calls(self, found: list[tuple[str, str]]) -> tuple[Call, ...]:
        self._has_calls = True
        return tuple(Call(next(self._numbers), "", name, arguments) for name, arguments in found)
