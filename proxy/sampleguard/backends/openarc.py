"""OpenArc, as measured on 2.0.5. Any exception during generation unloads its model."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace

from sampleguard.apis.chat_body import forces_call, template_kwargs
from sampleguard.backends import cures
from sampleguard.backends.base import Caution
from sampleguard.backends.dialects import PLAIN, Dialect
from sampleguard.backends.fields import fields
from sampleguard.backends.genai import GenAI, has_tokens
from sampleguard.backends.snapshot import (
    MODELS,
    Answer,
    Answers,
    Description,
    Model,
    Question,
    Snapshot,
    owned_by,
)
from sampleguard.codec import Json, as_count, as_object, as_objects, as_text
from sampleguard.errors import refusal

_READY, _STATUS, _SCHEMAS = "/readyz", "/openarc/status", "/openapi.json"
_PARSERS, _BLOCKS = "ToolCallParser", "model_config_blocks"
_IGNORED = GenAI.ignores["chat"] | fields(
    "min_p typical_p best_of num_return_sequences echo suffix min_tokens ignore_eos"
)
_APIS = {
    "chat": _IGNORED,
    "completions": _IGNORED | fields("seed presence_penalty frequency_penalty"),
}
_WITH_JSON = _APIS | {"chat": _IGNORED - {"response_format"}}  # Later versions enforce it.
# The unload returns before it is done, and a load of a name that is still there is refused.
_RELOAD = "openarc unload {model} && sleep 5 && openarc load {model}"
_RAW_PROMPT = "{{ messages[0]['content'] }}"
_RAW_PROMPTS = (_RAW_PROMPT, "{{ bos_token }}" + _RAW_PROMPT)
# It spreads chat_template_kwargs into transformers' apply_chat_template, whose own names these are.
_TAKEN_NAMES = fields(
    "self conversation conversations messages tools documents chat_template add_generation_prompt "
    "continue_final_message tokenize padding truncation max_length return_tensors return_dict "
    "return_assistant_tokens_mask tokenizer_kwargs skip_special_tokens bos_token eos_token "
    "raise_exception strftime_now namespace range"
)

_JSON_CALLS = ("hermes", "qwen2.5-coder", "glm", "granite3", "phi4", None)
_ONE_PARSER, _NO_PARSER, _UNKNOWN_PARSER, _UNREADABLE = (
    "one parser",
    "no parser",
    "unknown parser",
    "",
)

# Since September 2026, by the model's `tool_call_parser`. Before that there was one for all models.
_DIALECTS: Mapping[str, Dialect] = {
    _ONE_PARSER: Dialect(cuts_whole=True, assumes_thinking=True, destroys_streamed=_JSON_CALLS),
    _NO_PARSER: PLAIN,
    "hermes": Dialect(cuts_whole=True),
    "qwen35": Dialect(cuts_whole=True, assumes_thinking=True),
    "museglimmer": Dialect(reads_tokens_of="muse"),
    "gemma4": Dialect(reads_tokens_of="gemma4"),
    _UNKNOWN_PARSER: Dialect(unknown=True),
    _UNREADABLE: Dialect(unknown=True, destroys_streamed=_JSON_CALLS),
}

# `hermes` leaves other formats in the text, where the proxy finds them.
_PARSER_FOR: Mapping[str, str] = {
    "hermes": "hermes",
    "xml": "qwen35",
    "gemma4": "gemma4",
    "muse": "museglimmer",
}


class OpenArc(GenAI):
    name = "openarc"
    title = "OpenArc"
    probes = (MODELS, _READY, _STATUS)
    further_probes = (_SCHEMAS,)  # This needs no key.

    ignores = _APIS
    takes_null = True
    hidden_defaults = {"top_k": 50, "max_tokens": 16384}
    renders_as = "flattened"
    bakes_template = False
    decodes_images = True
    checks_context = False
    needs_do_sample = True
    schemas = "xgrammar"
    grammar_from_start = True
    get_needs_auth = True

    volunteers_usage = True
    reuses_call_ids = True

    unloads = True
    load_path, unload_path = "/openarc/load", "/openarc/unload"
    name_in_loads = "model_name"
    concurrency = 1
    cancels = False
    cancels_only_streams = True
    closes_after_failure = True

    remedies = {
        **GenAI.remedies,
        "frozen": "It needs a seed with each request. /v1/completions drops that, unless the "
        "proxy has the model's files, or its policy sets template.bos.",
        "model_unloaded": (
            "Run `openarc load {model}`. A GPU's memory may stay taken until OpenArc restarts."
        ),
        "stalled": f"Its worker has hung. Run `{_RELOAD}`. If it is only slow, raise --timeout.",
    }

    def __init__(self, answers: Answers | None = None, prefix: str | None = None) -> None:
        super().__init__(answers, prefix)
        self.cancels = _BLOCKS in self.snapshot.load_keys  # Both came with config.yaml.

    @property
    def apis(self) -> Mapping[str, frozenset[str]]:
        return _WITH_JSON if "response_format" in (self.snapshot.features or ()) else self.ignores

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return owned_by(answers[MODELS], "openarc") or "expected_models" in answers[_READY].body

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        ready = answers[_READY].body
        dropped = _names(ready.get("missing_models"))
        schemas = as_object(as_object(answers[_SCHEMAS].body.get("components")).get("schemas"))
        chat = _keys(schemas, "OpenAIChatCompletionRequest")
        snapshot = replace(
            super().read(answers),
            dropped=dropped,
            features=chat & {"response_format"} | schemas.keys() & {_PARSERS} if chat else None,
            load_keys=_keys(schemas, "ModelLoadConfig"),
        )
        if snapshot.models is None:
            # With no key, only /readyz answers.
            expected = ready.get("expected_models")
            serving = dict.fromkeys(sorted(_names(expected) - dropped), Model())
            models = serving if isinstance(expected, list) else None
            return replace(snapshot, models=models, health_paths=(_READY,))

        status = answers[_STATUS].body.get("models")
        if not isinstance(status, list):
            return replace(snapshot, health_paths=(MODELS, _READY))
        details = {as_text(model.get("model_name")): model for model in as_objects(status)}
        states = {name: model.get("status") for name, model in details.items() if name}
        return replace(
            snapshot,
            models={
                name: _model(details[name])
                for name, state in states.items()
                if state not in ("loading", "failed")
            },
            loading=frozenset(name for name, state in states.items() if state == "loading"),
            failed=frozenset(name for name, state in states.items() if state == "failed"),
            health_paths=(_STATUS, _READY),
        )

    def reload_command(self, model: str) -> str:
        return _RELOAD.replace("{model}", shlex.quote(model))

    def question(self, model: str) -> Question | None:
        return Question("/openarc/models")

    def describe(self, model: str, answer: Answer) -> Description:
        folders = as_objects(answer.body.get("models"))
        named = [each for each in folders if each.get("model_name") == model]
        named += [each for each in folders if each.get("id") == model]
        folder = as_text(named[0].get("path")) if named else None
        parser = self.listing(model).dialect
        style = next((name for name, its in _PARSER_FOR.items() if its == parser), None)
        described = super().describe(model, answer)
        return replace(described, folder=folder or None, call_format=style)

    def check(self, body: Json) -> None:
        kwargs = template_kwargs(body)
        for name in _TAKEN_NAMES.intersection(kwargs):
            if name == "chat_template" and kwargs[name] in _RAW_PROMPTS and _starts_with_text(body):
                continue
            raise refusal(
                "chat_template_kwargs",
                f"'chat_template_kwargs' may not hold '{name}': it can make OpenArc's call of "
                "apply_chat_template fail, which unloads the model.",
            )

    def thinks_unasked(self, body: Json, model: str, lineage: Sequence[str]) -> bool | None:
        if forces_call(body):
            return False
        # Its vision engine turns thinking on for this architecture, whatever the template does.
        is_vlm = self.listing(model).sees_images
        is_qwen = any(name.startswith(("Qwen3_5", "qwen3.5")) for name in lineage)
        return True if is_vlm and is_qwen else None

    def as_chat(self, body: Json, *, bos: bool) -> Json | None:
        return {name: value for name, value in body.items() if name != "prompt"} | {
            "messages": [{"role": "user", "content": body["prompt"]}],
            "chat_template_kwargs": {"chat_template": _RAW_PROMPTS[bos], "enable_thinking": False},
        }

    def dialect(self, model: str) -> Dialect:
        name, features = self.listing(model).dialect, self.snapshot.features
        if name == _UNREADABLE and features is not None:
            name = _UNKNOWN_PARSER if _PARSERS in features else _ONE_PARSER
        return _DIALECTS.get(name) or _DIALECTS[_UNKNOWN_PARSER]

    def thinking_is_off(self, body: Json) -> bool:
        return not template_kwargs(body).get("enable_thinking", not forces_call(body))

    def can_stream_with(self, tools: object) -> bool:
        """Its stream parser raises on any other shape, even a valid schema such as `true`."""
        for tool in as_objects(tools):
            function = as_object(tool.get("function"))
            parameters = function.get("parameters") or {}
            properties = as_object(parameters).get("properties") or {}
            objects = [parameters, properties, *as_object(properties).values()]
            if not as_text(function.get("name")) or any(type(each) is not dict for each in objects):
                return False
        return True

    def parser_advice(self, model: str, call_format: str | None) -> str | None:
        has = self.listing(model).dialect
        needs = _PARSER_FOR.get(call_format, "hermes") if call_format else None
        if has == _NO_PARSER:
            problem = "OpenArc has no tool-call parser for this model, so it refuses tools."
        elif has in _PARSER_FOR.values() and needs and has != needs:
            problem = f"OpenArc parses this model's replies as {has}, which is the wrong format."
        else:
            return None
        how = f"Run `openarc add` again with `--tool-call-parser {needs or 'hermes'}`"
        if _BLOCKS in self.snapshot.load_keys:
            how = f"In config.yaml, put `tool_call_parser: {needs or 'hermes'}` in its load_config"
        if not needs:
            how += " (or qwen35 for Qwen3.5 and later, or gemma4 for Gemma 4)"
        reminder = cures.reminder(self.listing(model).runtime_config)
        return f"{problem} {how}. Then run `{self.reload_command(model)}`.{reminder}"

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        loaded = self.listing(model)
        if fails_at_f16 and "GPU" in loaded.device and loaded.precision in ("", "f16"):
            evidence = "It is on a GPU at the default precision, where it is known to give NaN."
            return [Caution("degenerate", False, evidence)]
        return []


def _names(value: object) -> frozenset[str]:
    return frozenset(filter(None, map(as_text, value))) if isinstance(value, list) else frozenset()


def _keys(schemas: Json, name: str) -> frozenset[str]:
    return frozenset(as_object(as_object(schemas.get(name)).get("properties")))


def _model(details: Json) -> Model:
    config = as_object(details.get("runtime_config"))
    precision = config.get("INFERENCE_PRECISION_HINT")
    limit = re.search(r"MAX_PROMPT_LEN\W+(\d{1,9})", str(config))  # It can be nested.
    loaded_at, device = as_text(details.get("time_loaded")), as_text(details.get("device"))
    return Model(
        loaded_at,
        device.upper(),
        as_text(precision).lower(),
        sees_images={"llm": False, "vlm": True}.get(as_text(details.get("model_type"))),
        context=as_count(details.get("context_window")) or None,
        dialect=as_text(details.get("tool_call_parser", _ONE_PARSER)) or _NO_PARSER,
        defaults=as_object(as_object(details.get(_BLOCKS)).get("sampler_config")),
        runtime_config=config,
        shown={key: details[key] for key in ("model_type", "engine", "device") if key in details},
        generates=details.get("model_type") in ("llm", "vlm"),
        batches=details.get("engine") == "ovgenai_cb",
        longest_prompt=(int(limit[1]) if limit else 1024) if "NPU" in device.upper() else None,
    )


def _starts_with_text(body: Json) -> bool:
    first = as_objects(body.get("messages"))[:1]
    return any(has_tokens(as_text(message.get("content"))) for message in first)
