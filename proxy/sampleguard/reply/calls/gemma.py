"""Gemma 4's calls, such as `call:weather{city:<|"|>Paris<|"|>,days:[1,2]}`.

The quotes are special tokens, which some servers drop. The schema then shows where a string ends:
at the next of the tool's own keys. A model may write plain quotes instead. Around such a string,
those are part of it, unless its key has them too or the call shows that no token was dropped.
"""

import contextlib
import re
from typing import Any

from sampleguard.codec import Json, decode
from sampleguard.reply.calls import as_python
from sampleguard.reply.calls.arguments import types_by_key
from sampleguard.reply.calls.cursor import Cursor, Found, NoCall

_QUOTE, _CLOSER = '<|"|>', "<tool_call|>"
_QUOTES = re.compile(re.escape(_QUOTE))
_MARKS = re.compile(r'<\|"\|>|<tool_call\|>|(?=(?:<\|tool_call>)?call:[\w.-]{1,256}\{)')
_BRACES = re.compile(r"[{}]")
_END_OF_KEY = re.compile(":")
_END_IN_LIST = re.compile(r"(?=[,\]])")
_END_IN_OBJECT = re.compile(r"""(?=,[\w.-]+:|,\s*["'][\w.-]+["']:|,<\||\}|\Z)""")
_PLAIN = re.compile(r"""(?s)\s*(["'])((?:\\.|\b'\b|(?!\1).)*+)\1(?=\s*(?:[:,\]}]|\Z))""")
_ESCAPED = re.compile(r"""(?:[^\\]|\\[\\"'nrt]|\\u[\da-fA-F]{4})*+""")


def read(text: Cursor) -> Found:
    text.attempted = text.certain = text.text[text.start] == "<"
    name = text.tool("{")
    text.attempted = text.certain = True
    return [(name, _arguments(text, text.tools[name]))]


def _arguments(text: Cursor, schema: Json) -> Json:
    body = _body(text)
    inner = Cursor(body, 0, "stop", {}, begins_answer=False)
    types = {} if _QUOTE in body else types_by_key(schema)
    arguments = {}
    try:
        while not inner.at_end:
            delimits = text.text[text.start] == "<" or inner.sees('"', "'")
            key = _key(inner)
            if "string" in types.pop(key, ()) and not (delimits and _PLAIN.match(body, inner.at)):
                ends = "".join(f",{re.escape(other)}:|" for other in types)
                arguments[key] = inner.until(re.compile(rf"(?={ends}\Z)"))
            else:
                arguments[key] = _value(inner, _END_IN_OBJECT)
            if not inner.at_end:
                inner.expect(",")
    except RecursionError:
        raise NoCall from None
    return arguments


def _body(text: Cursor) -> str:
    """Consume the call's end, and return what stands between its braces."""
    start = at = text.at
    while (mark := _MARKS.search(text.text, at)) and mark[0] == _QUOTE:
        if not (closing := _QUOTES.search(text.text, mark.end())):
            text.run_out()
        at = closing.end()
    if not mark and text.ending != "stop":
        text.run_out()
    # With no closing token, only the next call or the reply's end shows which brace is the last.
    body = text.text[start : mark.start() if mark else None].rstrip()
    if body.endswith("}") or (mark and mark[0] == _CLOSER):
        text.at = mark.end() if mark else len(text.text)
        return body.removesuffix("}")
    depth = 1
    for brace in _BRACES.finditer(body):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            text.at = start + brace.end()
            return body[: brace.start()]
    text.at = start + len(body)
    raise NoCall


def _key(text: Cursor) -> str:
    return (_string(text) or "") + text.until(_END_OF_KEY).strip()


def _string(text: Cursor) -> str | None:
    if plain := _PLAIN.match(text.text, text.at):
        text.at = plain.end()
        raw = not _ESCAPED.fullmatch(plain[2])  # Such as a path on Windows, or a pattern.
        return plain[2] if raw else str(as_python.string(plain[2], plain[1]))
    return text.until(_QUOTES) if text.take(_QUOTE) else None


def _value(text: Cursor, end: re.Pattern[str]) -> Any:
    if (string := _string(text)) is not None:
        return string
    if text.take("{"):
        members = {}
        while not text.take("}"):
            key = _key(text)
            members[key] = _value(text, _END_IN_OBJECT)
            text.take(",")
        return members
    if text.take("["):
        items = []
        while not text.take("]"):
            items.append(_value(text, _END_IN_LIST))
            text.take(",")
        return items
    bare = text.until(end)
    with contextlib.suppress(ValueError):
        return decode("null" if bare == "None" else bare)
    return bare
