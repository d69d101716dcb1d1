"""JSON as models write it: inside other text, and sometimes a brace off."""

import json
import re
from typing import Any

from sampleguard.codec import whole_characters

STRING = r'"(?:[^"\\]|\\.)*+"'
_TOKENS = re.compile(rf'{STRING}|["{{}}\[\]]', re.DOTALL)
_CLOSERS = {"{": "}", "[": "]"}


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_LENIENT = json.JSONDecoder(strict=False, parse_constant=_no_constant)  # Allows raw line breaks.


def is_open(text: str) -> bool:
    """Whether an object's text ends inside a string or brackets."""
    marks = [token for token in _TOKENS.findall(text) if len(token) == 1]
    depth = sum((mark in "{[") - (mark in "}]") for mark in marks)
    return text.lstrip().startswith("{") and ('"' in marks or depth > 0)


def loads(text: str) -> Any:
    """Decode, after closing what is left open or dropping extra braces at the end.

    Raises ValueError for anything worse, such as a string that never ends.
    """
    text = text.strip()
    open_now: list[str] = []
    for token in _TOKENS.finditer(text):
        if token[0] in _CLOSERS:
            open_now.append(_CLOSERS[token[0]])
        elif token[0] == '"':
            raise ValueError("a string is not closed")
        elif token[0] in "}]" and open_now:
            open_now.pop()
            if not open_now and not text[token.end() :].strip("}] \n"):
                text = text[: token.end()]
            if not open_now:
                break
    try:
        return whole_characters(_LENIENT.decode(text + "".join(reversed(open_now))))
    except RecursionError:
        raise ValueError("nested too deeply") from None
