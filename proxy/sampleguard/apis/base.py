"""What the proxy needs to know of an API."""

import re
from collections.abc import Mapping
from typing import ClassVar, Literal

from sampleguard.apis import sse
from sampleguard.apis.chat_form import ChatForm
from sampleguard.codec import Json, as_object
from sampleguard.errors import ApiError
from sampleguard.events import Event

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}
# In the words of the proxy and vLLM, of llama.cpp, and of OVMS.
_OVERFLOW = re.compile(
    "maximum context length|exceeds the available context|exceeds model max|Input length exceeds"
)
_PROMPT_SIZE = re.compile(
    r"(?:prompt tokens:|resulted in) (\d{1,9})|\b(\d{1,9}) (?:input tokens|in the messages)"
)
_CONTEXT_SIZE = re.compile(
    r"(?:context length is |max length: |graph config: |max_model_len=(?:\w+=)?)(\d{1,9})"
)


class Writer:
    """Writes one reply to its caller. This one passes on the bytes that the server sent."""

    def __init__(self, api: "Api") -> None:
        self._api = api

    def whole(self, event: Event) -> bytes:
        """An unstreamed reply. The other methods write a stream."""
        return event.raw or b""

    def write(self, event: Event) -> bytes:
        return event.raw or b""

    def empty_event(self) -> bytes:
        """An event that adds nothing to the reply, to keep a silent stream open."""
        raise NotImplementedError

    def close(self) -> bytes:
        return b""

    def fail(self, error: ApiError) -> bytes:
        return self._api.error_frame(error)

    def release(self) -> None:
        """Called last for a stream, whether it ended, failed or lost its caller."""


class Api:
    name: ClassVar[str]
    path: ClassVar[str]
    prompt_field: ClassVar[str]
    raw_prompt: ClassVar[bool] = False
    """Its prompt meets no chat template, so its reply has no reasoning and no tool calls."""
    system_field: ClassVar[str] = ""
    """Where the system prompt goes, if it is not one of the messages."""
    thinking_field: ClassVar[Literal["reasoning_effort", "reasoning", "thinking"]] = (
        "reasoning_effort"
    )
    names: ClassVar[Mapping[str, str]] = {}
    """Sampling fields that this API calls by a name of its own."""
    takes_aliases: ClassVar[bool] = False
    """Servers read sampling fields under further names here."""
    translatable: ClassVar[bool] = False
    """It can be served by way of chat. Served by the server's own route, its reply is relayed."""

    # Requests.

    def translate(self, body: Json, credentials: str = "") -> ChatForm:
        """Only requests with the same `credentials` can refer to each other's answers."""
        raise NotImplementedError

    def referred_bytes(self, body: Json, credentials: str) -> int:
        """The memory taken by the earlier answers that a translation would put in."""
        return 0

    def as_chat_headers(self, headers: Mapping[str, str]) -> Mapping[str, str]:
        """The headers to add to a translated request."""
        return {}

    def wants_structure(self, body: Json) -> bool:
        """Whether the request asks for JSON or another constrained format."""
        return as_object(body.get("response_format")).get("type") not in (None, "text")

    def nested_fields(self, body: Json) -> list[str]:
        """The dotted names of what the request asks for below its top level."""
        return []

    # Replies.

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        raise NotImplementedError

    def writer(self, body: Json) -> Writer:
        raise NotImplementedError

    def translated_writer(self, translation: ChatForm) -> Writer:
        raise NotImplementedError

    # Errors.

    def error_body(self, error: ApiError) -> Json:
        code = "context_length_exceeded" if is_overflow(error) else error.code
        ours = {"type": error_type(error.status), "param": error.param, "code": code}
        theirs = {key: value for key, value in error.theirs.items() if value is not None}
        return {"error": ours | theirs | {"message": error.message}}

    def error_frame(self, error: ApiError) -> bytes:
        return sse.frame(self.error_body(error))


def error_type(status: int) -> str:
    return _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")


def is_overflow(error: ApiError) -> bool:
    """Whether the prompt did not fit the context. Agents compact when they are told so."""
    return error.status == 400 and bool(_OVERFLOW.search(error.message))


def sizes_in(message: str) -> tuple[int, int]:
    """The tokens of the prompt, and the most that are allowed. Each is 0 if it is not stated."""
    prompt, most = _PROMPT_SIZE.search(message), _CONTEXT_SIZE.search(message)
    return int(prompt[1] or prompt[2]) if prompt else 0, int(most[1]) if most else 0
