"""Ollama's /v1 routes. Its native ones pass through."""

import contextlib
import re

from sampleguard.backends.base import Backend
from sampleguard.backends.fields import NOT_IN_MESSAGES, Range, fields
from sampleguard.backends.snapshot import (
    MODELS,
    Answer,
    Answers,
    Description,
    Model,
    Question,
)
from sampleguard.codec import Json, as_count, as_object, as_text

_VERSION = "/api/version"
_IGNORED = fields(
    "top_k min_p repetition_penalty logit_bias n chat_template_kwargs options tool_choice"
)

# Ollama applies its other parameters itself. /v1 resets some of these, and a policy's default or a
# random seed would replace the rest.
_RESTORED = fields("temperature top_p top_k presence_penalty frequency_penalty seed")
_BLOBS = re.compile(r"^(?:FROM|ADAPTER) .*sha256[-:](\w+)", re.MULTILINE)
_NAME_PARTS = ("basename", "size_label", "finetune", "version")


class Ollama(Backend):
    name = "ollama"
    title = "Ollama"
    probes = (MODELS, _VERSION)
    version_at = (_VERSION, "version")

    ignores = {
        "chat": _IGNORED,
        "completions": _IGNORED | {"response_format"},
        "responses": _IGNORED | fields("seed presence_penalty frequency_penalty stop"),
        "messages": NOT_IN_MESSAGES | {"chat_template_kwargs"},
    }
    other_names = frozenset()
    seeds = Range(0, 2**32 - 2)  # It hands the seed on to llama-server.
    hidden_defaults = {"top_k": 40}
    takes_n = False
    checks_names = True
    checks_host = True
    implied_tag = ":latest"
    effort_field = "top"
    history_reasoning = "reasoning"
    renders_as = "its own"

    templates_raw_prompts = True
    turns_thinking_on = True
    splits_reasoning = True
    stops = "itself"

    settings_to_try = (
        "OLLAMA_FLASH_ATTENTION=0",
        "OLLAMA_KV_CACHE_TYPE=f16",
        "`PARAMETER num_gpu 0` in the Modelfile, to see whether it is right on the CPU",
    )
    remedies = {
        "greedy_drift": (
            "Ollama's prompt cache cannot be turned off: set `reproducible: pinned` in the "
            "model's policy. Keep OLLAMA_NUM_PARALLEL at 1."
        ),
    }

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return list(answers[_VERSION].body) == ["version"]

    @classmethod
    def read_model(cls, entry: Json, answers: Answers) -> Model:
        return Model(revision=str(entry.get("created")))  # When its manifest was written.

    def question(self, model: str) -> Question | None:
        return Question("/api/show", {"model": model})

    def describe(self, model: str, answer: Answer) -> Description:
        shown = answer.body
        details, info = as_object(shown.get("details")), as_object(shown.get("model_info"))
        parent, family = as_text(details.get("parent_model")), as_text(details.get("family"))
        in_gguf = "-".join(filter(None, (as_text(info.get(f"general.{p}")) for p in _NAME_PARTS)))
        numbers = _numbers(as_text(shown.get("parameters")))
        context = as_count(numbers.get("num_ctx")) or as_count(info.get(f"{family}.context_length"))
        able = shown.get("capabilities")
        return Description(
            names=(parent,) if parent and "sha256" not in parent else (),
            families=tuple(filter(None, (in_gguf, as_text(shown.get("renderer")), family))),
            digest=" ".join(_BLOBS.findall(as_text(shown.get("modelfile")))),
            context=context or None,
            sees_images="vision" in able if isinstance(able, list) else None,
            thinks="thinking" in able if isinstance(able, list) else None,
            defaults={
                name: value
                for name, value in numbers.items()
                if name in _RESTORED and (name, value) != ("seed", -1)
            },
        )


def _numbers(parameters: str) -> dict[str, float]:
    """From lines such as `top_k    20`. Go prints a large whole number as `1.048576e+06`."""
    numbers = {}
    for line in parameters.splitlines():
        with contextlib.suppress(ValueError):
            name, text = line.split()
            value = float(text)
            numbers[name] = int(value) if value.is_integer() else value
    return numbers
