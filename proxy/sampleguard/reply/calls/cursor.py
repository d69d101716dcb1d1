"""A position in a reply's text, for reading a tool call that may not have arrived in full.

A reader starts just after its opener and returns the calls. It raises `Unfinished` if only more
text can tell, and `NoCall` as soon as the text cannot be a call of a tool that was offered.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NoReturn, TypeAlias

from sampleguard.codec import Json
from sampleguard.reply.calls import json_text

Ending: TypeAlias = Literal["open", "stop", "cut"]
"""Whether more text may come, the model ended by itself, or the reply was cut short."""

_SPACE = re.compile(r"\s*")
_JSON_TOKENS = re.compile(rf"{json_text.STRING}|[^\s\w:,.+-]", re.DOTALL)


class Unfinished(Exception):
    """Only more text can tell whether this is a call."""


class NoCall(Exception):
    pass


@dataclass
class Cursor:
    text: str
    at: int
    ending: Ending
    tools: Mapping[str, Json]
    begins_answer: bool
    """Nothing but other calls has come before this, in the answer."""
    start: int = 0
    """Where the opener begins."""
    forced: bool = False
    """The request required a call."""
    certain: bool = False
    """What was read so far is a call's markup, so it is left out if the reply is cut here."""
    attempted: bool = False
    """The model meant this as a call, so it is a fault if it stays text."""

    @property
    def at_end(self) -> bool:
        return self._next() == len(self.text)

    def take(self, *options: str) -> str | None:
        """Consume whitespace and the first option that comes next. None if none does."""
        text, at = self.text, self._next()
        for option in options:
            if text.startswith(option, at):
                self.at = at + len(option)
                return option
        left = len(text) - at
        if any(left < len(option) and option.startswith(text[at:]) for option in options):
            if self.ending == "open":
                raise Unfinished
            if self.ending == "cut":
                self.at = len(text)
        return None

    def sees(self, *options: str) -> bool:
        at = self.at
        if found := self.take(*options):
            self.at = at
        return found is not None

    def expect(self, *options: str) -> str:
        if found := self.take(*options):
            return found
        raise Unfinished if self.ending == "cut" and self.at_end else NoCall

    def tool(self, then: str) -> str:
        """Consume the name of a tool that was offered, and the text that must follow it."""
        options = sorted((name + then for name in self.tools), key=len, reverse=True)
        for option in options:  # One name may begin another, so the longer must be ruled out.
            if self.take(option):
                return option.removesuffix(then)
        return self.expect()

    def until(self, end: re.Pattern[str], or_at_stop: re.Pattern[str] | None = None) -> str:
        """Consume the next match, and return the text before it."""
        found = end.search(self.text, self.at)
        if not found and or_at_stop and self.ending == "stop":
            found = or_at_stop.search(self.text, self.at)
        if not found:
            self.run_out()
        before, self.at = self.text[self.at : found.start()], found.end()
        return before

    def json(self) -> Any:
        """Consume a JSON object or list. What a tag or the reply's end leaves open is closed."""
        start, depth = self._next(), 0
        self.expect("{", "[")
        for token in _JSON_TOKENS.finditer(self.text, start):
            if token[0] == '"':
                self.run_out()
            if len(token[0]) == 1 and token[0] not in "{}[]":
                self.at = token.start()
                if not self.sees("</tool_call>", "<|call|>", "</tools>"):
                    self.expect()
                break
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if not depth:
                self.at = token.end()
                break
        else:
            if self.ending != "stop":
                raise Unfinished
            self.at = len(self.text)
        try:
            return json_text.loads(self.text[start : self.at])
        except ValueError:
            raise NoCall from None

    def run_out(self) -> NoReturn:
        """The text ended inside something that has to be closed."""
        if self.ending != "stop":
            raise Unfinished
        self.at = len(self.text)
        raise NoCall

    def _next(self) -> int:
        space = _SPACE.match(self.text, self.at)
        return space.end() if space else self.at


def put(arguments: Json, key: str, value: Any) -> None:
    """Two values for one key may be two parts of one value, which holds the format's own marks."""
    if arguments.setdefault(key, value) != value:
        raise NoCall


Found: TypeAlias = list[tuple[str, Any]]
Reader: TypeAlias = Callable[[Cursor], Found]
