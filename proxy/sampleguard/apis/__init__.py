"""The formats of the generation APIs. No other package knows how a reply is encoded."""

import posixpath
from urllib.parse import unquote

from sampleguard.apis.base import Api
from sampleguard.apis.chat import Chat, Completions
from sampleguard.apis.messages import Messages
from sampleguard.apis.responses import Responses

__all__ = ["APIS", "CHAT", "COMPLETIONS", "MESSAGES", "RESPONSES", "Api", "api_at", "plain_path"]

CHAT, COMPLETIONS, RESPONSES, MESSAGES = Chat(), Completions(), Responses(), Messages()
APIS: tuple[Api, ...] = (CHAT, COMPLETIONS, RESPONSES, MESSAGES)

_PREFIXES = ("", "/v1", "/v3", "/v3/v1")
_ROUTES = {f"{prefix}/{api.path}": api for api in APIS for prefix in _PREFIXES}
COUNTING_ROUTES = {f"{prefix}/{MESSAGES.path}/count_tokens": MESSAGES for prefix in _PREFIXES}


def plain_path(raw: str) -> str:
    """Normalise a path as a lenient server would, so that no variant bypasses the pipeline."""
    # Starlette's routes also match a path that ends in a line break.
    return posixpath.normpath("/" + unquote(raw).lstrip("/").removesuffix("\n"))


def api_at(raw_path: str) -> Api | None:
    return _ROUTES.get(raw_path) or _ROUTES.get(plain_path(raw_path))
