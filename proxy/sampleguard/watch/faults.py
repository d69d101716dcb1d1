"""Faults that can be detected from a single reply."""

import re

from sampleguard.codec import Json, as_object, decode
from sampleguard.events import Delta
from sampleguard.reply.arguments import offered_tools
from sampleguard.reply.schemas import violates
from sampleguard.reply.tables import has_stray_cell

FAULTS = (
    *("empty", "loop", "unanswered", "broken_table", "salad", "invalid_json"),
    *("invalid_call", "call_as_text", "control_token"),
)
UNUSABLE = frozenset(FAULTS) - {"broken_table", "control_token"}
"""The faults for which a caller would ask again."""

_LOOP_SPAN = 240
_LOOP_REPEATS = 4
_LONGEST_PERIOD = 2000
_STRUCTURE = re.compile(
    r"^\s*(\||[-*+]\s|\d+[.)]\s)|^( {4}|\t)|[{};]\s*$|[\]}],|</\w+>", re.MULTILINE
)
_SALAD = re.compile(r"[!-`{-~]{10,}")


def faults_of(reply: Delta, tokens: int, request: Json) -> list[str]:
    """`request` is the chat body that the reply answers, for its tools and its format."""
    if reply.calls:
        tools, calls = offered_tools(request), [call for call in reply.calls if call.name]
        invalid = any(_is_invalid(call.arguments, tools.get(call.name)) for call in calls)
        return ["invalid_call"] if invalid and tools else []
    wanted = as_object(request.get("response_format"))
    wants_json = wanted.get("type") in ("json_object", "json_schema")
    schema = as_object(wanted.get("json_schema")).get("schema") or wanted.get("schema") or {}
    if not reply.content.strip() and not reply.reasoning.strip():
        # No text is normal for one token (EOS), or a few (a stop string, an empty think block).
        return ["empty"] if tokens > 4 or (tokens > 1 and reply.finish == "length") else []
    text = reply.content or reply.reasoning
    seen = {
        "unanswered": not reply.content,
        "loop": loops(text),
        "salad": is_salad(text, tokens),
        "broken_table": has_stray_cell(reply.content),
        "invalid_json": wants_json and _is_invalid(reply.content, schema),
    }
    return [fault for fault, present in seen.items() if present]


def _is_invalid(text: str, schema: Json | None) -> bool:
    """A call has no schema if its tool was not offered."""
    try:
        return schema is None or violates(decode(text), schema)
    except ValueError:
        return True


def loops(text: str) -> bool:
    """Whether the text ends in one passage of prose, said over and over."""
    if len(text) < _LOOP_SPAN:
        return False
    tail = text[-_LONGEST_PERIOD * _LOOP_REPEATS :].rstrip()
    ending, end = tail[-48:], len(tail) - 1
    for _ in range(4):  # The ending may also recur within the repeated passage.
        if (before := tail.rfind(ending, 0, end)) < 0:
            return False
        period, end = len(tail) - len(ending) - before, before + len(ending) - 1
        span = max(period * _LOOP_REPEATS, _LOOP_SPAN)
        if span <= len(tail) and tail[-span:-period] == tail[period - span :]:
            lines = tail[-span:].partition("\n")[2].rpartition("\n")[0] or tail[-span:]
            in_code = text.count("```") % 2 == 1
            return not in_code and any(map(str.isalpha, lines)) and not _STRUCTURE.search(lines)
    return False


def is_salad(text: str, tokens: int) -> bool:
    """With NaN logits, top_k keeps the lowest token ids: symbols, digits, capitals."""
    if not _SALAD.fullmatch(text) or tokens < len(text) * 0.9:
        return False
    marks = {character for character in text if not character.isalnum()} - set('+-*/=().,:"[]{}')
    return len(marks) >= 2 and len(set(text)) >= min(len(text) // 2, 8)
