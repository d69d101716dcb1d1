"""What the stand-in OpenArc refuses, what unloads its models, and how it reports them.

A model is absent, `loading` or `loaded`. It is expected from the end of its first load until an
operator unloads it, and missing while it is expected and not loaded. Any exception during a
generation unloads the model. After an unload of either kind, the other generations of that model
never send another byte, even if it is loaded again.

tests/backends/test_fake_openarc.py holds this to the recordings.
"""

import asyncio
import contextlib
import ctypes
import json
from datetime import UTC, datetime
from pathlib import Path

_INTEGERS = ("top_k", "seed", "max_tokens")
_FLOATS = ("temperature", "top_p", "repetition_penalty", "presence_penalty", "frequency_penalty")
_CHAT_ONLY = ("seed", "presence_penalty", "frequency_penalty")
_FATAL_KWARGS = (
    "self",
    "conversation",
    "tools",
    "add_generation_prompt",
    "skip_special_tokens",
    "return_tensors",
)
# The stand-in renders no Jinja, so it takes any other template in a request as broken.
_RAW_PROMPTS = ("{{ messages[0]['content'] }}", "{{ bos_token }}{{ messages[0]['content'] }}")
_LOAD_KEYS = (
    *("model_path", "model_name", "model_type", "engine", "device", "runtime_config"),
    *("scheduler_config", "cache_dir", "tool_call_parser", "model_config_blocks"),
)
_NOT_ON_A_CPU = ("MODEL_DISTRIBUTION_POLICY", "MAX_PROMPT_LEN", "ACTIVATIONS_SCALE_FACTOR")
_SCHEMAS = {
    "ToolCallParser": {"enum": ["qwen35", "hermes", "gemma4", "museglimmer"]},
    "ModelLoadConfig": {"properties": {key: {} for key in _LOAD_KEYS}},
    "OpenAIChatCompletionRequest": {"properties": {"messages": {}, "response_format": {}}},
}
NEWEST_API = {"components": {"schemas": _SCHEMAS}}
# A few of the things that xgrammar raises for. tests/real has the real one.
_NO_GRAMMAR = ("(?=", r"\\b", r"\\p{", '"enum": []', '"#/nothing"', '"type": "text"')


class Refused(Exception):
    """An error before the generation, which leaves the model loaded."""

    def __init__(self, status, detail):
        self.status, self.detail = status, detail


class NotLoaded(Exception):
    pass


class GenerationFailed(Exception):
    pass


class OpenArc:
    def __init__(self, models):
        self.templates = {}
        """By model: called with `messages`, `tools` and the request's chat_template_kwargs, all by
        keyword. It raises where the model's chat template would, and may return the prompt."""
        self.details = {}
        """Laid over each model's entry in /openarc/status."""
        self.newest = False
        """As it is since config.yaml: a load is strict, and `response_format` is a grammar."""
        self.validates = True
        """If False, every request reaches the script, whatever its body and its model."""
        self.failures = 0
        """The generations that raised."""
        self.stays_loaded = False
        """If True, those are only counted, so that a test need not load the model after each."""
        self.operations = []
        """The loads and unloads that were asked for over HTTP."""
        self.failing_loads = 0
        self.needs_files = False
        """If True, a load fails unless its folder exists."""
        self.loads = {}
        """By model, the last request that loaded it."""
        self.said = ""
        """The reason for the last load's failure."""
        self._entries = {}
        self._expected = set()
        self._generations = {}
        self._hung = set()
        for model in models:
            self.load(model)

    @property
    def listed(self):
        return list(self._entries)

    @property
    def loaded(self):
        return [name for name, entry in self._entries.items() if entry["status"] == "loaded"]

    @property
    def missing(self):
        return sorted(self._expected.difference(self.loaded))

    def begin_load(self, model):
        assert model not in self._entries, "OpenArc refuses to load a name twice"
        began = datetime.now(UTC).replace(tzinfo=None).isoformat()
        self._entries[model] = {"status": "loading", "time_loaded": began}

    def load(self, model):
        """Finish the load that has begun, or do a whole one."""
        if model in self.loaded or model not in self._entries:
            self.begin_load(model)
        self._entries[model]["status"] = "loaded"
        self._expected.add(model)

    def fail(self, model):
        """Unload the model as an exception during generation does."""
        self._entries.pop(model, None)
        running = {task for task, name in self._generations.items() if name == model}
        self._hung |= running - {asyncio.current_task()}

    def unload(self, model):
        """Unload the model as an operator does."""
        self.fail(model)
        self._expected.discard(model)

    def operate(self, path, body):
        """The status with which it answers a POST to /openarc/load or /openarc/unload."""
        model, listed = body["model_name"], body["model_name"] in self._entries
        self.operations.append((path.removeprefix("/openarc/"), body))
        if path.endswith("/unload"):
            self.unload(model)
            return 200 if listed else 500
        if self.newest and body.keys() - set(_LOAD_KEYS):
            return 422
        if listed:
            return 400
        self.said = self._load_error(body)
        if self.said:
            self.failing_loads -= bool(self.failing_loads)
            self.begin_load(model)
            self._entries[model]["status"] = "failed"
            return 500
        self.load(model)
        self.loads[model] = body
        self._entries[model] |= {k: body[k] for k in ("device", "runtime_config") if k in body}
        return 200

    def _load_error(self, body):
        config = body.get("runtime_config") or {}
        if self.needs_files and not Path(body["model_path"]).is_dir():
            return f"utils.cpp:500:\nCould not find a model in the directory {body['model_path']}\n"
        if body.get("device") == "CPU" and (refused := config.keys() & set(_NOT_ON_A_CPU)):
            return f"NotFound: Unsupported property {min(refused)} by CPU plugin."
        if body.get("draft_model_path") and config.get("ATTENTION_BACKEND") == "SDPA":
            return "Speculative decoding requires PagedAttention."
        return "Out of memory." if self.failing_loads else ""

    def reload(self, model):
        self.unload(model)
        self.load(model)

    def readiness(self):
        return {
            "ready": bool(self._expected) and not self.missing,
            "expected_models": sorted(self._expected),
            "missing_models": self.missing,
        }

    def status(self):
        common = {"model_type": "llm", "engine": "ovgenai", "device": "CPU", "runtime_config": {}}
        models = [
            {"model_name": name} | common | entry | self.details
            for name, entry in self._entries.items()
        ]
        return {
            "total_loaded_models": len(models),
            "models": models,
            "openai_model_names": self.listed,
        }

    @contextlib.contextmanager
    def generation(self, body, *, chat):
        """Accept a request for the current task, or raise one of this module's exceptions."""
        values = _parse(body, chat)
        model, task = body["model"], asyncio.current_task()
        if model not in self.loaded:
            raise NotLoaded(f"Model '{model}' is not loaded or no worker is available")
        try:
            _check_values(values)
            if self.newest and (wanted := body.get("response_format")):
                _require(wanted["type"] in ("text", "json_object", "json_schema"), "its type")
                schema = (
                    json.dumps(wanted["json_schema"]) if wanted["type"] == "json_schema" else ""
                )
                _require(not any(each in schema for each in _NO_GRAMMAR), "no grammar")
            if chat:
                check_chat(body, self.templates.get(model))
            else:
                _check_prompt(body["prompt"])
        except Exception as error:
            self.failures += 1
            if not self.stays_loaded:
                self.fail(model)
            raise GenerationFailed(f"Generation failed: {error}") from error
        self._generations[task] = model
        try:
            yield
        finally:
            del self._generations[task]
            self._hung.discard(task)

    async def hang_if_unloaded(self):
        if asyncio.current_task() in self._hung:
            await asyncio.Event().wait()


def qwen3_5_template(messages, **_):
    """The conversations that Qwen3.5's chat template was recorded to refuse."""
    roles = [message["role"] for message in messages]
    _require(set(roles) <= {"system", "user", "assistant", "tool"}, "an unknown role")
    _require("system" not in roles[1:], "a system message that is not first")
    _require("user" in roles, "no user message")
    for message in messages:
        for call in message.get("tool_calls") or ():
            _require(isinstance(call["function"]["arguments"], dict), "arguments are no object")


def gemma2_template(messages, **_):
    """Gemma 2's chat template takes no system message, and the user speaks every other turn."""
    _require(messages[0]["role"] != "system", "a system message")
    for at, message in enumerate(messages):
        _require((message["role"] == "user") == (at % 2 == 0), "roles that do not alternate")


def _parse(body, chat):
    """The sampling values that reach the pipeline. A number may be written as a string."""
    types = {"model": str} | ({"messages": object} if chat else {"prompt": str | list})
    for name, kind in types.items():
        if name not in body or not isinstance(body[name], kind):
            raise _wrong_type(name)
    optional = {"stop": list} | ({"tools": list, "chat_template_kwargs": dict} if chat else {})
    for name, kind in optional.items():
        if not isinstance(body.get(name), kind | None):
            raise _wrong_type(name)
    values = {}
    for name in (*_INTEGERS, *_FLOATS):
        if body.get(name) is not None and (chat or name not in _CHAT_ONLY):
            values[name] = _number(name, body[name])
    if chat and not isinstance(body["messages"], list | None):
        raise Refused(400, "messages: not a list")
    return values


def _number(name, value):
    try:
        if name in _FLOATS:
            return ctypes.c_float(float(value)).value  # As a float32, 1e-46 is 0.
        if isinstance(value, float) and not value.is_integer():
            raise ValueError(value)
        return int(value)
    except (TypeError, ValueError):
        raise _wrong_type(name) from None


def _wrong_type(name):
    return Refused(422, [{"loc": ["body", name], "msg": "missing, or of the wrong type"}])


def _check_values(values):
    for name in _INTEGERS:
        _require(0 <= values.get(name, 0) < 2**64, f"{name} is no unsigned 64-bit integer")
    for name in ("temperature", "top_p", "repetition_penalty", "max_tokens"):
        _require(values.get(name, 1) > 0, f"{name} is not above 0")
    _require(values.get("top_p", 1) <= 1, "top_p is above 1")
    for name in ("presence_penalty", "frequency_penalty"):
        _require(-2 <= values.get(name, 0) <= 2, f"{name} is outside -2..2")


def _check_prompt(prompt):
    first = prompt if isinstance(prompt, str) else prompt[0]
    _require(first.encode(), "an empty prompt")  # encode() raises on a lone surrogate.


def check_chat(body, template):
    kwargs = body.get("chat_template_kwargs") or {}
    for name in _FATAL_KWARGS:
        _require(name not in kwargs, f"{name} is passed twice")
    _require(kwargs.get("tokenize", True), "the prompt was not tokenized")
    _require(not kwargs.get("continue_final_message"), "continue_final_message is set")
    _require(body["messages"], "no messages")
    messages = [_flattened(message) for message in body["messages"]]
    json.dumps(messages, ensure_ascii=False).encode()  # Raises on a lone surrogate.
    if kwargs.get("chat_template") is not None:
        _require(kwargs["chat_template"] in _RAW_PROMPTS, "a broken chat_template")
        _check_prompt(messages[0]["content"])
        return
    _require(all(isinstance(each.get("role"), str) for each in messages), "a message has no role")
    if template:
        tools = None if body.get("tool_choice") == "none" else body.get("tools")
        prompt = template(messages=_with_tool_instruction(messages, body), tools=tools, **kwargs)
        if prompt is not None:
            _check_prompt(prompt)


def _flattened(message):
    """A message as the template gets it: its content is text, and its arguments are decoded."""
    flat = json.loads(json.dumps(message)) | {"content": _text(message.get("content"))}
    for call in flat.get("tool_calls") or ():
        function = call["function"]
        with contextlib.suppress(KeyError, TypeError, json.JSONDecodeError):
            if isinstance(decoded := json.loads(function["arguments"]), dict):
                function["arguments"] = decoded
    return flat


def _text(content):
    if isinstance(content, dict):
        hash(content.get("type"))  # OpenArc looks it up in a set.
        inner = [content[key] for key in ("text", "content", "result", "output") if key in content]
        return _text(inner[0]) if inner else json.dumps(content)
    if isinstance(content, list):
        return "\n".join(text for part in content if (text := _text(part)))
    return "" if content is None else str(content)


def _with_tool_instruction(messages, body):
    """OpenArc puts a forced tool choice, or a limit of one call, into the system message."""
    choice = body.get("tool_choice")
    forced = choice == "required" or isinstance(choice, dict)
    single = body.get("parallel_tool_calls") is False and body.get("tools") and choice != "none"
    if not (single or (forced and body.get("tools"))):
        return messages
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": "Use a tool."}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']} Use a tool."}, *messages[1:]]


def _require(condition, fault):
    if not condition:
        raise ValueError(fault)
