"""Writes a Messages reply: from a chat reply's events, or as the server sent it."""

import secrets
from typing import Any

from sampleguard.apis import sse
from sampleguard.apis.base import Api, Writer
from sampleguard.apis.blocks import BlockWriter, Kind
from sampleguard.codec import Json, as_text, decode_object, encode
from sampleguard.events import Call

_REASONS = {"length": "max_tokens", "tool_calls": "tool_use", "content_filter": "refusal"}
_BLOCKS = {"reasoning": "thinking", "content": "text"}


class Translated(BlockWriter):
    def __init__(self, api: Api, body: Json) -> None:
        self._blocks: list[Json] = []
        message = {
            "id": f"msg_{secrets.token_hex(12)}",
            "type": "message",
            "role": "assistant",
            "model": as_text(body.get("model")),
            "content": self._blocks,
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": 0, "output_tokens": 0},  # Chat tells these only at the end.
        }
        super().__init__(api, message)
        self._delta_head = b""

    def begin(self) -> bytes:
        return _frame("message_start", message=self.document)

    def idle(self) -> bytes:
        return _frame("ping")

    def begin_block(self, kind: Kind) -> bytes:
        name = _BLOCKS[kind]
        signature = {"signature": ""} if kind == "reasoning" else {}
        frame = self._start({"type": name, name: "", **signature})
        # A frame is written for each token, so all of it that stays the same is encoded once.
        empty = self._delta({"type": f"{name}_delta", name: ""})
        self._delta_head = empty.removesuffix(b'""}}\n\n')
        return frame

    def add_text(self, kind: Kind, text: str) -> bytes:
        return b"%s%s}}\n\n" % (self._delta_head, encode(text))

    def end_block(self, kind: Kind, text: str) -> bytes:
        self._blocks[-1][_BLOCKS[kind]] = text
        return self._stop()

    def call(self, call: Call) -> bytes:
        if (given := decode_object(call.arguments)) is None:
            if self.last.finish != "tool_calls":
                return b""  # It was cut, and this API has no form for half a call.
            given = {"invalid_arguments": call.arguments}
        frames = self._start({"type": "tool_use", "id": call.id, "name": call.name, "input": {}})
        self._blocks[-1]["input"] = given
        delta = {"type": "input_json_delta", "partial_json": encode(given).decode()}
        return frames + self._delta(delta) + self._stop()

    def end(self) -> bytes:
        sequence = as_text(self.last.raw_json.get("stop_reason")) or None
        reason = _REASONS.get(self.last.finish or "", "stop_sequence" if sequence else "end_turn")
        ending = {"stop_reason": reason, "stop_sequence": sequence}
        cached = min(self.usage.cached, self.usage.prompt)
        usage = {"input_tokens": self.usage.prompt - cached, "output_tokens": self.usage.completion}
        usage |= {"cache_read_input_tokens": cached} if cached else {}
        self.document |= {**ending, "usage": usage}
        return _frame("message_delta", delta=ending, usage=usage) + _frame("message_stop")

    def _start(self, block: Json) -> bytes:
        self._blocks.append(block)
        return _frame("content_block_start", index=len(self._blocks) - 1, content_block=block)

    def _delta(self, delta: Json) -> bytes:
        return _frame("content_block_delta", index=len(self._blocks) - 1, delta=delta)

    def _stop(self) -> bytes:
        return _frame("content_block_stop", index=len(self._blocks) - 1)


class Relayed(Writer):
    def empty_event(self) -> bytes:
        return _frame("ping")


def _frame(kind: str, /, **fields: Any) -> bytes:
    return sse.frame({"type": kind, **fields}, kind)
