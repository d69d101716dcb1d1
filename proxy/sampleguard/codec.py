"""JSON encoding and decoding: msgspec first, then the lenient standard parser if that fails."""

import json
import math
import re
from typing import Any, TypeAlias

import msgspec

from sampleguard.errors import ApiError, refusal

Json: TypeAlias = dict[str, Any]

MAX_DEPTH = 128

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


def is_json(text: str) -> bool:
    try:
        decode(text)
    except ValueError:
        return False
    return True


def decode_request(data: bytes) -> tuple[Json, list[str]]:
    """Decode a caller's body. Also returns the fields in which a lone surrogate was replaced."""
    strict = True
    try:
        try:
            body = _decode(data)
        except ValueError:
            body, strict = json.loads(data), False
    except RecursionError:
        raise _too_deep(None) from None
    except ValueError as error:
        raise refusal(None, f"The body is not valid JSON: {error}.", "invalid_json") from None
    if not isinstance(body, dict):
        raise refusal(None, "The body must be a JSON object.", "invalid_json")

    # Strict JSON has no NaN, and a short body with few brackets cannot be deep.
    if not strict or len(data) > 1 << 14 or data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        for name, value in body.items():
            _check(name if strict else whole_characters(name), value, 2)
    if strict:
        return body, []
    repaired = whole_characters(body)
    return repaired, [name for name in repaired if name not in body or repaired[name] != body[name]]


def whole_characters(value: Any) -> Any:
    """Replace lone surrogates, which no tokenizer takes, wherever they are in a JSON value."""
    if isinstance(value, str):
        return _SURROGATE.sub("\ufffd", value)
    if isinstance(value, list):
        return [whole_characters(item) for item in value]
    if isinstance(value, dict):
        return {whole_characters(key): whole_characters(item) for key, item in value.items()}
    return value


def _check(field: str, value: Any, depth: int) -> None:
    if isinstance(value, dict | list):
        if depth > MAX_DEPTH:
            raise _too_deep(field)
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) is not str:
                _check(field, item, depth + 1)
    elif isinstance(value, float) and not math.isfinite(value):
        raise refusal(field, f"'{field}' holds {value}, which is not a finite number.")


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
