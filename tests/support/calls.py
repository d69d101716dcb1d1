"""Tools to offer, and the stages that read their calls, run without a server."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

from sampleguard.events import Delta, join
from sampleguard.reply.calls.finder import Calling, Finder
from sampleguard.reply.calls.in_text import TextCalls
from sampleguard.reply.calls.whole import Calls
from sampleguard.reply.control import ControlTokens, tokens_of
from sampleguard.reply.formats import FORMATS
from sampleguard.reply.reasoning import Split

_TYPES = {"title": "string", "body": "string", "days": "integer", "done": "boolean"}
_PROPERTIES = {key: {"type": kind} for key, kind in _TYPES.items()}
_PROPERTIES["tags"] = {"type": "array", "items": {"type": "string"}}
_PROPERTIES["place"] = {"type": "object", "properties": {"floor": {"type": "integer"}}}
SCHEMAS = {
    "note": {"type": "object", "properties": _PROPERTIES},
    "note_all": {"type": "object", "properties": _PROPERTIES},
    "clock": {"type": "object", "properties": {}},
}

# Pieces of every format, whole and broken, from which to make bad input.
WORDS = [
    *("<tool_call>", "</tool_call>", "<function=", "note>", "</function>", "<parameter=title>"),
    *("</parameter>", '{"name": "note", "arguments": ', '{"name": "other"', '{"title": "x"}'),
    *("<|tool_call>", "<tool_call|>", "call:", "note{", "title:", "place:", "tags:", '<|"|>'),
    *("[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<|python_tag|>", "to=functions.", "<|channel|>"),
    *("commentary", "<|message|>", "<|call|>", "note", "clock", "{", "}", "[", "]", '"', "\\"),
    *(",", ";", "<", " ", "\n", "`", "```", "7", "🧦", "<think>", "</think>", "<|im_end|>"),
    *('<tool_call>{"name": "clock"}</tool_call>', "<function=clock></function>", "call:clock{}"),
    *(
        "<arg_key>",
        "</arg_key><arg_value>",
        "</arg_value>",
        "note(",
        "title=",
        "'",
        ")",
        "to=",
        "> ",
    ),
    *('name="note">', ' name="title">', "<function_calls>", "<|tool_call_start|>", "\u201c"),
]


def offer(schemas=SCHEMAS):
    functions = [{"name": k, "description": "A tool.", "parameters": v} for k, v in schemas.items()]
    return [{"type": "function", "function": function} for function in functions]


class Read(NamedTuple):
    reasoning: str
    content: str
    calls: list
    finish: str | None
    faults: frozenset


def cut(text, points):
    return [text[start:end] for start, end in pairwise([0, *sorted(points), None])]


def read(pieces, finish="stop", form="think", *, prefilled=False, style="xml"):
    """The reply that a caller gets, if a server streams these pieces of text or deltas."""
    faults = set()
    calling = Calling(SCHEMAS, style, FORMATS[form].bounds)
    finder = partial(Finder, calling, partial(faults.add, "call_as_text"))
    split = Split(FORMATS[form].ignoring_calls, prefilled=prefilled, thinks=True, whole=False)
    control = ControlTokens(partial(faults.add, "control_token"), tokens_of(("qwen3", "gemma4")))
    stages, out = [TextCalls(finder, split, control), Calls(SCHEMAS, fresh_ids=False)], []
    for piece in [*pieces, Delta(finish=finish)]:
        delta = Delta(content=piece) if isinstance(piece, str) else piece
        for stage in stages:
            delta = stage.feed(delta, last=delta.finish is not None)
        out.append(delta)
    reply = join(out)
    calls = [(call.name, call.arguments) for call in reply.calls]
    return Read(reply.reasoning, reply.content, calls, reply.finish, frozenset(faults))
