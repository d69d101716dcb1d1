"""Repairs for a conversation that a chat template refuses.

Each takes a list of messages and returns a new one. None moves text to an earlier turn, so the
start of the prompt stays the same as a conversation grows, and the server's prompt cache hits.
"""

import hashlib
import json
from collections.abc import Callable
from itertools import groupby, takewhile
from typing import Any, TypeAlias

from sampleguard.apis.chat_body import text_part
from sampleguard.apis.choices import without
from sampleguard.codec import Json, as_object, as_objects, as_text

Messages: TypeAlias = list[Json]

SYSTEM = ("system", "developer")
_RESULTS = ("tool", "function")
_CHANNEL = "<|channel|>"


def text_of(message: Json) -> str:
    content = message.get("content")
    return as_text(content) or "\n".join(as_text(part.get("text")) for part in as_objects(content))


def joined(messages: Messages) -> Json:
    """One message that says what these say, in order."""
    if len(messages) == 1:
        return messages[0]
    contents = [content for message in messages if (content := message.get("content"))]
    if all(isinstance(content, str) for content in contents):
        return messages[0] | {"content": "\n\n".join(contents)}
    listed = (c if isinstance(c, list) else [text_part(c)] for c in contents)
    return messages[0] | {"content": [part for parts in listed for part in parts]}


def with_one_text(message: Json) -> Json:
    """Its text parts become one, after any others."""
    texts = [part for part in as_objects(message.get("content")) if part.get("type") == "text"]
    if len(texts) < 2:
        return message
    others = [part for part in message["content"] if as_object(part).get("type") != "text"]
    return message | {"content": [*others, text_part(text_of({"content": texts}))]}


def drop_empty_calls(messages: Messages) -> Messages:
    return [
        each if each.get("tool_calls", True) else without(each, {"tool_calls"}) for each in messages
    ]


def one_system_message(messages: Messages) -> Messages:
    """Those at the start are joined. A later one becomes a user message where it stands."""
    first = list(takewhile(lambda each: each["role"] in SYSTEM, messages))
    rest = system_as_user(messages[len(first) :])
    return [joined(first) | {"role": "system"}, *rest] if first else rest


def developer_as_system(messages: Messages) -> Messages:
    """Only the first message, because some templates drop a later system message."""
    opens = messages[0]["role"] == "developer"
    return [messages[0] | {"role": "system"}, *messages[1:]] if opens else messages


def system_as_user(messages: Messages) -> Messages:
    return [each | {"role": "user"} if each.get("role") in SYSTEM else each for each in messages]


def split_channels(messages: Messages) -> Messages:
    """A past answer that still has gpt-oss's markup becomes its reasoning and its text."""
    return [_split_channels(each) if each["role"] == "assistant" else each for each in messages]


def preamble_as_thinking(messages: Messages) -> Messages:
    """Beside a tool call, gpt-oss's template takes text or reasoning, but not both."""
    return [
        each | {"thinking": f"{each['thinking']}\n\n{text_of(each)}".strip(), "content": ""}
        if each.get("tool_calls") and each.get("thinking") and each.get("content")
        else each
        for each in messages
    ]


def orphans_as_user(messages: Messages) -> Messages:
    """A tool's result whose call was trimmed away."""
    repaired, called = [], False
    for each in messages:
        calls = bool(each.get("tool_calls") or each.get("function_call"))
        if each["role"] in ("assistant", "user"):
            called = calls or (called and each["role"] == "user")
        repaired.append(_result_as_user(each) if each["role"] in _RESULTS and not called else each)
    return repaired


def nine_character_ids(messages: Messages) -> Messages:
    def short(holder: Json, key: str) -> Json:
        given = as_text(holder.get(key))
        if len(given) == 9 and given.isalnum():
            return holder
        return holder | {key: hashlib.sha256(given.encode()).hexdigest()[:9]}

    results = [short(each, "tool_call_id") if each["role"] == "tool" else each for each in messages]
    return each_call(results, lambda call: short(call, "id"))


def one_call_a_turn(messages: Messages) -> Messages:
    """Each call gets a turn of its own, just before its result."""
    repaired: Messages = []
    waiting: Messages = []
    for each in messages:
        if each["role"] != "tool":
            repaired += waiting
            waiting = []
        elif waiting:
            ids = [turn["tool_calls"][0].get("id") for turn in waiting]
            answers = each.get("tool_call_id")
            repaired.append(waiting.pop(ids.index(answers) if answers in ids else 0))
        if len(calls := as_objects(each.get("tool_calls"))) > 1:
            waiting = [{"role": "assistant", "content": "", "tool_calls": [call]} for call in calls]
            waiting[0] = each | {"tool_calls": calls[:1]}
        else:
            repaired.append(each)
    return repaired + waiting


def tools_as_text(messages: Messages) -> Messages:
    """For a template that has no form for calls and results."""
    written = _calls_as_text(messages, "Tool call: {}({})".format)
    return [_result_as_user(each) if each["role"] in _RESULTS else each for each in written]


def tools_as_hermes(messages: Messages) -> Messages:
    """A model that does not see its own past call makes it again and again."""

    def write(name: str, arguments: Any) -> str:
        given = arguments if isinstance(arguments, str) else json.dumps(arguments)
        call = f'{{"name": {json.dumps(name)}, "arguments": {given or "{}"}}}'
        return f"<tool_call>\n{call}\n</tool_call>"

    def marked(result: Json) -> Json:
        text = text_of(result)
        tagged = {"content": f"<tool_response>\n{text}\n</tool_response>"}
        return result | tagged if text and not text.startswith("<tool_response>") else result

    written = _calls_as_text(messages, write)
    return [marked(each) if each["role"] == "tool" else each for each in written]


def _calls_as_text(messages: Messages, write: Callable[[Any, Any], str]) -> Messages:
    def written(message: Json) -> Json:
        calls = as_objects(message["tool_calls"])
        functions = (as_object(call.get("function")) for call in calls)
        lines = (write(f.get("name"), f.get("arguments") or "") for f in functions)
        return joined([without(message, {"tool_calls"}), {"content": "\n".join(lines)}])

    return [written(each) if as_objects(each.get("tool_calls")) else each for each in messages]


def open_with_user(messages: Messages) -> Messages:
    """For a greeting, as role-play opens, and for a history whose question was trimmed away."""
    at = len(list(takewhile(lambda each: each["role"] in SYSTEM, messages)))
    if at < len(messages) and _is_question(messages[at]):
        return messages
    return [*messages[:at], {"role": "user", "content": ""}, *messages[at:]]


def have_user(messages: Messages) -> Messages:
    return messages if any(map(_is_question, messages)) else open_with_user(messages)


def answer_results(messages: Messages) -> Messages:
    """Some templates let only the assistant speak after a tool's result."""
    repaired: Messages = []
    for each in messages:
        if each["role"] == "user" and repaired and repaired[-1]["role"] == "tool":
            repaired.append({"role": "assistant", "content": "OK."})
        repaired.append(each)
    return repaired


def join_neighbours(messages: Messages) -> Messages:
    turns = []
    for role, group in groupby(messages, lambda each: each["role"]):
        run = list(group)
        plain = role in ("user", "assistant") and not any(e.get("tool_calls") for e in run[:-1])
        calls = {"tool_calls": run[-1]["tool_calls"]} if run[-1].get("tool_calls") else {}
        turns += [run[-1] | joined(run) | calls] if plain else run
    return turns


def fill_empty_answers(messages: Messages) -> Messages:
    """A last one is left alone, because it may be there for the model to continue."""
    past = (_filled(each) if each["role"] == "assistant" else each for each in messages[:-1])
    return [*past, *messages[-1:]]


def fill_empty_messages(messages: Messages) -> Messages:
    return [_filled(each) for each in messages]


def complete_tools(tools: Any) -> Any:
    """Templates read each tool's description and parameters without asking if they are there."""
    if not isinstance(tools, list):
        return tools
    return [_complete_tool(tool) if isinstance(tool, dict) else tool for tool in tools]


def _complete_tool(tool: Json) -> Json:
    if not (function := as_object(tool.get("function"))):
        return tool
    usual = {"description": "", "parameters": {"type": "object", "properties": {}}}
    lacking = {key: value for key, value in usual.items() if function.get(key) is None}
    schema = as_object(function.get("parameters"))
    if properties := as_object(schema.get("properties")):
        described = {name: _default_described(each) for name, each in properties.items()}
        lacking["parameters"] = schema | {"properties": described}
    return tool | {"function": function | lacking}


def _default_described(parameter: Any) -> Any:
    """gpt-oss's template takes only text as the default of a choice."""
    given = as_object(parameter)
    if isinstance(given.get("default", ""), str) or not (given.get("enum") or given.get("oneOf")):
        return parameter
    description = f"{as_text(given.get('description'))} Default: {json.dumps(given['default'])}"
    return without(given, {"default"}) | {"description": description.lstrip()}


def _filled(message: Json) -> Json:
    said = message.get("content") or message.get("tool_calls") or message.get("function_call")
    return message if said else message | {"content": "(empty)"}


def _result_as_user(message: Json) -> Json:
    return joined([{"role": "user", "content": "Tool result:"}, message])


def _is_question(message: Json) -> bool:
    """Templates take a user message that is only a tool's result for that tool's turn."""
    text = text_of(message).strip()
    is_result = text.startswith("<tool_response>") and text.endswith("</tool_response>")
    return bool(message["role"] == "user" and not is_result)


def _split_channels(message: Json) -> Json:
    if _CHANNEL not in (text := text_of(message)):
        return message
    before, *blocks = text.split(_CHANNEL)
    thoughts: list[str] = []
    answers = [before.removesuffix("<|start|>assistant")]
    for block in blocks:
        header, found, said = block.partition("<|message|>")
        said = (said if found else header).removesuffix("<|start|>assistant")
        for ending in ("<|end|>", "<|return|>", "<|call|>"):
            said = said.removesuffix(ending)
        (thoughts if header.startswith("analysis") else answers).append(said)
    thinking = {"thinking": "\n\n".join(thoughts)} if thoughts else {}
    return message | thinking | {"content": "\n\n".join(filter(None, answers))}


def each_call(messages: Messages, repair: Callable[[Json], Json]) -> Messages:
    return [
        each | {"tool_calls": [repair(call) for call in calls]}
        if (calls := as_objects(each.get("tool_calls")))
        else each
        for each in messages
    ]
