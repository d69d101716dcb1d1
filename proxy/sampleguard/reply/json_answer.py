"""Delivers the JSON in an answer alone, for a server that cannot enforce a format.

deciding   Too little has come to tell how the answer begins.
streaming  It began with JSON, perhaps in a fence. That goes out as it comes, and nothing after it.
holding    It began with prose. At its end, the longest JSON in it goes out, or else all of it.
"""

import json
import re

from msgspec.structs import replace

from sampleguard.codec import is_json
from sampleguard.events import Delta

_START = re.compile(r"\s*(?:```\w*\s*)?(?=\{\s*[\"}]|\[\s*[\"{\[])")
_MAY_START = re.compile(r"\s*(?:`{0,2}|(?:```\w*\s*)?(?:[{\[]\s*)?)\Z")
_LONGEST_START = 200
_STRUCTURE = re.compile(r'["\\{}\[\]]')
_OPENERS = re.compile(r"[{\[]")
_FENCED = re.compile(r"```\w*+\n(.*?)```", re.DOTALL)
_LIKE_JSON = re.compile(r'[\[\s]*+\{\s*+"|\[\s*+"')
_MOST_TRIES = 64


class JsonAlone:
    def __init__(self) -> None:
        self._state = "deciding"
        self._held: list[str] = []
        self._brackets = _Brackets()

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        text = delta.content
        if self._state != "streaming":
            self._held.append(text)
            text = self._decide() if self._state == "deciding" else ""
        if self._state == "streaming":
            text = "" if self._brackets.closed else self._brackets.until_closed(text)
        elif last:
            text = _json_in("".join(self._held))
        return replace(delta, content=text)

    def _decide(self) -> str:
        text = "".join(self._held)
        if start := _START.match(text[:_LONGEST_START]):
            self._state = "streaming"
            return text[start.end() :]
        if len(text) >= _LONGEST_START or not _MAY_START.match(text):
            self._state = "holding"
        return ""


class _Brackets:
    """Follows text that begins with a bracket, until that is closed."""

    def __init__(self) -> None:
        self.closed = False
        self._depth = 0
        self._in_string = False
        self._escaped = -1
        """The position, in the next text, of a character that a backslash escapes."""

    def until_closed(self, text: str) -> str:
        for mark in _STRUCTURE.finditer(text):
            if mark.start() == self._escaped:
                continue
            if mark[0] == '"':
                self._in_string = not self._in_string
            elif mark[0] == "\\":
                self._escaped = mark.end()
            elif not self._in_string:
                self._depth += 1 if mark[0] in "{[" else -1
                if not self._depth:
                    self.closed = True
                    return text[: mark.end()]
        self._escaped = max(self._escaped - len(text), -1)
        return text


def _json_in(text: str) -> str:
    if is_json(text):
        return text.strip()
    if (fenced := _FENCED.search(text)) and is_json(fenced[1]):
        return fenced[1].strip()
    found, at = [], 0
    for _ in range(_MOST_TRIES):
        if not (opener := _OPENERS.search(text, at)):
            break
        try:
            at = json.JSONDecoder().raw_decode(text, opener.start())[1]
            found.append(text[opener.start() : at])
        except json.JSONDecodeError as error:
            at = max(error.pos, opener.end())
            if _LIKE_JSON.match(text, opener.start()):  # A piece of broken JSON is not the answer.
                at = opener.start() + len(_Brackets().until_closed(text[opener.start() :]))
        except (ValueError, RecursionError):
            break
    # In prose, `[1]` is more likely a footnote than the answer.
    return max((each for each in found if '"' in each or "," in each), key=len, default=text)
