"""Reads a Responses request into the chat form."""

from sampleguard.apis.chat_body import file_part, image_part, text_part
from sampleguard.apis.chat_form import ChatForm, Node
from sampleguard.apis.responses import tools
from sampleguard.apis.responses.recent import RecentAnswers
from sampleguard.codec import Json
from sampleguard.errors import refusal

_STATELESS = "The proxy stores no conversations: send the whole conversation in 'input'."
_REFUSED = {
    "previous_response_id": _STATELESS,
    "conversation": _STATELESS,
    "prompt": "The proxy stores no prompts: send the text in 'instructions'.",
    "background": "The proxy stores no responses: wait for the reply, or stream it.",
}
_IGNORED = ("store", "max_tool_calls", "top_logprobs", "context_management")
_OWN = (
    *("input", "instructions", "reasoning", "text", "max_output_tokens", "parallel_tool_calls"),
    *("include", "truncation", "metadata", "client_metadata", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options", *_REFUSED, *_IGNORED),
)
# OpenAI runs these tools itself. The model can answer without them.
_HOSTED = (
    *("web_search", "file_search", "code_interpreter", "image_generation", "mcp", "tool_search"),
)
_CALLS = ("function_call", "custom_tool_call", "tool_search_call")
_WITH_TOOLS = ("additional_tools", "tool_search_output")
_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}


class Reading(ChatForm):
    def __init__(self, body: Json, credentials: str, recent: RecentAnswers) -> None:
        request = Node(body)
        super().__init__(request, _OWN, credentials)
        self._recent = recent
        for name, advice in _REFUSED.items():
            if body.get(name):
                raise refusal(name, f"'{name}' is not supported. {advice}", "unsupported_parameter")
        self._read_settings(request)
        text = body.get("input")
        items = [] if isinstance(text, str) else request.children("input")
        self._read_tools(request, [item for item in items if item.type in _WITH_TOOLS])
        if instructions := request.get("instructions", str):
            self.say("system", [text_part(instructions)])
        if isinstance(text, str):
            self.say("user", [text_part(text)])
        for item in items:
            self._read_item(item)
        if not self.messages:
            raise refusal("input", "'input' must hold at least one message.")

    def _read_settings(self, request: Node) -> None:
        body, text = request.fields, request.child("text")
        self.put("max_tokens", body.get("max_output_tokens"))
        self.put("reasoning_effort", request.child("reasoning").get("effort", str) or None)
        self.format(text.child("format"))
        has_no_effect = {name: body.get(name) for name in _IGNORED} | {
            "text.verbosity": text.fields.get("verbosity"),
            "truncation": body.get("truncation") == "auto",
            # Reasoning is sent in the clear, which serves the same end.
            "include": request.get("include", list) not in ([], ["reasoning.encrypted_content"]),
        }
        self.ignored += [name for name, asked in has_no_effect.items() if asked]

    def _read_tools(self, request: Node, items: list[Node]) -> None:
        choice, allowed = request.fields.get("tool_choice") or "auto", None
        named = request.child("tool_choice") if isinstance(choice, dict) else None
        if named and named.type == "allowed_tools":
            allowed = set(map(tools.flat_name, filter(tools.is_callers, named.children("tools"))))
            choice, named = named.get("mode", str) or "auto", None
        if not named and choice not in ("auto", "none", "required"):
            raise refusal("tool_choice", "'tool_choice' must be auto, none, required or a tool.")

        # A tool that is given twice keeps its first place and its last definition.
        offered = self._tools_in(request)
        for item in items:
            offered |= self._tools_in(item)
        for name, (tool, namespace) in offered.items():
            if allowed is None or name in allowed:
                self.offer(name, *tools.as_function(tool))
                self.item_heads[name] = tools.item_head(tool, namespace)
        parallel = request.fields.get("parallel_tool_calls") is not False
        self.choose("auto" if named else str(choice), parallel=parallel)
        if named:
            self.require(tools.flat_name(named) if tools.is_callers(named) else "")

    def _tools_in(self, holder: Node) -> dict[str, tuple[Node, str]]:
        """By its flat name, each tool that the caller runs, and its namespace."""
        found = {}
        for tool in holder.children("tools"):
            namespace = tool.need("name", str) if tool.type == "namespace" else ""
            for each in tool.children("tools") if namespace else [tool]:
                if tools.is_callers(each):
                    found[tools.flat_name(each, namespace)] = each, namespace
                else:
                    self.ignore_hosted(each, "tools", _HOSTED)
        return found

    def _read_item(self, item: Node) -> None:
        kind = item.type or "message"
        if is_reference(item.fields):
            self._read_reference(item)
        elif kind == "message":
            self._read_message(item)
        elif kind == "reasoning":
            parts = item.children("content") or item.children("summary")
            if thought := "\n\n".join(part.get("text", str) for part in parts):
                self.assistant("reasoning_content", thought)
        elif kind in _CALLS and tools.is_callers(item):
            self.call(item.need("call_id", str), tools.flat_name(item), tools.arguments_of(item))
        elif kind == "tool_search_output" and tools.is_callers(item):
            found = f"Tools found: {', '.join(self._tools_in(item)) or 'none'}."
            self.result(item.need("call_id", str), [text_part(found)])
        elif kind in ("function_call_output", "custom_tool_call_output"):
            parts = item.children("output", "input_text")
            self.result(item.need("call_id", str), list(map(_part, parts)))
        elif kind != "additional_tools":
            self.ignore_hosted(item, "input", _HOSTED)

    def _read_message(self, item: Node) -> None:
        if not (role := _ROLES.get(item.need("role", str))):
            raise item.refuse(f"must have one of the roles {', '.join(_ROLES)}")
        parts = list(map(_part, item.children("content", "input_text")))
        if role != "assistant":
            self.say(role, parts)
        elif all("text" in part for part in parts):
            self.assistant("content", "".join(part["text"] for part in parts))
        else:
            raise item.refuse("is the assistant's, so it may hold only text")

    def _read_reference(self, item: Node) -> None:
        if (item_id := item.need("id", str)).startswith("rs_"):
            return
        if (answer := self._recent.get((self.credentials, item_id))) is None:
            raise item.refuse(
                "refers to an item that the proxy does not have. Set `store: false`, so that the "
                "client sends each item whole. In the AI SDK that is "
                "`providerOptions: {openai: {store: false}}`"
            )
        self.assistant("content", answer)


def is_reference(item: Json) -> bool:
    return item["type"] == "item_reference" if item.get("type") else "role" not in item


def _part(part: Node) -> Json:
    if part.type in ("input_text", "output_text", "text"):
        return text_part(part.need("text", str))
    if part.type == "refusal":
        return text_part(part.need("refusal", str))
    if part.fields.get("file_id") or part.fields.get("file_url"):
        raise part.refuse("names a file that the proxy does not have; send its data instead")
    if part.type == "input_image":
        return image_part(part.need("image_url", str))
    if part.type == "input_file":
        return file_part(part.need("file_data", str))
    raise part.unsupported()
