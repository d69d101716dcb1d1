"""Load settings that have cured an OpenVINO GenAI pipeline's wrong output in public reports.

A *cure* maps pipeline properties to their values. It may also hold `NO_DRAFT`.
"""

import json
import re
from pathlib import Path

import yaml

from sampleguard.codec import Json

SDPA, F32 = {"ATTENTION_BACKEND": "SDPA"}, {"INFERENCE_PRECISION_HINT": "f32"}
NO_DRAFT: Json = {"draft_model_path": None}
# The cheapest first.
CURES: tuple[Json, ...] = (
    SDPA,
    {"KV_CACHE_PRECISION": "f16"},
    {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"},
    {"ACTIVATIONS_SCALE_FACTOR": "8.0"},
    F32,
)
OF_THE_DRAFT = (
    "draft_model_path",
    "draft_device",
    "num_assistant_tokens",
    "assistant_confidence_threshold",
)
_COSTS = {
    "ATTENTION_BACKEND": "scheduler_config is not used, so there is no prefix cache",
    "KV_CACHE_PRECISION": "the cache takes more memory",
    "DYNAMIC_QUANTIZATION_GROUP_SIZE": "prompts may be read more slowly",
    "INFERENCE_PRECISION_HINT": "it takes more memory and time",
    "draft_model_path": "there is no speculative decoding",
}
_NOT_ON_A_CPU = re.compile(
    r"GPU_|NPU|MODEL_(DISTRIBUTION_POLICY|PRIORITY)|MAX_PROMPT_LEN|MIN_RESPONSE_LEN|ACTIVATIONS_"
)


def candidates(request: Json, *, dear: bool) -> list[Json]:
    """Each by itself, then together. With `dear`, also f32, which may take others' memory."""
    in_force = cure_in(request.get("runtime_config"))
    single = [
        cure
        for cure in CURES
        if not cure.items() <= in_force.items()
        and (dear or cure != F32)
        and ("GPU" in request.get("device", "").upper() or "ACTIVATIONS_SCALE_FACTOR" not in cure)
    ]
    groups = [[each for each in single if each != F32], single]
    found = [*single, *map(_together, groups)]
    if request.get("draft_model_path"):  # The pipeline refuses SDPA beside a draft model.
        found += [_together([each for each in group if each != SDPA]) for group in groups]
        keeping = [each for each in found if not SDPA.items() <= each.items()]
        found = [*keeping, NO_DRAFT, *(each | NO_DRAFT for each in found if each not in keeping)]
    return [each for at, each in enumerate(found) if each and each not in found[:at]]


def cure_in(config: Json | None) -> Json:
    """Those of these pipeline properties that are cures."""
    given = {name: str(value).lower() for name, value in (config or {}).items()}
    return {k: v for k, v in _together(list(CURES)).items() if given.get(k) == v.lower()}


def added_to(known: Json, request: Json) -> Json:
    """The cures in this request's properties that the `known` one lacks."""
    written = cure_in(known.get("runtime_config"))
    return {k: v for k, v in cure_in(request.get("runtime_config")).items() if k not in written}


def applied(request: Json, cure: Json) -> Json:
    if NO_DRAFT.keys() <= cure.keys():
        request = {key: value for key, value in request.items() if key not in OF_THE_DRAFT}
    properties = {name: value for name, value in cure.items() if value is not None}
    config = (request.get("runtime_config") or {}) | properties
    return request | {"runtime_config": config} if properties else request


def as_in_force(request: Json, config: Json) -> Json:
    """The request with the properties that the server shows. It does not show a draft model."""
    if SDPA.items() <= added_to(request, {"runtime_config": config}).items():
        request = applied(request, NO_DRAFT)
    return (
        request
        if config == request.get("runtime_config", {})
        else request | {"runtime_config": config}
    )


def reminder(config: Json | None) -> str:
    """A sentence to follow advice to load a model from its config file, or nothing."""
    text = " Its entry in the config file must first have {} in runtime_config, to keep that cure."
    return text.format(name_of(cure)) if (cure := cure_in(config)) else ""


def on_the_cpu(request: Json) -> Json:
    config = request.get("runtime_config") or {}
    taken = {name: value for name, value in config.items() if not _NOT_ON_A_CPU.match(name)}
    return request | {"device": "CPU", "runtime_config": taken}


def name_of(cure: Json) -> str:
    names = (f"{key}: {value}" if value else "no draft model" for key, value in cure.items())
    return ", ".join(names) or '"do_sample": true'


def note(cure: Json, *, linked: bool, file: Path | None) -> str:
    """What a load has that its operator did not ask for, what that costs, and how to keep it."""
    steps, lines = [], []
    if properties := applied({}, cure):
        as_json = not file or file.suffix.lower() == ".json"
        text = yaml.safe_dump(properties, default_flow_style=None, width=999).strip()
        text = json.dumps(properties)[1:-1] if as_json else text
        steps.append(f"put `{text}` in its entry in {file or 'the config file'}")
    if NO_DRAFT.keys() <= cure.keys():
        steps.append("take the draft model out of its entry")
    if cure:
        costs = "; ".join(_COSTS[name] for name in cure if name in _COSTS)
        lines.append(f"It is loaded with {name_of(cure)}.{f' The cost: {costs}.' * bool(costs)}")
    if linked:
        lines.append("It is loaded from a folder of links, so that it samples.")
        steps.append('put `"do_sample": true` in its generation_config.json')
    return " ".join([*lines, f"To make that permanent, {', and '.join(steps)}."])


def _together(cures: list[Json]) -> Json:
    return {name: value for cure in cures for name, value in cure.items()}
