"""What the proxy needs to know of an API."""

from collections.abc import Mapping
from typing import ClassVar

from sampleguard.apis import sse
from sampleguard.codec import Json, as_object
from sampleguard.errors import ApiError
from sampleguard.events import Event

_ERROR_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class StreamWriter:
    """Writes one reply's events. This one passes on the bytes that the server sent."""

    def write(self, event: Event) -> bytes:
        return event.raw or b""

    def empty_event(self) -> bytes:
        """An event that adds nothing to the reply, to keep a silent stream open."""
        raise NotImplementedError

    def close(self) -> bytes:
        return b""


class Api:
    name: ClassVar[str]
    path: ClassVar[str]
    prompt_field: ClassVar[str]
    system_field: ClassVar[str] = ""
    """Where the system prompt goes, if it is not one of the messages."""
    names: ClassVar[Mapping[str, str]] = {}
    """Sampling fields that this API calls by a name of its own."""
    rewritable: ClassVar[bool] = False
    """Whether the proxy may rewrite replies. If not, it only reads them, to detect faults."""

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        raise NotImplementedError

    def stream_writer(self, body: Json) -> StreamWriter:
        raise NotImplementedError

    def write_whole(self, event: Event) -> bytes:
        return event.raw or b""

    def wants_structure(self, body: Json) -> bool:
        """Whether the request asks for JSON or another constrained format."""
        return as_object(body.get("response_format")).get("type") not in (None, "text")

    def nested_fields(self, body: Json) -> list[str]:
        """The dotted names of what the request asks for below its top level."""
        return []

    def error_body(self, error: ApiError) -> Json:
        ours = {"type": error_type(error.status), "param": error.param, "code": error.code}
        theirs = {key: value for key, value in error.theirs.items() if value is not None}
        return {"error": ours | theirs | {"message": error.message}}

    def error_frame(self, error: ApiError) -> bytes:
        return sse.frame(self.error_body(error))


def error_type(status: int) -> str:
    return _ERROR_TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
