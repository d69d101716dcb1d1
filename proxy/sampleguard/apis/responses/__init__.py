"""OpenAI's Responses API."""

import sys
from collections.abc import Mapping
from typing import ClassVar

from sampleguard.apis.base import Api, Writer, is_overflow
from sampleguard.apis.chat_form import ChatForm
from sampleguard.apis.responses import writers
from sampleguard.apis.responses.recent import RecentAnswers
from sampleguard.apis.responses.request import Reading, is_reference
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
    thinking_field = "reasoning"
    translatable = True

    def __init__(self) -> None:
        self._recent = RecentAnswers()

    def translate(self, body: Json, credentials: str = "") -> ChatForm:
        return Reading(body, credentials, self._recent)

    def referred_bytes(self, body: Json, credentials: str) -> int:
        items = (each for each in as_objects(body.get("input")) if is_reference(each))
        answers = (self._recent.get((credentials, as_text(each.get("id")))) for each in items)
        return sum(map(sys.getsizeof, filter(None, answers)))

    def translated_writer(self, translation: ChatForm) -> Writer:
        return writers.Translated(self, translation, self._recent)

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

    def writer(self, body: Json) -> Writer:
        return writers.Relayed(self, body)

    def wants_structure(self, body: Json) -> bool:
        return bool(self.nested_fields(body)) or super().wants_structure(body)

    def nested_fields(self, body: Json) -> list[str]:
        wanted = as_object(as_object(body.get("text")).get("format"))
        return [] if wanted.get("type") in (None, "text") else ["text.format"]

    def error_body(self, error: ApiError) -> Json:
        fields = super().error_body(error)["error"]
        param = {"messages": "input", **self.names}.get(as_text(fields["param"]), fields["param"])
        # Some servers give the status as the code, which this API's clients cannot parse.
        code = fields["code"] if isinstance(fields["code"], str) else error.code
        code = "context_length_exceeded" if is_overflow(error) else code
        return {"error": fields | {"code": code, "param": param}}

    def error_frame(self, error: ApiError) -> bytes:
        return writers.error_frame(self, error)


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
        prompt, completion = usage.get("input_tokens"), usage.get("output_tokens")
        cached = as_object(usage.get("input_tokens_details")).get("cached_tokens")
        return Usage(as_count(prompt), as_count(completion), cached=as_count(cached))
    return None
