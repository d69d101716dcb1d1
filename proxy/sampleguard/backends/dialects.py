"""How a server parses a model's reply. On OpenArc this depends on its version and the model."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """The defaults describe a server whose split, if it makes one, can be trusted."""

    cuts_whole: bool = False
    """It cuts an unstreamed reply at the first `</think>`, whether or not the model thinks."""
    assumes_thinking: bool = False
    """It streams all before `</think>` as reasoning, unless the request turns thinking off."""
    reads_tokens_of: str | None = None
    """The reasoning format whose special tokens it reads. Unstreamed, it leaves stray ones in."""
    destroys_streamed: tuple[str | None, ...] = ()
    """The formats of tool calls that it gets right only unstreamed. None is an unknown format."""
    unknown: bool = False
    """It may do any of these, so only what is plainly wrong can be changed."""


_JSON_CALLS = ("hermes", None)

PLAIN = Dialect()
AUGUST, NO_PARSER, UNKNOWN_PARSER, UNREADABLE = "August", "no parser", "unknown parser", ""

# Since September 2026, by the model's `tool_call_parser`. Before that there was one for all models.
OPENARC: Mapping[str, Dialect] = {
    AUGUST: Dialect(cuts_whole=True, assumes_thinking=True, destroys_streamed=_JSON_CALLS),
    NO_PARSER: PLAIN,
    "hermes": Dialect(cuts_whole=True),
    "qwen35": Dialect(cuts_whole=True, assumes_thinking=True),
    "gemma4": Dialect(reads_tokens_of="gemma4"),
    UNKNOWN_PARSER: Dialect(unknown=True),
    UNREADABLE: Dialect(unknown=True, destroys_streamed=_JSON_CALLS),
}

# `hermes` leaves other formats in the text, where the proxy finds them.
OPENARC_PARSER_FOR: Mapping[str, str] = {
    "hermes": "hermes",
    "xml": "qwen35",
    "gemma4": "gemma4",
    "other": "hermes",
}
