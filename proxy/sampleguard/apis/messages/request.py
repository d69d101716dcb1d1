"""Reads a Messages request into the chat form."""

from sampleguard.apis.chat_body import file_part, image_part, text_part
from sampleguard.apis.chat_form import ChatForm, Node
from sampleguard.codec import Json, as_object, encode
from sampleguard.errors import refusal

_IGNORED = ("context_management", "container", "mcp_servers")
_OWN = (
    *("system", "thinking", "stop_sequences", "output_config", "output_format", "metadata"),
    *("service_tier", "cache_control", "inference_geo", "speed", *_IGNORED),
)
# Anthropic runs these tools itself. The model can answer without them.
_HOSTED = ("web_search", "web_fetch", "code_execution", "tool_search", "mcp_tool", "advisor")
_HOSTED_BLOCKS = ("redacted_thinking", "server_tool_use", *_HOSTED)
_CHOICES = {"": "auto", "auto": "auto", "any": "required", "none": "none", "tool": "auto"}
# Claude Code starts its prompt with this and a hash that changes, which would defeat the cache.
_BILLING = "x-anthropic-billing-header:"


class Reading(ChatForm):
    def __init__(self, body: Json) -> None:
        request = Node(body)
        super().__init__(request, _OWN)
        self._read_settings(request)
        self._read_tools(request)
        system = [block.need("text", str) for block in request.children("system", "text")]
        self.say("system", [text_part(text) for text in system if text and not _is_billing(text)])
        for message in (messages := request.children("messages")):
            self._read_message(message)
        if not messages:
            raise refusal("messages", "'messages' must hold at least one message.")
        if messages[-1].fields["role"] == "assistant":
            raise messages[-1].refuse("starts the answer, which the chat route cannot continue")

    def _read_settings(self, request: Node) -> None:
        thinking, output = request.child("thinking"), request.child("output_config")
        self.put("stop", request.fields.get("stop_sequences"))
        self.put("thinking", {"type": thinking.type} if thinking.type else None)
        if thinking.type in ("", "enabled", "adaptive"):
            self.put("reasoning_effort", output.get("effort", str) or None)
            budget = thinking.get("budget_tokens", int)
            # One token below the limit is how clients ask for no budget.
            if budget > 0 and budget + 1 != request.fields.get("max_tokens"):
                self.budget = budget
        self.format(request.child("output_format"))
        self.format(output.child("format"))
        self.ignored += [name for name in _IGNORED if request.fields.get(name)]

    def _read_tools(self, request: Node) -> None:
        for tool in request.children("tools"):
            if tool.type in ("", "custom"):
                schema = tool.get("input_schema", dict)
                self.offer(tool.need("name", str), tool.get("description", str), schema)
            else:
                self.ignore_hosted(tool, "tools", _HOSTED)
        choice = request.child("tool_choice")
        if request.fields.get("tools") and "tools" not in self.body and choice.type != "none":
            message = (
                "The only tools here are ones that Anthropic's servers run, such as web search. "
                "This server cannot run them, and the model would invent their results."
            )
            raise refusal("tools", message, "unsupported_parameter")
        if choice.type not in _CHOICES:
            raise choice.unsupported()
        parallel = not choice.fields.get("disable_parallel_tool_use")
        self.choose(_CHOICES[choice.type], parallel=parallel)
        if choice.type == "tool":
            self.require(choice.need("name", str))

    def _read_message(self, message: Node) -> None:
        role, blocks = message.need("role", str), message.children("content", "text")
        if role == "assistant":
            for block in blocks:
                self._read_assistants(block)
        elif role in ("user", "system"):
            # In chat, results must directly follow their calls.
            for block in blocks:
                if block.type == "tool_result":
                    self._read_result(block)
            self.say(
                role,
                [p for each in blocks if each.type != "tool_result" for p in self._parts(each)],
            )
        else:
            raise message.refuse("must have one of the roles user, assistant, system")

    def _read_assistants(self, block: Node) -> None:
        if block.type == "text":
            self.assistant("content", block.need("text", str))
        elif block.type == "thinking":
            self.assistant("reasoning_content", block.get("thinking", str))
        elif block.type == "tool_use":
            arguments = encode(block.get("input", dict)).decode()
            self.call(block.need("id", str), block.need("name", str), arguments)
        else:
            self.ignore_hosted(block, "messages", _HOSTED_BLOCKS)

    def _read_result(self, block: Node) -> None:
        parts = [part for each in block.children("content", "text") for part in self._parts(each)]
        if block.fields.get("is_error"):
            parts.insert(0, text_part("The tool failed."))
        self.result(block.need("tool_use_id", str), parts)

    def _parts(self, block: Node) -> list[Json]:
        if as_object(block.fields.get("citations")).get("enabled"):
            self.ignored.append("citations")
        labels = [k for k in ("title", "context") if block.type == "document" and block.get(k, str)]
        return [*(text_part(f"{k.title()}: {block.fields[k]}") for k in labels), _part(block)]


def _is_billing(text: str) -> bool:
    return text.startswith(_BILLING) and "\n" not in text.rstrip()


def _part(block: Node) -> Json:
    if block.type == "text":
        return text_part(block.need("text", str))
    if block.type == "tool_reference":
        return text_part(f"The tool {block.need('tool_name', str)} can be used now.")
    if block.type not in ("image", "document"):
        raise block.unsupported()
    source, part = block.child("source"), image_part if block.type == "image" else file_part
    if source.type == "text":
        return text_part(source.need("data", str))
    if source.type == "base64":
        return part(f"data:{source.need('media_type', str)};base64,{source.need('data', str)}")
    if source.type == "url" and block.type == "image":
        return part(source.need("url", str))
    raise source.unsupported()
