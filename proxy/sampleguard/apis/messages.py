"""Anthropic's Messages API. Its replies are read to detect faults, and pass through unchanged."""

from collections.abc import Mapping
from typing import Any, ClassVar

from sampleguard.apis import sse
from sampleguard.apis.base import Api, StreamWriter, error_type
from sampleguard.codec import Json, as_count, as_object, as_objects, as_text, encode
from sampleguard.errors import ApiError
from sampleguard.events import Call, Delta, Event, Usage, join

_FINISHES = {"max_tokens": "length", "tool_use": "tool_calls"}


class Messages(Api):
    name = "messages"
    path = "messages"
    prompt_field = "messages"
    system_field = "system"
    names: ClassVar[Mapping[str, str]] = {"stop": "stop_sequences"}

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        if whole:
            blocks = enumerate(as_objects(document.get("content")))
            delta = join([*(_read_block(*block) for block in blocks), _read_block(0, document)])
        else:
            block = as_object(document.get("delta") or document.get("content_block"))
            delta = _read_block(as_count(document.get("index")), block)
        counts = as_object(as_object(document.get("message") or document).get("usage"))
        usage = Usage(as_count(counts.get("input_tokens")), as_count(counts.get("output_tokens")))
        return Event((delta,), usage if counts else None, {}, raw, whole)

    def stream_writer(self, body: Json) -> StreamWriter:
        return _Relayed()

    def wants_structure(self, body: Json) -> bool:
        return bool(as_object(body.get("output_config")).get("format"))

    def error_body(self, error: ApiError) -> Json:
        ours: Json = {"type": error_type(error.status), "message": error.message}
        if error.param:
            ours["param"] = error.param
        return {"type": "error", "error": ours}

    def error_frame(self, error: ApiError) -> bytes:
        return sse.frame(self.error_body(error), "error")


class _Relayed(StreamWriter):
    def empty_event(self) -> bytes:
        return sse.frame({"type": "ping"}, "ping")


def _read_block(index: int, block: Json) -> Delta:
    calls: tuple[Call, ...] = ()
    if block.get("type") in ("tool_use", "input_json_delta"):
        arguments = as_text(block.get("partial_json")) or _as_json(block.get("input"))
        calls = (Call(index, name=as_text(block.get("name")), arguments=arguments),)
    reason = as_text(block.get("stop_reason"))
    finish = _FINISHES.get(reason, "stop") if reason else None
    return Delta(0, as_text(block.get("text")), as_text(block.get("thinking")), calls, finish)


def _as_json(value: Any) -> str:
    return encode(value).decode() if value else ""
