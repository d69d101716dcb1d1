"""Gives a tool call's arguments the types that the tool's schema asks for."""

import ast
import contextlib
import warnings
from typing import Any

from sampleguard.apis.chat_body import offers_tools
from sampleguard.codec import Json, as_object, as_objects, as_text, decode, encode
from sampleguard.reply.schemas import referred_to

_MOST_BRANCHES = 64
_LONGEST_LITERAL = 1 << 16
_TYPES: dict[type, tuple[str, ...]] = {
    str: ("string",),
    bool: ("boolean",),
    int: ("integer", "number"),
    float: ("number",),
    list: ("array",),
    dict: ("object",),
    type(None): ("null",),
}


def offered_tools(body: Json) -> dict[str, Json]:
    """The schema of each tool that a chat request lets the model call, by name."""
    if not offers_tools(body):
        return {}
    functions = (as_object(tool.get("function")) for tool in as_objects(body["tools"]))
    return {
        name: as_object(function.get("parameters"))
        for function in functions
        if (name := as_text(function.get("name")))
    }


def typed(value: Any, schemas: list[Json], root: Json) -> Any:
    """The value, converted where its type is not allowed and its meaning is plain."""
    branches = _branches(schemas, root)
    allowed = _allowed(branches)
    if allowed and not _fits(value, allowed):
        if isinstance(value, str):
            value = next((each for each in _readings(value) if _fits(each, allowed)), value)
        elif "string" in allowed and isinstance(value, int | float):
            value = encode(value).decode()
    if isinstance(value, dict):
        return {key: typed(each, _of_key(branches, key), root) for key, each in value.items()}
    if isinstance(value, list):
        items = as_objects([branch.get("items") for branch in branches])
        return [typed(each, items, root) for each in value] if items else value
    return value


def types_by_key(schema: Json) -> dict[str, set[str]]:
    """The types that each of a tool's parameters may have."""
    branches = _branches([schema], schema)
    keys = (key for branch in branches for key in as_object(branch.get("properties")))
    return {key: _allowed(_branches(_of_key(branches, key), schema)) for key in keys}


def _branches(schemas: list[Json], root: Json) -> list[Json]:
    """The schemas, and those that they combine or refer to. The cap also ends a circle."""
    found = list(schemas)
    for at, schema in enumerate(found):  # The list grows during the loop.
        if at == _MOST_BRANCHES:
            return found[:at]
        for key in ("anyOf", "oneOf", "allOf"):
            found += as_objects(schema.get(key))
        if (reference := as_text(schema.get("$ref"))).startswith("#"):
            found.append(as_object(referred_to(root, reference)))
    return found


def _of_key(branches: list[Json], key: str) -> list[Json]:
    named = as_objects([as_object(branch.get("properties")).get(key) for branch in branches])
    return named or as_objects([branch.get("additionalProperties") for branch in branches])


def _allowed(branches: list[Json]) -> set[str]:
    """Empty if the schemas do not say."""
    allowed: set[str] = set()
    for branch in branches:
        kind, options = branch.get("type"), branch.get("enum")
        if kind:
            allowed.update(map(as_text, kind if isinstance(kind, list) else [kind]))
        elif "const" in branch or isinstance(options, list):
            examples = options if isinstance(options, list) else [branch["const"]]
            allowed.update(_TYPES[type(each)][0] for each in examples)
        elif not branch:
            return set()  # An empty schema takes anything.
    return allowed


def _fits(value: Any, allowed: set[str]) -> bool:
    whole = isinstance(value, float) and value.is_integer() and "integer" in allowed
    return whole or not allowed.isdisjoint(_TYPES[type(value)])


def _readings(text: str) -> list[Any]:
    """What the text means as JSON, or else as Python, which some templates teach: `True`."""
    with contextlib.suppress(ValueError):
        if text.strip() not in ("NaN", "Infinity", "-Infinity"):
            return [decode(text)]
    if len(text) <= _LONGEST_LITERAL:
        errors = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
        with contextlib.suppress(*errors), warnings.catch_warnings(action="ignore"):
            return [decode(encode(ast.literal_eval(text.strip())))]
    return []
