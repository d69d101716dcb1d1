"""Ollama's /v1 routes. Its native ones pass through."""

from dataclasses import replace

from sampleguard.backends.base import NOT_IN_MESSAGES, Backend, Range, fields
from sampleguard.backends.snapshot import MODELS, Answers, Snapshot
from sampleguard.codec import as_text

_VERSION = "/api/version"
_IGNORED = fields(
    "top_k min_p repetition_penalty logit_bias n chat_template_kwargs options tool_choice"
)


class Ollama(Backend):
    name = "ollama"
    title = "Ollama"
    probes = (MODELS, _VERSION)

    ignores = {
        "chat": _IGNORED,
        "completions": _IGNORED | {"response_format"},
        "responses": _IGNORED | fields("seed presence_penalty frequency_penalty stop"),
        "messages": NOT_IN_MESSAGES | {"chat_template_kwargs"},
    }
    other_names = frozenset()
    seeds = Range(0, 2**32 - 2)  # It hands the seed on to llama-server.
    takes_n = False
    checks_names = True
    implied_tag = ":latest"
    effort_field = "top"
    history_reasoning = "reasoning"
    renders_as = "its own"

    splits_reasoning = True
    stops = "itself"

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
    def read(cls, answers: Answers) -> Snapshot:
        version = as_text(answers[_VERSION].body.get("version"))
        return replace(super().read(answers), version=version or None)
