"""The tools that a caller runs itself. Chat has only functions, so each kind becomes one.

A `custom` tool takes free text, which becomes the argument `input`. A `tool_search` that the
caller runs becomes a function of that name.
"""

from sampleguard.apis.chat_form import Node
from sampleguard.codec import Json, decode_object, encode
from sampleguard.events import Call

_FREE_TEXT = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
_SEARCH = "tool_search"


def is_callers(node: Node) -> bool:
    """Whether this is a tool, a call or a result of a kind that the caller runs."""
    if node.type in (_SEARCH, "tool_search_call", "tool_search_output"):
        return node.fields.get("execution") == "client"
    return node.type in ("function", "custom", "function_call", "custom_tool_call")


def flat_name(node: Node, namespace: str = "") -> str:
    if node.type.startswith(_SEARCH):
        return _SEARCH
    namespace, name = namespace or node.get("namespace", str), node.need("name", str)
    return f"{namespace.rstrip('_')}__{name}" if namespace else name


def as_function(tool: Node) -> tuple[str, Json]:
    """Its description and its parameters."""
    description = tool.get("description", str)
    if tool.type != "custom":
        return description, tool.get("parameters", dict)
    description += "\n\nPut the whole text in the argument `input`."
    if grammar := tool.child("format").get("definition", str):
        description += f" It must follow this grammar:\n{grammar}"
    return description.lstrip(), _FREE_TEXT


def item_head(tool: Node, namespace: str) -> Json:
    """The fields that name this tool in a reply."""
    if tool.type == _SEARCH:
        return {"type": "tool_search_call", "execution": "client"}
    kind = "custom_tool_call" if tool.type == "custom" else "function_call"
    head = {"type": kind, "name": tool.need("name", str)}
    return head | {"namespace": namespace} if namespace else head


def arguments_of(item: Node) -> str:
    """The arguments of an earlier call, as chat has them."""
    if item.type == "custom_tool_call":
        return encode({"input": item.get("input", str)}).decode()
    if item.type == "tool_search_call":
        return encode(item.get("arguments", dict)).decode()
    return item.get("arguments", str)


def given(call: Call) -> Json:
    return decode_object(call.arguments) or {}


def free_text(call: Call) -> str:
    """If the model wrote no `input`, the tool gets what it did write, and can say what is wrong."""
    text = given(call).get("input")
    return text if isinstance(text, str) else call.arguments
