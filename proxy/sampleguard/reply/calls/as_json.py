"""Readers of calls whose arguments are one JSON object."""

import re
from typing import Any

from sampleguard.codec import as_object, as_objects, as_text
from sampleguard.reply.calls.cursor import Cursor, Found, NoCall, Reader

_HARMONY_WORDS = ("<|channel|>", "commentary", "analysis", "<|constrain|>", "json", "<|message|>")
_CALL_KEYS = {"type", "id", "name", "arguments", "parameters"}


def tagged(*closers: str) -> Reader:
    """`{"name": ..., "arguments": ...}` after a tag."""

    def read(text: Cursor) -> Found:
        text.at -= text.text[text.at - 1] == "["  # An opener may end with the list's bracket.
        text.certain = True
        text.attempted = text.sees("{", "[{", *text.tools)
        calls = _calls(text, text.json())
        while text.take("}"):
            pass
        text.take(*closers, ";")
        return calls

    return read


def bare(text: Cursor) -> Found:
    """The same with no tag, alone or in a list. Only its keys tell it from other JSON."""
    wrapped = text.text[text.start] != "[" and text.begins_answer and text.take('"tool_calls"')
    if not wrapped:
        _start_of_call(text)
    text.at = text.start
    value = text.json()
    if not (text.take("</tool_call>") or text.begins_answer):
        raise NoCall  # After prose, it is only an example.
    value = value["tool_calls"] if wrapped else value
    calls = _calls(text, value)
    if any(not each.keys() <= _CALL_KEYS for each in as_objects(value) or [value]):
        raise NoCall
    if wrapped and not text.forced:
        text.attempted = True
        raise NoCall
    text.take(";")
    return calls


def fenced(text: Cursor) -> Found:
    """The finder tries this only at the start of an answer."""
    text.expect("{")
    text.start = text.at - 1
    calls = bare(text)
    text.expect("```")
    return calls


def named(text: Cursor) -> Found:
    """The opener holds the tool's name: `weather{"city": "Rome"}`."""
    opener = text.text[text.start : text.at]
    if opener.endswith("{"):
        name, start = opener[:-1], text.at - 1
        text.expect('"', "}")
        text.at = start
    else:
        name = opener.removeprefix("function").partition("\n")[0]
    text.certain = text.begins_answer
    arguments = text.json()
    if opener.endswith("json"):
        text.expect("```")
    return [(name, arguments)]


def mistral(text: Cursor) -> Found:
    text.certain, text.attempted = True, text.sees("[", *text.tools)
    if text.sees("["):
        return _calls(text, text.json())
    text.attempted |= text.text[text.at : text.at + 1].isalpha()
    name = text.tool("[")
    if text.expect("ARGS]", "CALL_ID]") == "CALL_ID]":
        text.until(re.compile(r"\[ARGS\]"))
    return [(name, text.json())]


def harmony(text: Cursor) -> Found:
    text.attempted = text.certain = True
    name = text.tool("")
    while text.take(*_HARMONY_WORDS):
        pass
    arguments = text.json()
    text.take("<|call|>")
    return [(name, arguments)]


def deepseek_token(words: str) -> str:
    return f"<\uff5ctool {words}\uff5c>".replace(" ", "\u2581")


def deepseek(text: Cursor) -> Found:
    """V3 has the name after the separator and a fence around the JSON. V3.1 has neither."""
    text.attempted = text.certain = True
    calls, separator = Found(), deepseek_token("sep")
    while (text.take if calls else text.expect)(deepseek_token("call begin")):
        old = text.take(f"function{separator}")
        name = text.tool("\n```json" if old else separator)
        calls.append((name, text.json()))
        text.take("```")
        text.expect(deepseek_token("call end"))
    text.take(deepseek_token("calls end"))
    return calls


def _start_of_call(text: Cursor) -> None:
    if text.take('"type"'):
        for word in (":", '"function"', ","):
            text.expect(word)
    for word in ('"name"', ":", '"'):
        text.expect(word)
    text.certain = text.begins_answer
    text.tool('"')
    text.expect(",")
    text.expect('"arguments"', '"parameters"')


def _calls(text: Cursor, value: Any) -> Found:
    calls = Found()
    for call in map(as_object, value if isinstance(value, list) and value else [value]):
        if (name := as_text(call.get("name"))) not in text.tools:
            raise NoCall
        given = as_object(call.get("parameters"))
        own = as_object(text.tools[name].get("properties"))
        if given.get("type") == "object" and "type" not in own and "arguments" not in call:
            text.attempted = False
            raise NoCall  # It is the tool's definition.
        calls.append((name, call.get("arguments", call.get("parameters")) or {}))
    return calls
