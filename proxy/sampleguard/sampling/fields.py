"""A caller's values, read under any of their aliases and converted to the right type."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct

from sampleguard.codec import Json
from sampleguard.errors import ApiError, refusal

MAX_STOPS = 64
MAX_STOP_LENGTH = 256

_DECIMAL = re.compile(r" ?[-+]?(\d{1,40}\.?\d{0,60}|\.\d{1,60})([eE][-+]?\d{1,3})? ?", re.ASCII)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


def number(field: str, value: Any) -> float:
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        value = float(value)
    if type(value) not in (int, float) or not abs(value) < 1e308:
        raise wrong_type(field, "a finite number")
    return value  # type: ignore[no-any-return]


def integer(field: str, value: Any) -> int:
    if isinstance(value, str) and _DECIMAL.fullmatch(value):
        value = int(value) if value.strip().lstrip("+-").isdigit() else float(value)
    if type(value) is float and math.isfinite(value) and value.is_integer():
        return int(value)
    if type(value) is not int:
        raise wrong_type(field, "a whole number")
    return value


def boolean(field: str, value: Any) -> bool:
    if type(value) is bool:
        return value
    if not isinstance(value, str | int) or str(value).lower() not in _BOOLEANS:
        raise wrong_type(field, "true or false")
    return _BOOLEANS[str(value).lower()]


def strings(field: str, value: Any) -> list[str]:
    listed = [value] if isinstance(value, str) else value
    if not isinstance(listed, list) or not all(isinstance(item, str) for item in listed):
        raise wrong_type(field, "a string or a list of strings")
    if len(listed) > MAX_STOPS or any(len(item) > MAX_STOP_LENGTH for item in listed):
        limit = f"at most {MAX_STOPS} strings of {MAX_STOP_LENGTH} characters"
        raise refusal(field, f"'{field}' may hold {limit}.")
    return [item for item in listed if item]


def wrong_type(field: str, wanted: str) -> ApiError:
    return refusal(field, f"'{field}' must be {wanted}.", "invalid_type")


_READERS: Mapping[str, Callable[[str, Any], Any]] = {
    "temperature": number,
    "top_p": number,
    "top_k": integer,
    "min_p": number,
    "presence_penalty": number,
    "frequency_penalty": number,
    "repetition_penalty": number,
    "max_tokens": integer,
    "seed": integer,
    "do_sample": boolean,
    "n": integer,
    "stop": strings,
    "stream": boolean,
}

# The aliases of each field. If a caller gives several, the first listed here wins.
SPELLINGS: Mapping[str, tuple[str, ...]] = {field: (field,) for field in _READERS} | {
    "max_tokens": (
        "max_completion_tokens",
        "max_output_tokens",
        "max_tokens",
        "max_new_tokens",
        "n_predict",
        "num_predict",
    ),
    "repetition_penalty": ("repetition_penalty", "repeat_penalty"),
    "seed": ("seed", "rng_seed", "random_seed"),
    "stop": ("stop", "stop_sequences"),
}
FIELD_OF = {spelling: field for field, spellings in SPELLINGS.items() for spelling in spellings}


class Asked(Struct, frozen=True):
    spelling: str
    value: Any


def read(body: Json) -> dict[str, Asked]:
    """The caller's sampling values, by our names for them. A null is as good as absent."""
    asked: dict[str, Asked] = {}
    for spelling, value in body.items():
        if value is not None and (field := FIELD_OF.get(spelling)):
            found, order = Asked(spelling, _READERS[field](spelling, value)), SPELLINGS[field]
            if field not in asked or order.index(spelling) < order.index(asked[field].spelling):
                asked[field] = found
    for name, kind, wanted in _SHAPES:
        if (value := body.get(name)) is not None and type(value) is not kind:
            raise wrong_type(name, wanted)
    return asked


def wants_stream(asked: Mapping[str, Asked]) -> bool:
    return "stream" in asked and asked["stream"].value


_SHAPES: tuple[tuple[str, type, str], ...] = (
    ("model", str, "a string"),
    ("messages", list, "a list of messages"),
    ("tools", list, "a list of tools"),
    ("chat_template_kwargs", dict, "an object"),
    ("stream_options", dict, "an object"),
    ("response_format", dict, "an object"),
)
