"""What earlier releases exported and the proxy no longer uses. All of it is derived, and warns."""

import warnings
from collections.abc import Callable
from typing import Any

from sampleguard.codec import Json


class _Old:
    def __init__(self, derive: Callable[[Any], Any], instead: str) -> None:
        self._derive, self._instead = derive, instead

    def __set_name__(self, owner: type, name: str) -> None:
        self._message = f"`{name}` is deprecated; use `{self._instead}`"

    def __get__(self, instance: object, owner: type) -> Any:
        warnings.warn(self._message, DeprecationWarning, stacklevel=2)
        return self._derive(instance or owner())


def _guesses(backend: Any, body: Json) -> bool:
    return bool(backend.dialect("").destroys_streamed) and not backend.thinking_is_off(body)


def _unsplit(backend: Any) -> Callable[..., Any]:
    def unsplit(body: Json, *, prefilled: bool, sure: bool, whole: bool) -> Any:
        from sampleguard.reply.rejoin import Rejoin

        prefilled &= whole or _guesses(backend, body)
        stage = Rejoin(prefilled=prefilled, thinks=(sure and prefilled) or None, whole=whole)
        return stage if backend.dialect("").destroys_streamed else None

    return unsplit


class OldBackend:
    fragile = _Old(lambda it: not it.checks_values, "checks_values")
    needs_validation = _Old(lambda it: not it.checks_values, "checks_values")
    keys_gets = _Old(lambda it: it.get_needs_auth, "get_needs_auth")
    keeps_connections = _Old(lambda it: not it.closes_after_failure, "closes_after_failure")
    streams_tool_calls = _Old(lambda it: not it.dialect("").destroys_streamed, "dialect")
    guesses_reasoning = _Old(lambda it: lambda body: _guesses(it, body), "dialect")
    unsplit = _Old(_unsplit, "dialect")
    dropped = _Old(lambda it: it.snapshot.dropped, "snapshot.dropped")
    pulse = _Old(lambda it: it.snapshot.health_paths, "snapshot.health_paths")


class OldApi:
    mended = _Old(lambda it: not it.translatable, "translatable")
    write_whole = _Old(lambda it: it.writer({}).whole, "writer(body).whole")


class OldTranslation:
    writer = _Old(lambda it: it.api.translated_writer(it), "Api.translated_writer")
