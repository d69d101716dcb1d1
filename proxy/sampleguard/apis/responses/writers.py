"""Writes a Responses reply: from a chat reply's events, or as the server sent it."""

import time
from typing import Any

from sampleguard.apis import sse
from sampleguard.apis.base import Api, Writer, is_overflow
from sampleguard.apis.blocks import BlockWriter, Kind
from sampleguard.apis.chat_form import ChatForm
from sampleguard.apis.responses import tools
from sampleguard.apis.responses.recent import RecentAnswers
from sampleguard.apis.responses.resource import new_id, new_response
from sampleguard.codec import Json, as_count, as_object, encode
from sampleguard.errors import ApiError
from sampleguard.events import Call, Event

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}
_PARTS = {"reasoning": "reasoning_text", "content": "output_text"}


class Translated(BlockWriter):
    def __init__(self, api: Api, form: ChatForm, recent: RecentAnswers) -> None:
        super().__init__(api, new_response(form.asked))
        self._output: list[Json] = self.document["output"]
        self._form = form
        self._recent = recent
        self._sequence = -1
        self._place: Json = {}
        """The fields that say which item an event is about."""
        self._delta_head = b""

    def begin(self) -> bytes:
        return self._frame("created", response=self.document) + self.idle()

    def idle(self) -> bytes:
        return self._frame("in_progress", response=self.document)

    def begin_block(self, kind: Kind) -> bytes:
        item: Json = {"id": new_id("msg"), "type": "message", "role": "assistant", "content": []}
        if kind == "reasoning":
            item = {"id": new_id("rs"), "type": "reasoning", "summary": [], "content": []}
        frames = self._add_item(item)
        self._place["content_index"] = 0
        # A frame is written for each token, so all of it that stays the same is encoded once.
        name = f"response.{_PARTS[kind]}.delta"
        head = {"type": name} | self._place | _logprobs(kind)
        self._delta_head = sse.frame(head, name).removesuffix(b"}\n\n")
        return frames + self._frame("content_part.added", **self._place, part=_part(kind, ""))

    def add_text(self, kind: Kind, text: str) -> bytes:
        self._sequence += 1
        values = (self._delta_head, self._sequence, encode(text))
        return b'%s,"sequence_number":%d,"delta":%s}\n\n' % values

    def end_block(self, kind: Kind, text: str) -> bytes:
        item, part = self._output[-1], _part(kind, text)
        item["content"] = [part]
        if kind == "content" and self._form.asked.get("store") is not False:
            self._recent.keep(self._form.credentials, item["id"], text)
        return (
            self._frame(f"{_PARTS[kind]}.done", **self._place, text=text, **_logprobs(kind))
            + self._frame("content_part.done", **self._place, part=part)
            + self._end_item()
        )

    def call(self, call: Call) -> bytes:
        head = self._form.item_heads.get(call.name, {"type": "function_call", "name": call.name})
        item = {"id": new_id("fc"), "call_id": call.id, **head}
        if head["type"] == "tool_search_call":
            return self._add_item(item | {"arguments": tools.given(call)}) + self._end_item()
        field, text, named = "arguments", call.arguments, {"name": head["name"]}
        if head["type"] == "custom_tool_call":
            field, text, named = "input", tools.free_text(call), {}
        frames, kind = self._add_item(item | {field: ""}), f"{head['type']}_{field}"
        self._output[-1][field] = text
        return (
            frames
            + self._frame(f"{kind}.delta", **self._place, delta=text)
            + self._frame(f"{kind}.done", **self._place, **named, **{field: text})
            + self._end_item()
        )

    def end(self) -> bytes:
        reason, usage = _INCOMPLETE.get(self.last.finish or ""), self.usage
        status = "incomplete" if reason else "completed"
        thought = as_object(usage.raw_json.get("completion_tokens_details")).get("reasoning_tokens")
        self.document |= {
            "status": status,
            "completed_at": None if reason else int(time.time()),
            "incomplete_details": reason and {"reason": reason},
            "usage": {
                "input_tokens": usage.prompt,
                "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                "output_tokens": usage.completion,
                "output_tokens_details": {"reasoning_tokens": as_count(thought)},
                "total_tokens": usage.prompt + usage.completion,
            },
        }
        return self._frame(status, response=self.document)

    def fail(self, error: ApiError) -> bytes:
        """The SDKs raise on the `error` event. Codex reads only `response.failed`."""
        frames = self.write(Event())
        self._sequence += 1
        frames += error_frame(self._api, error, self._sequence)
        code = "context_length_exceeded" if is_overflow(error) else "server_error"
        self.document |= {"status": "failed", "error": {"code": code, "message": error.message}}
        return frames + self._frame("failed", response=self.document)

    def release(self) -> None:
        self.close_block()  # This keeps half an answer, to which the next turn may refer.

    def _add_item(self, item: Json) -> bytes:
        self._place = {"item_id": item["id"], "output_index": len(self._output)}
        self._output.append(item | {"status": "in_progress"})
        return self._item_frame("added")

    def _end_item(self) -> bytes:
        cut = self.last.finish in _INCOMPLETE
        self._output[-1]["status"] = "incomplete" if cut else "completed"
        return self._item_frame("done")

    def _item_frame(self, step: str) -> bytes:
        index = len(self._output) - 1
        return self._frame(f"output_item.{step}", output_index=index, item=self._output[-1])

    def _frame(self, kind: str, /, **fields: Any) -> bytes:
        self._sequence += 1
        name = f"response.{kind}"
        return sse.frame({"type": name, "sequence_number": self._sequence, **fields}, name)


class Relayed(Writer):
    """The SDKs need `response.created` first and once. If ours came first, theirs is dropped."""

    def __init__(self, api: Api, body: Json) -> None:
        super().__init__(api)
        self._begun = self._begun_by_us = False
        self._sequence = 0
        self._response = new_response(body)

    def write(self, event: Event) -> bytes:
        document = event.raw_json
        self._sequence = as_count(document.get("sequence_number")) or self._sequence
        if document.get("type") == "response.created":
            self._response |= as_object(document.get("response"))
            if self._begun_by_us:
                return b""
        self._begun |= bool(document)
        return event.raw or b""

    def empty_event(self) -> bytes:
        kind = "response.in_progress" if self._begun else "response.created"
        self._begun_by_us |= not self._begun
        self._begun = True
        document = {"type": kind, "sequence_number": self._sequence, "response": self._response}
        return sse.frame(document, kind)


def error_frame(api: Api, error: ApiError, sequence: int = 0) -> bytes:
    # The API's own event is flat. The SDKs raise only on an `error` key, so it has both.
    body = api.error_body(error)
    return sse.frame(body["error"] | body | {"type": "error", "sequence_number": sequence}, "error")


def _part(kind: Kind, text: str) -> Json:
    part = {"type": _PARTS[kind], "text": text}
    return part if kind == "reasoning" else part | {"annotations": [], "logprobs": []}


def _logprobs(kind: Kind) -> Json:
    return {} if kind == "reasoning" else {"logprobs": []}
