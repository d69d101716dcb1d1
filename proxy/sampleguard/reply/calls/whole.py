"""Tool calls that a client can use: whole, with ids, typed arguments and a true finish reason.

The pieces of each call are held until the choice ends, since only whole arguments can be checked.
"""

import re
import secrets
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from sampleguard.codec import Json, encode, is_json
from sampleguard.events import Call, Delta, join_call
from sampleguard.reply.calls import json_text
from sampleguard.reply.calls.arguments import typed
from sampleguard.reply.schemas import first_mistake, violates

_LOOP = 8
_LONGEST_ROUND = 8
_MOST_BLANKS = 2000
_NAME_IN_MARKUP = re.compile(r"\s*(?:functions\.)?([\w.-]+)\s*(?:[<\[].*|:\d+)?", re.DOTALL)
FROM_TEXT = 1 << 32
"""Calls that were found in the text are numbered from here, apart from the server's own."""


class Calls:
    def __init__(
        self, tools: Mapping[str, Json], *, fresh_ids: bool, looped: Callable[[], bool] = bool
    ) -> None:
        """`looped` hears of calls or blanks that repeat, and returns whether to end the reply."""
        self._looped = looped
        self._tools = tools
        self._fresh_ids = fresh_ids
        self._calls: list[list[Call]] = []
        self._seen: list[object] = []
        self._blanks = 0
        self._by_index: dict[int, list[Call]] = {}

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if not (delta.calls or (last and self._calls)):
            return delta
        for piece in delta.calls:
            self._add(piece)
        content = "" if delta.calls and delta.content.isspace() else delta.content
        if (kept := self._before_repeats(last=last)) and self._looped():
            del self._calls[kept:]
            delta, last = replace(delta, finish="tool_calls"), True
        elif self._blanks >= _MOST_BLANKS and not last and self._looped():
            delta, last = replace(delta, finish="length"), True
        if not last:
            return replace(delta, content=content, calls=())

        calls = [self._named(join_call(pieces)) for pieces in self._calls]
        # A server that parses a call cut before its first argument fills in `{}`.
        newest = calls[-1]
        unfinished = not is_json(newest.arguments) or (
            newest.arguments == "{}" and newest.index < FROM_TEXT
        )
        cut = delta.finish is None or (delta.finish == "length" and unfinished)
        finish = delta.finish
        if finish in ("stop", "tool_calls") and self._breaks_off(newest):
            cut, finish = True, "length"  # Some servers do not say that they cut a call.
        calls = [call if cut and call is newest else self._repaired(call) for call in calls]
        ready = tuple(self._numbered(*each) for each in enumerate(_usable(calls)))
        if not cut and finish in ("stop", "length", "tool_calls"):
            finish = "tool_calls" if ready else "stop"
        return replace(delta, content=content, calls=ready, finish=finish)

    def _add(self, piece: Call) -> None:
        pieces = self._by_index.get(piece.index)
        # Some servers give every call the index 0, and tell them apart only by id.
        if not pieces or (piece.name and pieces[0].name and piece.id not in ("", pieces[0].id)):
            pieces = self._by_index[piece.index] = []
            self._calls.append(pieces)
        pieces.append(piece)
        self._blanks = 0 if piece.arguments.strip() else self._blanks + len(piece.arguments)

    def _before_repeats(self, *, last: bool) -> int:
        """How many calls to keep if a call, or a round of calls, repeats. Otherwise 0."""
        seen = self._seen = [] if last else self._seen
        for pieces in self._calls[len(seen) : -1]:  # The newest may be unfinished.
            call = join_call(pieces)
            # A server may open several calls before it sends their arguments.
            seen.append(_identity(call) if last or is_json(call.arguments) else len(seen))
            for size in range(1, _LONGEST_ROUND + 1):
                if seen[-size * _LOOP :] == seen[-size:] * _LOOP:
                    return len(seen) - size * (_LOOP - 1)
        return 0

    def _named(self, call: Call) -> Call:
        """A server's parser may leave the marks around a tool's name in it."""
        found = call.name not in self._tools and _NAME_IN_MARKUP.fullmatch(call.name)
        return replace(call, name=found[1]) if found and found[1] in self._tools else call

    def _breaks_off(self, call: Call) -> bool:
        """Whether its JSON is left open, and more is missing than the closing braces."""
        if not call.name or is_json(call.arguments) or not json_text.is_open(call.arguments):
            return False
        try:
            closed = json_text.loads(call.arguments)
        except ValueError:
            return True
        return call.arguments[-1].isdigit() or violates(closed, self._tools.get(call.name))

    def _repaired(self, call: Call) -> Call:
        """Arguments that are right keep their text."""
        schema = self._tools.get(call.name, {})
        try:
            given = json_text.loads(call.arguments or "{}")
            right = typed(given, [schema, {"type": "object"}], schema)
            # `typed` knows only part of JSON Schema, so the validator has the last word.
            same = encode(right) == encode(given)
            if same or (type(given) is dict and first_mistake(given, schema) == ""):
                right = given
            if right is given and is_json(call.arguments):
                return call
            return replace(call, arguments=encode(right).decode())
        except (ValueError, RecursionError):
            return call

    def _numbered(self, index: int, call: Call) -> Call:
        given = "" if self._fresh_ids else call.id
        return replace(call, index=index, id=given or f"call_{secrets.token_hex(12)}")


def _usable(calls: list[Call]) -> list[Call]:
    """Less those with no name, and those that the server both parsed and left in the text."""
    parsed = {_identity(call) for call in calls if call.index < FROM_TEXT}
    return [
        call
        for call in calls
        if (call.name or call.raw_json.get("type") not in (None, "function"))
        and (call.index < FROM_TEXT or _identity(call) not in parsed)
    ]


def _identity(call: Call) -> tuple[str, str]:
    return call.name, "".join(call.arguments.split())
