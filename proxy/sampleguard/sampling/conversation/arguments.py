"""Repairs for the arguments of past tool calls, which a client sends again with every turn."""

import json
from collections.abc import Callable
from typing import Any

from sampleguard.codec import MAX_DEPTH, Json, as_object, as_text, whole_characters
from sampleguard.sampling.conversation.repairs import Messages, each_call


def decodable(messages: Messages) -> Messages:
    """Only the arguments that break a server's JSON decoder or its tokenizer."""
    return each_arguments(messages, lambda given: _as_object(given) if _harms(given) else given)


def as_json(messages: Messages) -> Messages:
    """Only the arguments that were cut short, or are not JSON for another reason."""

    def repair(given: Any) -> Any:
        return _as_object(given) if as_text(given) and _parsed(given) is given else given

    return each_arguments(messages, repair)


def as_objects(messages: Messages) -> Messages:
    return each_arguments(messages, _as_object)


def each_arguments(messages: Messages, repair: Callable[[Any], Any]) -> Messages:
    def repair_call(call: Json) -> Json:
        function = as_object(call.get("function"))
        arguments = repair(given := function.get("arguments"))
        if arguments is given or not function:
            return call
        return call | {"function": function | {"arguments": arguments}}

    return each_call(messages, repair_call)


def _parsed(text: str) -> Any:
    """The text itself, if it cannot be decoded safely."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    return text if text.count("[") + text.count("{") > MAX_DEPTH and _is_deep(value) else value


def _is_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        inner = (each.values() if isinstance(each, dict) else each for each in nested)
        level = [item for items in inner for item in items]
    return bool(level)


def _harms(given: Any) -> bool:
    try:
        value = json.loads(as_text(given))
    except (ValueError, RecursionError) as error:
        return not isinstance(error, json.JSONDecodeError)
    return _parsed(given) is given or _has_half_character(given, value)


def _has_half_character(text: str, value: Any) -> bool:
    return ("\\ud" in text or "\\uD" in text) and whole_characters(value) != value


def _as_object(given: Any) -> Any:
    """Arguments that are no object are kept inside one, so that the model sees what it wrote."""
    if isinstance(given, dict):
        return given
    text = given if isinstance(given, str) else json.dumps(given)
    if text.strip() in ("", "null"):
        return "{}"
    if not isinstance(value := _parsed(text), dict):
        return json.dumps({"invalid_arguments": text}, ensure_ascii=False)
    return json.dumps(whole_characters(value)) if _has_half_character(text, value) else text
