"""JSON encoding and decoding: msgspec first, then the lenient standard parser if that fails."""

import codecs
import json
import math
import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, AnyStr, TypeAlias

import msgspec

from sampleguard.errors import ApiError, refusal

Json: TypeAlias = dict[str, Any]

MAX_DEPTH = 128
MAX_VALUES = 500_000

# One call into C lets no other thread run, so long data is handled in slices of this size.
_SLICE = 1 << 16
_DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LONG_NUMBER = b"0" * 32

encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode
_SURROGATE = re.compile("[\ud800-\udfff]")


def decode(data: bytes | str) -> Any:
    """Decode what a server or a model wrote. Raises ValueError if it is not JSON."""
    try:
        try:
            return _decode(data)
        except ValueError:
            # Python servers write -Infinity logprobs and lone surrogates, which msgspec rejects.
            text = data if isinstance(data, str) else data.decode(errors="replace")
            return whole_characters(json.loads(text))
    except RecursionError:
        raise ValueError("nested too deeply") from None


def decode_object(data: bytes | str) -> Json | None:
    """None unless the data is a JSON object."""
    try:
        value = decode(data)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def is_json(text: str) -> bool:
    try:
        decode(text)
    except ValueError:
        return False
    return True


def count_values(data: bytes) -> int:
    """The number of JSON values in a body, without decoding it. It stops once over the limit.

    An empty list or object counts twice. A very long number counts once for each digit, because
    converting it takes quadratic time.
    """
    if data[:1] == b"{" and data[1:2] != b"\0":
        return _count(_slices(data))
    texts = codecs.iterdecode(_slices(data), json.detect_encoding(data), "replace")
    return _count(text.encode() for text in texts)


def values_at_most(data: bytes) -> int:
    """Quicker than `count_values`, but it also counts the punctuation inside strings."""
    return 1 + data.count(b",") + data.count(b"[") + data.count(b"{")


def check_values(count: int) -> None:
    if count > MAX_VALUES:
        message = f"The body holds more than {MAX_VALUES:,} JSON values."
        raise refusal(None, message, "too_many_values")


def _count(pieces: Iterable[bytes]) -> int:
    count, in_string, escape = 1, 0, b""
    for piece in pieces:
        piece = escape + piece
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
        escape = b"\\" if piece.endswith(b"\\") else b""
        if in_string and b'"' not in piece:
            continue
        parts = piece.split(b'"')
        outside = b"".join(parts[in_string::2]).translate(_DIGITS_AS_ZERO)
        in_string = (in_string + len(parts) - 1) % 2
        count += outside.count(b",") + outside.count(b"[") + outside.count(b"{")
        count += outside.count(_LONG_NUMBER) * len(_LONG_NUMBER)
        if count > MAX_VALUES:
            break
    return count


def _slices(data: AnyStr) -> Iterator[AnyStr]:
    return (data[at : at + _SLICE] for at in range(0, len(data), _SLICE))


class Decoded(msgspec.Struct):
    body: Json
    strict: bool = True
    """It was standard JSON in UTF-8, so its bytes can be sent on to any server."""
    surrogate_fields: list[str] = []
    """The fields in which a lone surrogate was replaced."""
    inner_values: int = 0
    """The JSON values in tool calls' arguments, which are text until planning decodes them."""
    widening: int = 0
    """Further bytes of memory: one emoji makes every character of its string take four."""


def decode_request(data: bytes) -> Decoded:
    """Decode a caller's body. Count its values first: this takes time and memory for each."""
    strict = True
    try:
        try:
            body = _decode(data)
        except ValueError:
            strict = False
        if not strict:  # Not in the `except`, where the error may hold a copy of the body.
            body = json.loads(data.decode(json.detect_encoding(data)))
    except RecursionError:
        raise _too_deep(None) from None
    except ValueError as error:
        raise refusal(None, f"The body is not valid JSON: {error}.", "invalid_json") from None
    if not isinstance(body, dict):
        raise refusal(None, "The body must be a JSON object.", "invalid_json")

    decoded = Decoded(body, strict)
    # Strict JSON has no NaN, and a short body with few brackets cannot be deep.
    if not strict or len(data) > 1 << 14 or data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        for name, value in body.items():
            _check(decoded, name if strict else whole_characters(name), (name, value), 2)
    if not strict:
        decoded.body = whole = whole_characters(body)
        decoded.surrogate_fields = [
            name for name in whole if name not in body or whole[name] != body[name]
        ]
    return decoded


def whole_characters(value: Any) -> Any:
    """Replace lone surrogates, which no tokenizer takes, wherever they are in a JSON value."""
    if isinstance(value, str):
        if value.isascii() or not any(map(_SURROGATE.search, _slices(value))):
            return value
        return "".join([_SURROGATE.sub("\ufffd", text) for text in _slices(value)])
    if isinstance(value, list):
        return [whole_characters(item) for item in value]
    if isinstance(value, dict):
        return {whole_characters(key): whole_characters(item) for key, item in value.items()}
    return value


def _check(decoded: Decoded, field: str, items: Iterable[Any], depth: int) -> None:
    for item in items:
        kind = type(item)
        if kind is str:
            if not item.isascii():
                decoded.widening += sys.getsizeof(item) - len(item)
        elif kind is dict or kind is list:
            if depth > MAX_DEPTH:
                raise _too_deep(field)
            if kind is dict and type(arguments := item.get("arguments")) is str:
                pieces = (text.encode(errors="replace") for text in _slices(arguments))
                decoded.inner_values += _count(pieces)
            _check(decoded, field, chain(item, item.values()) if kind is dict else item, depth + 1)
        elif kind is float and not math.isfinite(item):
            raise refusal(field, f"'{field}' holds {item}, which is not a finite number.")


def _too_deep(field: str | None) -> ApiError:
    return refusal(field, f"The body is nested more than {MAX_DEPTH} levels deep.", "too_deep")


def as_object(value: Any) -> Json:
    """The value if it is a JSON object, else an empty one. For JSON of unknown shape."""
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_count(value: Any) -> int:
    return value if isinstance(value, int) and 0 < value < 2**63 else 0
