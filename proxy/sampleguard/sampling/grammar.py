"""The part of a JSON Schema that a server can make a grammar of.

What is left out only loosens the schema, and the reply is still checked against all of it.
tests/bench/schemas.py proves the rules for xgrammar on a real OpenVINO GenAI pipeline.
"""

import graphlib
import re
from typing import Any

from sampleguard.codec import Json
from sampleguard.errors import ApiError, refusal
from sampleguard.reply.schemas import referred_to

_LLAMA_CPP_REPEATS = 2000
_MOST_REPEATS = 10_000
_LARGEST = 2**31 - 1
_TYPES = ("string", "number", "integer", "boolean", "null", "array", "object")
_COUNTS = (("minLength", "maxLength"), ("minItems", "maxItems"))
_LOWER, _UPPER = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")
_UNSUPPORTED = (
    *("not", "if", "then", "else", "contains", "minContains", "maxContains", "multipleOf"),
    *("uniqueItems", "patternProperties", "propertyNames", "minProperties", "maxProperties"),
    *("dependencies", "dependentRequired", "dependentSchemas", "additionalItems", "$dynamicRef"),
    *("unevaluatedItems", "unevaluatedProperties"),
)
_SHAPES: dict[str, Any] = {
    **dict.fromkeys(("properties", "$defs", "definitions"), dict),
    **dict.fromkeys(("anyOf", "oneOf", "allOf", "prefixItems", "enum", "required"), list),
    **dict.fromkeys(("$ref", "pattern", "format"), str),
    **dict.fromkeys((*_LOWER, *_UPPER, *_COUNTS[0], *_COUNTS[1]), int | float),
}
_PLAIN_REFERENCE = re.compile(r"#(/(\$defs|definitions)/[A-Za-z_][\w.-]*)?", re.ASCII)

_NEEDS_ESCAPES = re.compile(r'["\\\x00-\x1f\x7f]')
_ESCAPE = r"\\[dwsnrt.*+?()\[\]{}|^$/\\-]"
_IN_CLASS = rf"[a-z]-[a-z]|[A-Z]-[A-Z]|\d-\d|[\w !#%&'()*+,./:;<=>?@|~$]|{_ESCAPE}"
_ATOM = rf"[\w !#%&',./:;<=>@~-]|{_ESCAPE}|\\[DWS]|\[\^?(?:{_IN_CLASS})++-?\]"
_TIMES = r"(?:[*+?]|\{[1-9]\d?\d?,?\}|\{\d\d?\d?,[1-9]\d?\d?\})?"
# Plain characters, classes, groups, alternatives and greedy repeats, with anchors at the ends.
_PLAIN_PATTERN = re.compile(
    rf"\^?(?:(?:{_ATOM}|\)){_TIMES}(?:\|(?![|)$]|\Z))?|\((?:\?:)?(?!\)))++\$?", re.ASCII
)


def without_large_bounds(node: Any, left_out: set[str]) -> Any:
    """For llama.cpp, which writes out each repeat, and refuses a grammar with too many."""
    if isinstance(node, list):
        return [without_large_bounds(each, left_out) for each in node]
    if not isinstance(node, dict):
        return node
    counts = (key for key in (*_COUNTS[0], *_COUNTS[1]) if isinstance(node.get(key), int | float))
    large = {key for key in counts if node[key] >= _LLAMA_CPP_REPEATS}
    left_out |= large
    return {
        key: each if key in ("const", "enum") else without_large_bounds(each, left_out)
        for key, each in node.items()
        if key not in large
    }


def for_xgrammar(schema: Json) -> tuple[Json, set[str]]:
    """The schema less the keywords that are not known to compile, and those keywords.

    Raises ApiError for a schema that is invalid, or that no answer can satisfy.
    """
    walk = _Walk(schema)
    kept = walk.schema(schema, "#")
    try:
        graphlib.TopologicalSorter(walk.stands_for).prepare()
    except graphlib.CycleError:
        raise _invalid("a $ref leads back to itself") from None
    return kept, walk.left_out


class _Walk:
    def __init__(self, root: Json) -> None:
        self._root = root
        self.left_out: set[str] = set()
        self.stands_for: dict[str, set[str]] = {}
        """For each definition, those that it refers to for its whole value."""

    def schema(self, node: Any, whole_of: str = "") -> Any:
        """`whole_of` is the definition whose whole value this node describes, if there is one."""
        if node is False:
            self.left_out.add("false")
        if isinstance(node, bool):
            return True
        _check(node)
        unknown = {key for key in node if not self._compiles(node, key)}
        if unknown & {"properties", "patternProperties"}:  # Alone, it would forbid those.
            unknown |= node.keys() & {"additionalProperties"}
        self.left_out |= unknown
        kept = {key: each for key, each in node.items() if key not in unknown}
        if "$ref" in kept and whole_of:
            self.stands_for.setdefault(whole_of, set()).add(kept["$ref"])
        for key, value in kept.items():
            if key in ("anyOf", "oneOf", "allOf", "prefixItems"):
                kept[key] = [self.schema(each, whole_of * (key != "prefixItems")) for each in value]
            elif key in ("$defs", "definitions"):
                at_root = node is self._root
                kept[key] = {n: self.schema(v, f"#/{key}/{n}" * at_root) for n, v in value.items()}
            elif key == "properties":
                kept[key] = {name: self.schema(each) for name, each in value.items()}
            elif key in ("items", "additionalProperties") and value is not False:
                kept[key] = self.schema(value)
        return kept

    def _compiles(self, node: Json, key: str) -> bool:
        value = node[key]
        match key:
            case "$ref":
                if value.startswith("#/") and referred_to(self._root, value) is None:
                    raise _invalid("a $ref leads to nothing")
                return bool(_PLAIN_REFERENCE.fullmatch(value))
            case "pattern":
                return _is_plain_pattern(value)
            case "allOf":
                return len(value) == 1
            case "items":
                return not isinstance(value, list) and (value is not False or "prefixItems" in node)
            case "properties":
                return not any(map(_NEEDS_ESCAPES.search, value))
            case "minItems" | "maxItems" if "prefixItems" in node:
                return False
            case "minItems" if not ("items" in node and self._compiles(node, "items")):
                return False
            case "minLength" | "maxLength" | "minItems" | "maxItems":
                return type(value) is int and value <= _MOST_REPEATS
            case "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum":
                return type(value) is int and abs(value) < _LARGEST and _has_room(node)
        return key not in _UNSUPPORTED


def _check(node: Any) -> None:
    if not isinstance(node, dict):
        raise _invalid("a schema must be an object or a boolean")
    for key in node.keys() & _SHAPES.keys():
        if not isinstance(node[key], _SHAPES[key]):
            raise _invalid(f"'{key}' has a value of the wrong type")
        if node[key] == [] and key != "required":
            raise _invalid(f"'{key}' is empty")
    kinds = node.get("type", "null")
    if not kinds or any(each not in _TYPES for each in (kinds if type(kinds) is list else [kinds])):
        raise _invalid(f"'type' must be one of {', '.join(_TYPES)}")
    if not all(isinstance(name, str) for name in node.get("required", ())):
        raise _invalid("'required' must list names")
    for low, high in (*_COUNTS, ("minimum", "maximum")):
        if low in node and high in node and node[low] > node[high]:
            raise _invalid(f"'{low}' is above '{high}'")
    if any(node.get(key, 0) < 0 for pair in _COUNTS for key in pair):
        raise _invalid("a length is negative")


def _has_room(node: Json) -> bool:
    """Whether a whole number lies within the bounds."""
    lows = [node[key] + exclusive for exclusive, key in enumerate(_LOWER) if key in node]
    highs = [node[key] - exclusive for exclusive, key in enumerate(_UPPER) if key in node]
    return not (lows and highs) or max(lows) <= min(highs)


def _is_plain_pattern(pattern: str) -> bool:
    try:
        return len(pattern) <= 500 and bool(
            _PLAIN_PATTERN.fullmatch(pattern) and re.compile(pattern)
        )
    except (re.error, RecursionError):
        return False


def _invalid(cause: str) -> ApiError:
    return refusal("response_format", f"The JSON Schema in 'response_format' is invalid: {cause}.")
