"""llama.cpp's llama-server. It clamps what is out of range, so it has few ranges."""

import zlib
from dataclasses import replace
from itertools import pairwise

from sampleguard.backends.base import Backend
from sampleguard.backends.fields import ALL_EFFORTS, NOT_IN_MESSAGES, Range, fields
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
from sampleguard.codec import Json, as_count, as_object, as_text

_PROPS = "/props"
_MODEL_FLAGS = ("--model", "-m", "--hf-repo", "-hf")
# /props does not say which values a flag has set, so these are taken for unset.
_BUILT_IN = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05}
_BUILT_IN |= {"presence_penalty": 0, "frequency_penalty": 0, "repetition_penalty": 1}


class LlamaCpp(Backend):
    name = title = "llama.cpp"
    probes = (MODELS, _PROPS)

    version_at = (_PROPS, "build_info")
    native_routes = ("/completions",)
    ignores = {**Backend.ignores, "messages": NOT_IN_MESSAGES}
    ranges = {"max_tokens": Range(-1, 2**31 - 1)}
    names = {"repetition_penalty": "repeat_penalty"}
    other_names = fields("n_predict")  # Older builds ignore max_completion_tokens.
    seeds = Range(0, 2**32 - 2)  # The next one means "random".
    hidden_defaults = _BUILT_IN
    plain_sampling = {"dry_multiplier": 0}
    takes_n = False
    any_name = True
    own_efforts = {"responses": ALL_EFFORTS}
    budget_fields = ("thinking_budget_tokens", "reasoning_budget_tokens")
    schemas = "small_bounds"
    get_needs_auth = True

    turns_thinking_on = True
    splits_reasoning = True
    stops = "itself"
    closes_after_stream = True

    settings_to_try = (
        "--flash-attn off",
        "--cache-type-k f16 --cache-type-v f16",
        "--device none, to see whether it is right on the CPU",
    )
    remedies = {
        "greedy_drift": (
            "Set `reproducible` in the model's policy, or start llama-server with "
            "-np 1 --no-cache-prompt."
        ),
    }

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return answers[MODELS].server == "llama.cpp" or owned_by(answers[MODELS], "llamacpp")

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        props = answers[_PROPS].body
        snapshot = replace(super().read(answers), slots=as_count(props.get("total_slots")) or 1)
        if "model_path" not in props:
            return snapshot
        return replace(snapshot, health_paths=(*snapshot.health_paths, _PROPS))

    @classmethod
    def read_model(cls, entry: Json, answers: Answers) -> Model:
        if isinstance(command := as_object(entry.get("status")).get("args"), list):
            # A router lists each model's command line. Asking for its properties would load it.
            paths = (value for flag, value in pairwise(command) if flag in _MODEL_FLAGS)
            return Model(source=(path := as_text(next(paths, ""))), weights=path)
        props = answers[_PROPS].body
        settings = as_object(props.get("default_generation_settings"))
        vision = as_object(props.get("modalities")).get("vision")
        template = as_text(props.get("chat_template")).encode(errors="replace")
        return Model(
            sees_images=vision if isinstance(vision, bool) else None,
            context=as_count(settings.get("n_ctx")) or None,
            source=as_text(props.get("model_path")),
            weights=as_text(props.get("model_path")),
            revision=str(zlib.crc32(template)),
        )

    def question(self, model: str) -> Question | None:
        return Question(_PROPS)

    def describe(self, model: str, answer: Answer) -> Description:
        props = answer.body
        params = as_object(as_object(props.get("default_generation_settings")).get("params"))
        values = {name: params.get(self.names.get(name, name)) for name in _BUILT_IN}
        return replace(
            super().describe(model, answer),
            own_defaults={
                name: round(value, 6)  # It is a 32-bit float.
                for name, value in values.items()
                if isinstance(value, int | float) and round(value, 6) != _BUILT_IN[name]
            },
            template=as_text(props.get("chat_template")) or None,
            tokens={name: as_text(props.get(name)) for name in ("bos_token", "eos_token")},
        )

    def without_prompt_cache(self) -> Json:
        return {"cache_prompt": False}
