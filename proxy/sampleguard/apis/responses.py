"""OpenAI's Responses API. Its replies are read to detect faults, and pass through unchanged."""

import secrets
import time
from collections.abc import Mapping
from typing import ClassVar

from sampleguard.apis import sse
from sampleguard.apis.base import Api, StreamWriter
from sampleguard.codec import Json, as_count, as_object, as_objects, as_text
from sampleguard.errors import ApiError
from sampleguard.events import Call, Delta, Event, Usage

_FINISHES = {"completed": "stop", "incomplete": "length", "failed": "error", "error": "error"}


class Responses(Api):
    name = "responses"
    path = "responses"
    prompt_field = "input"
    system_field = "instructions"
    names: ClassVar[Mapping[str, str]] = {"max_tokens": "max_output_tokens"}

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        if whole:
            return Event((_read_output(document),), _usage(document), {}, raw, whole)
        kind = as_text(document.get("type")).removeprefix("response.")
        text = as_text(document.get("delta"))
        if kind == "output_text.delta":
            delta = Delta(content=text)
        elif kind in ("reasoning_text.delta", "reasoning_summary_text.delta"):
            delta = Delta(reasoning=text)
        elif kind == "function_call_arguments.delta":
            delta = Delta(calls=(Call(as_count(document.get("output_index")), arguments=text),))
        else:
            delta = Delta(finish=_FINISHES.get(kind))
        return Event((delta,), _usage(as_object(document.get("response"))), document, raw)

    def stream_writer(self, body: Json) -> StreamWriter:
        return _Relayed(as_text(body.get("model")))

    def wants_structure(self, body: Json) -> bool:
        return _has_format(body) or super().wants_structure(body)

    def nested_fields(self, body: Json) -> list[str]:
        return ["text.format"] if _has_format(body) else []

    def error_frame(self, error: ApiError) -> bytes:
        # The API's own event is flat. The SDKs raise only on an `error` key, so it has both.
        body = self.error_body(error)
        return sse.frame(body["error"] | body | {"type": "error"}, "error")


class _Relayed(StreamWriter):
    """The SDKs need `response.created` first and once. If ours came first, theirs is dropped."""

    def __init__(self, model: str) -> None:
        self._begun = self._begun_by_us = False
        self._sequence = 0
        self._response: Json = {
            "id": f"resp_{secrets.token_hex(12)}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "status": "in_progress",
            "output": [],
            "tools": [],
            "tool_choice": "auto",
            "parallel_tool_calls": True,
        }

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


def _has_format(body: Json) -> bool:
    wanted = as_object(as_object(body.get("text")).get("format"))
    return wanted.get("type") not in (None, "text")


def _read_output(response: Json) -> Delta:
    text: dict[str, str] = {"message": "", "reasoning": ""}
    calls = []
    for position, item in enumerate(as_objects(response.get("output"))):
        kind = as_text(item.get("type"))
        if kind in text:
            parts = as_objects(item.get("content")) or as_objects(item.get("summary"))
            text[kind] += "".join(as_text(part.get("text")) for part in parts)
        else:
            calls.append(Call(position, arguments=as_text(item.get("arguments"))))
    finish = _FINISHES.get(as_text(response.get("status")), "error")
    return Delta(0, text["message"], text["reasoning"], tuple(calls), finish)


def _usage(response: Json) -> Usage | None:
    if usage := as_object(response.get("usage")):
        return Usage(as_count(usage.get("input_tokens")), as_count(usage.get("output_tokens")))
    return None
