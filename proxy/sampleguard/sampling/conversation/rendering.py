"""The prompt that a server would make of a chat request, by each value of `renders_as`.

`transformers`: text parts are joined, and the arguments of past tool calls must be JSON.
`flattened`, which is OpenArc's way: any content becomes text, arguments are decoded only if they
hold an object, and a forced or single tool call is asked for in the system message.
"""

import json
from functools import partial
from typing import Any

from sampleguard.apis.chat_body import forces_call, offers_tools, template_kwargs, text_part
from sampleguard.backends.base import Backend
from sampleguard.backends.genai import has_tokens
from sampleguard.codec import Json, as_object, as_objects, as_text
from sampleguard.models.chat_template import ChatTemplate, TemplateError
from sampleguard.sampling.conversation.arguments import each_arguments
from sampleguard.sampling.conversation.repairs import drop_empty_calls

# About four million tokens. A template copies its text several times, at up to 4 bytes a character.
_MOST_CHARACTERS = 16_000_000
_IMAGE = " <image> "
_READ_AS_FALSE = ("false", "0", "0.0", "no", "off", "f", "n")
_TEXT_KEYS = ("text", "content", "message", "output", "result")
_RESULT_KEYS = ("output", "content", "text", "result", "message")
# The server's own wording differs. No template depends on it, and the length is about the same.
_TOOL_INSTRUCTION = "Reply with a call to one of the tools that are offered, and with nothing else."


def prompt_for(
    backend: Backend, template: ChatTemplate, body: Json, *, vision: bool | None, deadline: float
) -> str:
    """Every message must be an object. Raises TemplateError where the server would fail."""
    if backend.renders_as == "flattened":
        variables = _flattened(backend, body, vision)
        prompt = _render(template, variables, deadline, only_transformers=True)
    else:
        prompt = _as_transformers(template, body, deadline)
    if not has_tokens(prompt):
        raise TemplateError("it gives an empty prompt")
    return prompt


def _render(template: ChatTemplate, variables: Json, deadline: float, **options: bool) -> str:
    if sum(len(each["content"]) for each in variables["messages"]) > _MOST_CHARACTERS:
        raise TemplateError(f"its messages have more than {_MOST_CHARACTERS:,} characters")
    return template.render(variables, deadline, **options)


def adds_system_message(backend: Backend, body: Json) -> bool:
    single = str(body.get("parallel_tool_calls")).lower() in _READ_AS_FALSE
    return (
        backend.renders_as == "flattened" and offers_tools(body) and (single or forces_call(body))
    )


def _flattened(backend: Backend, body: Json, vision: bool | None) -> Json:
    messages, tools, choice = body["messages"], body.get("tools"), body.get("tool_choice")
    if choice == "none":
        tools = None
    elif isinstance(choice, dict):
        tools = [tool for tool in as_objects(tools) if _name(tool) == _name(choice)]
    if adds_system_message(backend, body):
        has_system = messages[0].get("role") == "system"
        system = messages[0] if has_system else {"role": "system"}
        content = f"{system.get('content') or ''}\n\n{_TOOL_INSTRUCTION}".strip()
        messages = [system | {"content": content}, *messages[has_system:]]
    decoded = each_arguments(messages, _decoded)
    flat = [each | {"content": _flat_content(each.get("content"), vision)} for each in decoded]
    unasked = {"enable_thinking": False} if forces_call(body) else {}
    return unasked | template_kwargs(body) | {"messages": flat, "tools": tools}


def _name(tool: Json) -> Any:
    return as_object(tool.get("function")).get("name")


def _flat_content(content: Any, vision: bool | None) -> str:
    if isinstance(content, str):
        return content
    parts = [part for part in as_objects(content) if part.get("type") in ("text", "image_url")]
    pictured = any(part["type"] == "image_url" for part in parts)
    if isinstance(content, list) and (pictured if vision is None else vision):
        texts = (part.get("text", "") if part["type"] == "text" else _IMAGE for part in parts)
        return " ".join(text for text in texts if isinstance(text, str))
    return _all_text(content)


def flattenable(messages: list[Json]) -> list[Json]:
    """OpenArc looks a part's `type` up in a set, which raises for a list or an object."""
    return [
        each | {"content": _without_odd_types(each["content"])}
        if isinstance(each.get("content"), list | dict)
        else each
        for each in messages
    ]


def _without_odd_types(node: Any) -> Any:
    """Such an object is data, a JSON Schema perhaps, so the model gets it as JSON."""
    if isinstance(node, list):
        return list(map(_without_odd_types, node))
    if not isinstance(node, dict):
        return node
    if isinstance(node.get("type"), list | dict):
        return text_part(json.dumps(node, ensure_ascii=False))
    return node | {key: _without_odd_types(node[key]) for key in _TEXT_KEYS if key in node}


def _all_text(node: Any) -> str:
    if isinstance(node, list):
        return "\n".join(filter(None, map(_all_text, node)))
    if not isinstance(node, dict):
        return "" if node is None else str(node)
    keys = _RESULT_KEYS if node.get("type") in ("tool_result", "tool_response") else _TEXT_KEYS
    key = next((key for key in keys if key in node), None)
    return _all_text(node[key]) if key else json.dumps(node, sort_keys=True)


def _as_transformers(template: ChatTemplate, body: Json, deadline: float) -> str:
    kept = drop_empty_calls(body["messages"])
    messages = [each | {"content": _flat_content(each.get("content"), None)} for each in kept]
    decoded = each_arguments(messages, partial(_decoded, strict=True))
    options = {key: body[key] for key in ("add_generation_prompt", "documents") if key in body}
    variables = options | template_kwargs(body) | {"tools": body.get("tools") or None}
    try:
        return _render(template, variables | {"messages": decoded}, deadline)
    except TemplateError:
        if decoded == messages:
            raise
    # Some servers leave the arguments as text for a template that wants them so.
    return _render(template, variables | {"messages": messages}, deadline)


def _decoded(given: Any, *, strict: bool = False) -> Any:
    try:
        arguments = json.loads(given) if as_text(given) else given
    except (ValueError, RecursionError):
        if strict:
            raise TemplateError("the arguments of a past tool call are not JSON") from None
        return given
    return arguments if strict or isinstance(arguments, dict) else given
