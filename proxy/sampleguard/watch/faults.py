"""Faults that can be detected from a single reply."""

import re

from sampleguard.apis.chat_body import answer_schema, wants_json
from sampleguard.codec import Json, as_object, as_objects, encode
from sampleguard.events import Delta
from sampleguard.reply.calls.arguments import offered_tools
from sampleguard.reply.schemas import mistake_in
from sampleguard.reply.tables import has_stray_cell
from sampleguard.watch.loops import looping_passage

FAULTS = (
    *("empty", "loop", "unanswered", "broken_table", "salad", "invalid_json"),
    *("invalid_call", "call_as_text", "control_token"),
)
UNUSABLE = frozenset(FAULTS) - {"broken_table", "control_token"}
"""The faults for which a caller would ask again."""

_SALAD = re.compile(r"[!-`{-~]{10,}")
_RESERVED = r"<(?:unused|reserved|extra_id|special|pad|unk|mask)\w*>|<\|\w+\|>|\[(?:pad|unk)\d*\]"
_DEAD = re.compile(rf"(?:!\s*){{8,}}|(?:(?:{_RESERVED})\s*){{3,}}", re.IGNORECASE)
_LAST = re.compile(rf"(?:!|{_RESERVED})\Z", re.IGNORECASE)
_PHRASES = re.compile(r"((?:[^\W\d_]|[\s,]){2,40}?)\1{5}")  # Sound models repeat sentences.
# Where a server's parser missed a value's end: a closing tag with no opener, then the next call.
_RUNS_ON = re.compile(r"(?s)(?>.*?<(?=/?(?:parameter|arg_value)))/.*<(?:function=|invoke |tool_c)")
_RULES_AND_DIGITS = frozenset("-=_*~#.─━═0123456789")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens")


def faults_of(reply: Delta, tokens: int, request: Json) -> list[str]:
    """`request` is the chat body that the reply answers, for its tools and its format."""
    if reply.calls:
        tools, calls = offered_tools(request), [call for call in reply.calls if call.name]
        invalid = any(c.name not in tools or mistake_in(c.arguments, tools[c.name]) for c in calls)
        invalid |= any(_RUNS_ON.match(call.arguments.replace("\\u003c", "<")) for call in calls)
        return ["invalid_call"] if invalid and tools else []
    if not reply.content.strip() and not reply.reasoning.strip():
        if tokens <= 1:
            return ["empty"] if reply.finish == "stop" and _expects_text(request) else []
        # No text is normal for a few tokens: a stop string, or an empty think block.
        return ["empty"] if tokens > 4 or reply.finish == "length" else []
    text = reply.content or reply.reasoning
    dead = _is_dead(text.strip(), tokens, reply.finish)
    seen = {
        "unanswered": not reply.content,
        "loop": not dead and bool(looping_passage(text)),
        "salad": dead or is_salad(text, tokens) or loops_from_start(reply, request),
        "broken_table": has_stray_cell(reply.content),
        "invalid_json": wants_json(request) and mistake_in(reply.content, answer_schema(request)),
    }
    return [fault for fault, present in seen.items() if present]


def loops_from_start(reply: Delta, request: Json) -> bool:
    """Whether it is a few words over and over until it is cut, which the prompt did not ask for."""
    text = reply.text.strip().casefold() if reply.finish == "length" else ""
    if not (found := _PHRASES.match(text)) or not text.startswith(text[len(found[1]) :]):
        return False
    prompt = encode([*map(request.get, ("messages", "prompt", "input", "system", "instructions"))])
    asked = prompt.decode().replace("\\n", " ").casefold()
    if not (words := re.findall(r"\w+", found[1])) or any(w in asked for w in words if len(w) > 3):
        return False
    # A request to repeat short words names them once or twice, or shows them repeated.
    phrase = r"\W+".join(words)
    named = re.findall(rf"(?<![a-z]){phrase}(\W*{phrase})*(?![a-z])", asked)
    return len(named) not in (1, 2) and not any(named)


def _expects_text(request: Json) -> bool:
    """A stop string or a limit may leave no text, and after a tool there may be none to write."""
    if request.get("stop") or request.get("stop_sequences") or 1 in map(request.get, _LIMITS):
        return False
    if isinstance(request.get("input"), str):
        return True
    turns = request.get("messages") or request.get("input")
    last = as_object(turns[-1]) if isinstance(turns, list) and turns else {}
    parts = as_objects(last.get("content"))
    return last.get("role") == "user" and all(part.get("type") != "tool_result" for part in parts)


def _is_dead(text: str, tokens: int, finish: str | None) -> bool:
    """Nothing but `!` (token 0 in many vocabularies), reserved tokens, or one other character."""
    if _DEAD.fullmatch(text) or turns_dead(text, cut=finish == "length"):
        return True
    endless = finish == "length" and min(tokens, len(text)) >= 16
    return endless and text[0] not in _RULES_AND_DIGITS and not text.strip(text[0])


def turns_dead(text: str, *, cut: bool) -> bool:
    """Whether it ends in more `!` or reserved tokens than a shout or a banner would have."""
    last = _LAST.search(text[-40:]) if text.endswith(("!", ">", "]")) else None
    return bool(last and text.endswith(last[0] * (32 if cut else 128)))


def is_salad(text: str, tokens: int) -> bool:
    """With NaN logits, top_k keeps the lowest token ids: symbols, digits, capitals."""
    if not _SALAD.fullmatch(text) or tokens < len(text) * 0.9:
        return False
    marks = {character for character in text if not character.isalnum()} - set('+-*/=().,:"[]{}')
    return len(marks) >= 2 and len(set(text)) >= min(len(text) // 2, 8)
