"""The ways in which models write a tool call as text: a table of openers, and a reader for each.

A reader starts just after its opener and returns the calls. It raises `Unfinished` if only more
text can tell, and `NoCall` as soon as the text cannot be a call of a tool that was offered.
"""

import re
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any, TypeAlias

from sampleguard.codec import as_objects, as_text
from sampleguard.reply import gemma_calls
from sampleguard.reply.cursor import Cursor, NoCall

Found: TypeAlias = list[tuple[str, Any]]
Reader: TypeAlias = Callable[[Cursor], Found]

_CLOSER = "</tool_call>"
# A value may hold `</parameter>`, so the real one is known by what follows it.
_END_OF_VALUE = re.compile(r"</parameter>\s*+(?=<parameter=|</function>|</tool_call>)")
_LAST_VALUE = re.compile(r"(?:</parameter>\s*+\Z|(?=</function>))")
_END_OF_KEY = re.compile(">")
_HARMONY_WORDS = ("<|channel|>", "commentary", "analysis", "<|constrain|>", "json", "<|message|>")
_CALL_KEYS = {"type", "id", "name", "arguments", "parameters"}


def _tagged(text: Cursor) -> Found:
    """After `<tool_call>`: Hermes' JSON, or Qwen's XML."""
    text.certain = True
    if text.take("<function="):
        return _xml(text)
    text.attempted = text.sees("{", *text.tools)
    calls = [_named(text, text.json())]
    while text.take("}"):
        pass
    text.take(_CLOSER)
    return calls


def _xml(text: Cursor) -> Found:
    text.attempted = text.certain = True
    name, arguments = text.tool(">"), {}
    while text.take("<parameter="):
        key = text.until(_END_OF_KEY).strip()
        value = text.until(_END_OF_VALUE, _LAST_VALUE)
        arguments[key] = value.removeprefix("\n").removesuffix("\n")
    if text.take("</function>"):
        text.take(_CLOSER)
    elif not (arguments and text.ending == "stop" and text.at_end):
        text.expect(_CLOSER)
    return [(name, arguments)]


def _bare_json(text: Cursor) -> Found:
    """Llama 3's, or Hermes' with no opening tag. JSON in the middle of prose is only an example."""
    start = text.at - 1
    _start_of_call(text)
    text.at = start
    call = text.json()
    if not call.keys() <= _CALL_KEYS:
        raise NoCall
    if not text.take(_CLOSER) and not (
        text.begins_answer and (text.take(";", "<|eom_id|>", "<|eot_id|>") or text.ends_or("{"))
    ):
        raise NoCall
    return [_named(text, call)]


def _start_of_call(text: Cursor) -> None:
    """With no tag, only a tool's name followed by arguments tells a call from other JSON."""
    if text.take('"type"'):
        for word in (":", '"function"', ","):
            text.expect(word)
    for word in ('"name"', ":", '"'):
        text.expect(word)
    text.certain = text.begins_answer
    text.tool('"')
    text.expect(",")
    text.expect('"arguments"', '"parameters"')


def _python_tag(text: Cursor) -> Found:
    text.certain = text.begins_answer = True
    text.expect("{")
    return _bare_json(text)


def _mistral(text: Cursor) -> Found:
    text.certain, text.attempted = True, text.sees("[", *text.tools)
    if text.sees("["):
        return _listed(text)
    text.attempted |= text.text[text.at : text.at + 1].isalpha()
    name = text.tool("[")
    if text.expect("ARGS]", "CALL_ID]") == "CALL_ID]":
        text.until(re.compile(r"\[ARGS\]"))
    return [(name, text.json())]


def _listed(text: Cursor) -> Found:
    listed = text.json()
    if not listed or listed != as_objects(listed):
        raise NoCall
    return [_named(text, call) for call in listed]


def _bare_list(text: Cursor) -> Found:
    """Older Mistral's, where the server dropped `[TOOL_CALLS]`."""
    if not text.begins_answer:
        raise NoCall
    start = text.at - 2
    _start_of_call(text)
    text.at = start
    calls = _listed(text)
    if not text.ends_or():
        raise NoCall
    return calls


def bare_name(name: str) -> Reader:
    """Newer Mistral's, where the server dropped its special tokens: `weather{"city": "Rome"}`."""

    def read(text: Cursor) -> Found:
        if not text.begins_answer:
            raise NoCall
        start, text.certain = text.at - 1, True
        text.expect('"', "}")
        text.at = start
        arguments = text.json()
        if not text.ends_or(*(f"{each}{{" for each in text.tools)):
            raise NoCall
        return [(name, arguments)]

    return read


def _harmony(text: Cursor) -> Found:
    text.attempted = text.certain = True
    name = text.tool("")
    while text.take(*_HARMONY_WORDS):
        pass
    arguments = text.json()
    text.take("<|call|>")
    return [(name, arguments)]


def _gemma(text: Cursor) -> Found:
    text.attempted = text.certain = True
    text.expect("call:")
    return _gemma_bare(text)


def _gemma_bare(text: Cursor) -> Found:
    name = text.tool("{")
    text.attempted = text.certain = True
    return [(name, gemma_calls.read_arguments(text, text.tools[name]))]


def _named(text: Cursor, call: Any) -> tuple[str, Any]:
    if not isinstance(call, dict) or as_text(call.get("name")) not in text.tools:
        raise NoCall
    return call["name"], call.get("arguments", call.get("parameters")) or {}


def _headers(*parts: tuple[str, ...]) -> dict[str, Reader]:
    return {f"{''.join(each)} to=functions.".lstrip(): _harmony for each in product(*parts)}


OPENERS: Mapping[str, Reader] = {
    "<tool_call>": _tagged,
    "<function=": _xml,
    "{": _bare_json,
    "<|python_tag|>": _python_tag,
    "[TOOL_CALLS]": _mistral,
    "[{": _bare_list,
    "<|tool_call>": _gemma,
    "call:": _gemma_bare,
    **_headers(("<|start|>assistant", ""), ("<|channel|>commentary", "<|channel|>analysis", "")),
}
# With special tokens skipped, only the words of a header are left. They begin as ordinary words do,
# so they are looked for only in a model that may write them.
HARMONY_RESIDUE: Mapping[str, Reader] = _headers(("assistant", ""), ("commentary", "analysis", ""))
