"""Readers of calls in which each argument stands between tags of its own."""

import contextlib
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sampleguard.codec import Json, as_object, decode
from sampleguard.reply.calls.cursor import Cursor, Found, Reader, put


@dataclass(frozen=True)
class Elements:
    """The texts around a call's name, keys and values. `after_key` is a pattern."""

    call: str
    after_name: str
    key: str
    after_key: str
    end_of_value: str
    end_of_call: str
    outer_end: str = ""
    """A tag that may follow the call's end, or stand in for it."""

    def read(self, text: Cursor) -> Found:
        text.attempted = bool(self.end_of_call) and (
            bool(self.after_name) or text.sees(*text.tools)
        )
        text.certain = bool(self.end_of_call)
        name, arguments = text.tool(self.after_name), Json()
        if not self.end_of_call:
            return [(name, self._without_tags(text, name))]
        while text.take(self.key):
            start, key = text.at, text.until(re.compile(self.after_key)).strip().strip("\"'")
            is_json = 'string="false"' in text.text[start : text.at]
            value = text.until(*self._ends)
            if self.outer_end:  # Qwen's XML puts each value on lines of its own.
                value = value.removeprefix("\n").removesuffix("\n")
            put(arguments, key, _value(value, is_json=is_json))
        ends = [*filter(None, (self.end_of_call, self.outer_end))]
        left_open = arguments and text.ending == "stop" and text.at_end
        if not left_open and text.expect(*ends) != ends[-1]:
            text.take(self.outer_end)
        return [(name, arguments)]

    @cached_property
    def _ends(self) -> tuple[re.Pattern[str], re.Pattern[str]]:
        """A value may hold its own end tag, so the real one is known by what follows it."""
        end, call = re.escape(self.end_of_value), re.escape(self.end_of_call)
        tags = filter(None, (self.key, self.end_of_call, self.outer_end))
        following = "|".join(map(re.escape, tags))
        return re.compile(rf"{end}\s*+(?={following})"), re.compile(rf"{end}\s*+\Z|(?={call})")

    def _without_tags(self, text: Cursor, tool: str) -> dict[str, Any]:
        """Only the next key, the next call or the reply's end shows where a value ends."""
        keys = as_object(text.tools[tool].get("properties"))
        starts = {f"{self.key}{key}{self.after_key}": key for key in keys}
        following = [*starts, *(f"{self.call}{name}{self.after_name}" for name in text.tools)]
        end = re.compile(rf"\s?(?={'|'.join(map(re.escape, following))})")
        arguments = {}
        while start := text.take(*starts):
            arguments[starts[start]] = _value(text.until(end, re.compile(r"\Z")), is_json=False)
        return arguments


def invoke(prefix: str) -> Elements:
    call, key = f"{prefix}invoke", f"{prefix}parameter"
    return Elements(f'<{call} name="', '">', f'<{key} name="', '"[^>]*>', f"</{key}>", f"</{call}>")


def wrapped(elements: Elements, closer: str, text: Cursor) -> Found:
    """Several calls inside one more pair of tags."""
    text.certain, calls = True, Found()
    while (text.take if calls else text.expect)(elements.call):
        calls += elements.read(text)
    text.take(closer)
    return calls


def addressed(opener: str, reader: Reader, text: Cursor) -> Found:
    """After `to=`: a message to a tool, which holds the calls."""
    text.tool("")
    text.certain = bool(text.take("<|message|>"))
    text.expect(opener)
    calls = reader(text)
    text.take("<|eom|>")
    return calls


def either(elements: Elements, otherwise: Reader, text: Cursor) -> Found:
    """For a tag that may hold these elements, or something else."""
    text.certain = True
    found = text.sees(*text.tools) if not elements.after_name else text.take(elements.call)
    return (elements.read if found else otherwise)(text)


def _value(text: str, *, is_json: bool) -> Any:
    with contextlib.suppress(ValueError):
        if is_json:
            return decode(text)
    if text.startswith("<![CDATA[") and text.endswith("]]>"):
        return text[9:-3]
    return text
