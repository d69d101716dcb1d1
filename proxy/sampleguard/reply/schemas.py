"""Validation against a caller's JSON Schema, in bounded time and without fetching anything."""

import json
import math
import re
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache, lru_cache, partial
from typing import Any

from pydantic_core import SchemaError, SchemaValidator, core_schema

from sampleguard.codec import decode

_SECONDS = 0.05
_MOST_UNIQUE_ITEMS = 200
_deadline: ContextVar[float] = ContextVar("deadline")


def violates(value: Any, schema: Any) -> bool:
    """False too where that cannot be told: the schema is broken, remote or too slow."""
    return bool(first_mistake(value, schema))


def mistake_in(text: str, schema: Any) -> str:
    try:
        return first_mistake(decode(text), schema) or ""
    except ValueError:
        return "At $: it is not JSON"


def first_mistake(value: Any, schema: Any) -> str | None:
    """Where and how it breaks the schema. Empty if it is valid, None if that cannot be told."""
    if not schema or not isinstance(schema, dict):
        return None
    from referencing import Registry

    validator = _validator()
    _deadline.set(time.thread_time() + _SECONDS)
    try:
        # With `$schema` in it, the library would switch to a validator that has no deadline.
        plain = json.loads(json.dumps(schema), object_hook=_without_dialect)
        error = next(validator(plain, registry=Registry()).iter_errors(value), None)
        return f"At {error.json_path}: {error.message[-300:]}" if error else ""
    except Exception:  # A caller's schema can make the library raise anything.
        return None


def referred_to(root: Any, reference: str) -> Any:
    """The part of a schema that a `$ref` such as `#/$defs/a` names. None if there is none."""
    from referencing import Registry, Resource, exceptions

    try:
        return Resource.opaque(root).pointer(reference[1:], Registry().resolver()).contents
    except (exceptions.Unresolvable, TypeError, ValueError):
        return None


def _without_dialect(keys: dict[str, Any]) -> dict[str, Any]:
    return {key: each for key, each in keys.items() if key != "$schema" or type(each) is not str}


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator, ValidationError, validators

    def pattern(_: Any, expression: str, value: Any, __: Any) -> Iterator[ValidationError]:
        if isinstance(value, str) and (matches := _matcher(expression)) and not matches(value):
            yield ValidationError(f"it does not match {expression}")

    keywords = dict(Draft202012Validator.VALIDATORS) | {"pattern": pattern}
    bounded = {name: _bounded(name, check) for name, check in keywords.items()}
    return validators.extend(Draft202012Validator, bounded)  # type: ignore[no-untyped-call]


def _bounded(name: str, check: Callable[..., Any]) -> Callable[..., Any]:
    def run(validator: Any, wanted: Any, value: Any, schema: Any) -> Any:
        # These would run for long inside one step: `re` backtracks, and uniqueness is quadratic.
        by_re = name == "unevaluatedProperties" or (
            "patternProperties" in schema and name.endswith("Properties")
        )
        long = name == "uniqueItems" and isinstance(value, list) and len(value) > _MOST_UNIQUE_ITEMS
        if time.thread_time() > _deadline.get():
            raise TimeoutError
        return None if by_re or long else check(validator, wanted, value, schema)

    return run


@lru_cache(maxsize=64)
def _matcher(expression: str) -> Callable[[str], object] | None:
    """pydantic's engine does not backtrack. For what it lacks, such as look-ahead, `regex` does."""
    try:
        schema = core_schema.str_schema(pattern=expression, regex_engine="rust-regex")
        return SchemaValidator(schema).isinstance_python
    except SchemaError:
        import regex

    # Its compiler writes out each repeat, and has no time limit.
    repeats = (int(count) or 1 for count in re.findall(r"\{(\d+)", expression))
    if len(expression) > 1000 or math.prod(repeats) > 10_000:
        return None
    try:
        return partial(regex.compile(expression).search, timeout=_SECONDS)
    except regex.error:
        return None
