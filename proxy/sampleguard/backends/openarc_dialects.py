"""How OpenArc parses a reply, by its version and the model's `tool_call_parser`."""

from collections.abc import Mapping

from sampleguard.backends.dialects import PLAIN, Dialect

_JSON_CALLS = ("hermes", "qwen2.5-coder", "glm", None)

ONE_PARSER, NO_PARSER, UNKNOWN_PARSER, UNREADABLE = "one parser", "no parser", "unknown parser", ""

# Since September 2026, by the model's `tool_call_parser`. Before that there was one for all models.
OPENARC: Mapping[str, Dialect] = {
    ONE_PARSER: Dialect(cuts_whole=True, assumes_thinking=True, destroys_streamed=_JSON_CALLS),
    NO_PARSER: PLAIN,
    "hermes": Dialect(cuts_whole=True),
    "qwen35": Dialect(cuts_whole=True, assumes_thinking=True),
    "museglimmer": Dialect(reads_tokens_of="muse"),
    "gemma4": Dialect(reads_tokens_of="gemma4"),
    UNKNOWN_PARSER: Dialect(unknown=True),
    UNREADABLE: Dialect(unknown=True, destroys_streamed=_JSON_CALLS),
}

# `hermes` leaves other formats in the text, where the proxy finds them.
OPENARC_PARSER_FOR: Mapping[str, str] = {
    "hermes": "hermes",
    "xml": "qwen35",
    "gemma4": "gemma4",
    "muse": "museglimmer",
}
