"""Builds the chat form of a request that came in another API."""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from sampleguard.codec import Json
from sampleguard.errors import ApiError, refusal

T = TypeVar("T")

_KINDS = {str: "a string", list: "a list", dict: "an object", int: "a whole number"}
_WORD = re.compile(r"[\w.-]{1,40}", re.ASCII)


class Node:
    """An object in a request. It knows its place, so that an error can name it."""

    def __init__(self, value: Any, path: str = "") -> None:
        self.path = path
        if not isinstance(value, dict):
            raise self.refuse("must be an object", "invalid_type")
        self.fields: Json = value

    def get(self, key: str, kind: type[T]) -> T:
        """An absent or null field is the empty value of its kind."""
        return kind() if self.fields.get(key) is None else self.need(key, kind)

    def need(self, key: str, kind: type[T]) -> T:
        value = self.fields.get(key)
        if type(value) is not kind:
            place = self._place(key)
            raise refusal(place, f"'{place}' must be {_KINDS[kind]}.", "invalid_type")
        return value

    def child(self, key: str) -> "Node":
        return Node(self.get(key, dict), self._place(key))

    def children(self, key: str, text_type: str = "") -> list["Node"]:
        """With `text_type`, a string stands for one part of that type."""
        if text_type and isinstance(text := self.fields.get(key), str):
            return [Node({"type": text_type, "text": text}, self._place(key))]
        place = self._place(key)
        return [Node(each, f"{place}[{at}]") for at, each in enumerate(self.get(key, list))]

    @property
    def type(self) -> str:
        return self.get("type", str)

    def refuse(self, why: str, code: str = "invalid_value") -> ApiError:
        return refusal(self.path, f"'{self.path}' {why}.", code)

    def unsupported(self) -> ApiError:
        kind = f"the type '{self.type}'" if _WORD.fullmatch(self.type) else "a type"
        return self.refuse(f"has {kind}, which this server's chat route cannot express")

    def _place(self, key: str) -> str:
        return f"{self.path}.{key}" if self.path else key


class ChatForm:
    """A request in the chat form, and what is needed to give the reply the caller's form."""

    budget: int | None = None
    """The tokens of thinking that the caller allows."""

    def __init__(self, request: Node, own_fields: Iterable[str], credentials: str = "") -> None:
        """Fields that are not the API's own, such as `seed` and `top_k`, mean the same in chat."""
        self.asked = request.fields
        self.credentials = credentials
        self.item_heads: dict[str, Json] = {}
        """By the name that the model knows a tool by, the fields that name it in a reply."""
        own = {*own_fields, "n", "messages", "tools", "tool_choice", "stream_options"}
        self.body = {name: value for name, value in request.fields.items() if name not in own}
        self.messages: list[Json] = []
        self.body["messages"] = self.messages
        if self.body.get("stream"):
            self.body["stream_options"] = {"include_usage": True}
        self.ignored = ["n"] if request.fields.get("n") not in (None, 1) else []

    def put(self, name: str, value: Any) -> None:
        if value is not None:
            self.body[name] = value

    def say(self, role: str, parts: list[Json]) -> None:
        if parts:
            self.messages.append({"role": role, "content": _content(parts)})

    def assistant(self, field: str, text: str) -> None:
        """Add to the assistant's turn. Its thinking, text and calls may come as separate items."""
        turn = self._turn()
        # Held by one name alone, the text grows in place, and is not copied for each item.
        whole, turn[field] = turn.get(field), ""
        if whole:
            whole += f"\n\n{text}"
        turn[field] = whole or text

    def call(self, call_id: str, name: str, arguments: str) -> None:
        function = {"name": name, "arguments": arguments}
        calls = self._turn().setdefault("tool_calls", [])
        calls.append({"id": call_id, "type": "function", "function": function})

    def result(self, call_id: str, parts: list[Json]) -> None:
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": _content(parts)})

    def offer(self, name: str, description: str, parameters: Json) -> None:
        schema = parameters or {"type": "object", "properties": {}}
        function = {"name": name, "description": description, "parameters": schema}
        self.body.setdefault("tools", []).append({"type": "function", "function": function})

    def choose(self, choice: str, *, parallel: bool) -> None:
        """Call this once the tools are offered. Servers refuse a choice among no tools."""
        if "tools" in self.body:
            self.put("tool_choice", None if choice == "auto" else choice)
            self.put("parallel_tool_calls", None if parallel else False)
        elif choice == "required":
            raise refusal("tool_choice", "'tool_choice' asks for a tool, and none can be offered.")

    def require(self, name: str) -> None:
        if all(tool["function"]["name"] != name for tool in self.body.get("tools", ())):
            raise refusal("tool_choice", "'tool_choice' names a tool that is not a function here.")
        self.body["tool_choice"] = {"type": "function", "function": {"name": name}}

    def format(self, wanted: Node) -> None:
        if wanted.type == "json_schema":
            schema = {"name": wanted.get("name", str) or "reply"}
            keys = [key for key in ("schema", "strict", "description") if key in wanted.fields]
            schema |= {key: wanted.fields[key] for key in keys}
            self.body["response_format"] = {"type": "json_schema", "json_schema": schema}
        elif wanted.type == "json_object":
            self.body["response_format"] = {"type": "json_object"}
        elif wanted.type not in ("", "text"):
            raise wanted.unsupported()

    def ignore_hosted(self, node: Node, field: str, hosted: Iterable[str]) -> None:
        """Report the node as ignored if its type starts with one of `hosted`, or else refuse it."""
        name = next((name for name in hosted if node.type.startswith(name)), None)
        if not name:
            raise node.unsupported()
        self.ignored.append(f"{field}.{name}")

    def _turn(self) -> Json:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        return self.messages[-1]


def _content(parts: list[Json]) -> str | list[Json]:
    """Text is always a string, so that the prompt is the same however a client sends it."""
    if all(part["type"] == "text" for part in parts):
        return "\n\n".join(part["text"] for part in parts)
    return parts
