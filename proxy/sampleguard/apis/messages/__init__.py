"""Anthropic's Messages API."""

from collections.abc import Mapping
from typing import ClassVar

from sampleguard.apis import sse
from sampleguard.apis.base import Api, Writer, error_type, is_overflow, sizes_in
from sampleguard.apis.chat_form import ChatForm
from sampleguard.apis.messages import writers
from sampleguard.apis.messages.request import Reading
from sampleguard.codec import Json, as_count, as_object, as_objects, as_text, encode
from sampleguard.errors import ApiError
from sampleguard.events import Call, Delta, Event, Usage, join

_FINISHES = {"max_tokens": "length", "tool_use": "tool_calls"}
_PARTS_OF_PROMPT = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class Messages(Api):
    name = "messages"
    path = "messages"
    prompt_field = "messages"
    system_field = "system"
    names: ClassVar[Mapping[str, str]] = {"stop": "stop_sequences"}
    thinking_field = "thinking"
    translatable = True

    def translate(self, body: Json, credentials: str = "") -> ChatForm:
        return Reading(body)

    def translated_writer(self, translation: ChatForm) -> Writer:
        return writers.Translated(self, translation.asked)

    def as_chat_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        key = headers.get("X-Api-Key")
        return {"Authorization": f"Bearer {key}"} if key and "Authorization" not in headers else {}

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        if whole:
            blocks = enumerate(as_objects(document.get("content")))
            delta = join([*(_read_block(*block) for block in blocks), _read_block(0, document)])
        else:
            block = as_object(document.get("delta") or document.get("content_block"))
            delta = _read_block(as_count(document.get("index")), block)
        counts = as_object(as_object(document.get("message") or document).get("usage"))
        fresh, written, cached = (as_count(counts.get(name)) for name in _PARTS_OF_PROMPT)
        usage = Usage(fresh + written + cached, as_count(counts.get("output_tokens")), {}, cached)
        return Event((delta,), usage if counts else None, {}, raw, whole)

    def writer(self, body: Json) -> Writer:
        return writers.Relayed(self)

    def wants_structure(self, body: Json) -> bool:
        return bool(as_object(body.get("output_config")).get("format"))

    def error_body(self, error: ApiError) -> Json:
        ours: Json = {"type": error_type(error.status), "message": error.message}
        if is_overflow(error):  # Claude Code looks for these words, and reads the numbers.
            prompt, most = sizes_in(error.message)
            sizes = f": {prompt} tokens > {most} maximum" if prompt and most else ""
            ours["message"] = f"prompt is too long{sizes}. {error.message}"
        if error.param:
            ours["param"] = error.param
        if error.code == "invalid_output":  # No type of this API tells it from a bad request.
            ours["code"] = error.code
        return {"type": "error", "error": ours}

    def error_frame(self, error: ApiError) -> bytes:
        return sse.frame(self.error_body(error), "error")


def _read_block(index: int, block: Json) -> Delta:
    calls: tuple[Call, ...] = ()
    if block.get("type") in ("tool_use", "input_json_delta"):
        whole = encode(block["input"]).decode() if block.get("input") else ""
        arguments = as_text(block.get("partial_json")) or whole
        calls = (Call(index, name=as_text(block.get("name")), arguments=arguments),)
    reason = as_text(block.get("stop_reason"))
    finish = _FINISHES.get(reason, "stop") if reason else None
    return Delta(0, as_text(block.get("text")), as_text(block.get("thinking")), calls, finish)
