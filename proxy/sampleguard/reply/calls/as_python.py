"""Readers of calls that are written as Python: `tide(port="Hull", days=2)`."""

import ast
import re
import warnings
from typing import Any

from sampleguard.codec import Json, decode, encode, whole_characters
from sampleguard.reply.calls.cursor import Cursor, Found, NoCall, Reader, put

_KEY_END = re.compile(r"=|[^\w\s.-]")
# Some templates do not escape the quotes in a string, so its end is known by what follows it.
_STRING_ENDS = {
    quote: re.compile(
        rf"(?<!\\)(?:\\\\)*+{quote}(?=\s*(?:,\s*[\w.-]+\s*=|,?\s*\)\s*(?:[\],<]|[\w.-]+\()))"
    )
    for quote in "\"'"
}
_TOKENS = re.compile(r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|["'()\[\]{},]""", re.DOTALL)
_ESCAPES = {"\n": "\\n", "\r": "\\r", '"': '\\"', "'": "\\'"}
_JSON_WORDS = {"true": True, "false": False, "null": None}


def tagged(closer: str) -> Reader:
    def read(text: Cursor) -> Found:
        text.certain = True
        text.attempted = text.sees("[", *text.tools)
        calls = _calls(text)
        text.take(closer)
        return calls

    return read


def bare(text: Cursor) -> Found:
    if not (text.begins_answer or text.text[text.start] == "["):
        raise NoCall
    text.at, text.certain = text.start, text.begins_answer
    return _calls(text)


def _calls(text: Cursor) -> Found:
    listed, calls = text.take("["), Found()
    while not calls or text.take(",") or text.sees(*(f"{name}(" for name in text.tools)):
        name, arguments = text.tool("("), Json()
        while not text.take(")"):
            key = text.until(_KEY_END).strip()
            if text.text[text.at - 1] != "=":
                raise NoCall
            put(arguments, key, _value(text))
            text.take(",")
        calls.append((name, arguments))
    if listed:
        text.expect("]")
    return calls


def _value(text: Cursor) -> Any:
    if quote := text.take('"', "'"):
        start, last = text.at, re.compile(rf"{quote}(?=\s*\)\s*\Z)")
        text.until(_STRING_ENDS[quote], last)
        if _may_go_on(inside := text.text[start : text.at - 1], quote):
            raise NoCall
        return string(inside, quote)
    start, depth = text.at, 0
    for token in _TOKENS.finditer(text.text, start):
        if token[0] in ("'", '"'):
            break
        if not depth and token[0] in (",", ")"):
            text.at = token.start()
            return _literal(text.text[start : text.at])
        depth += (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}"))
    return text.run_out()


def _may_go_on(inside: str, quote: str) -> bool:
    """Whether a string with unescaped quotes leaves a quotation or a bracket of its own open."""
    parts = re.sub(r"\\.", "_", inside, flags=re.DOTALL).split(quote)
    in_quotation = len(parts) % 2 == 0 and not parts[-2][-1:].isalnum()
    return in_quotation or (len(parts) > 1 and inside.count("(") > inside.count(")"))


def string(inside: str, quote: str) -> Any:
    escaped = re.sub(rf"(?s)\\.|[{quote}\n\r]", lambda it: _ESCAPES.get(it[0], it[0]), inside)
    return _literal(quote + escaped + quote)


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_JSON_WORDS[node.id]) if node.id in _JSON_WORDS else node


def _literal(source: str) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _JsonWords().visit(ast.parse(source.strip(), mode="eval"))
        value = ast.literal_eval(tree)
        if isinstance(value, str):  # JSON's escapes give an emoji as two halves.
            value = value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        return decode(encode(whole_characters(value)))
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise NoCall from None
