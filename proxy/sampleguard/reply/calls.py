"""Gives each tool call an id, and sets the finish reason by whether the last call is complete."""

import secrets

from msgspec.structs import replace

from sampleguard.codec import is_json
from sampleguard.events import Call, Delta


class Calls:
    def __init__(self, *, fresh_ids: bool) -> None:
        self._fresh_ids = fresh_ids
        self._arguments: dict[int, list[str]] = {}

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if delta.calls:
            content = "" if delta.content.isspace() else delta.content
            delta = replace(delta, content=content, calls=tuple(map(self._note, delta.calls)))
        if self._arguments and delta.finish in ("stop", "length"):
            arguments = "".join(self._arguments[max(self._arguments)])
            # A server that parses a call cut before its first argument fills in `{}`.
            cut = delta.finish == "length" and (arguments == "{}" or not is_json(arguments))
            delta = replace(delta, finish="length" if cut else "tool_calls")
        return delta

    def _note(self, call: Call) -> Call:
        first = call.index not in self._arguments
        self._arguments.setdefault(call.index, []).append(call.arguments)
        if first and (self._fresh_ids or not call.id):
            return replace(call, id=f"call_{secrets.token_hex(12)}")
        return replace(call, id="") if self._fresh_ids and not first else call
