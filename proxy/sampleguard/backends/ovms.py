"""OpenVINO Model Server, from its source at 2025.0 to 2026.3."""

import re

from sampleguard.backends.base import (
    BELOW_ONE,
    PENALTY,
    POSITIVE,
    Answers,
    Backend,
    Caution,
    Range,
    fields,
    owned_by,
)
from sampleguard.backends.genai import NAN_REMEDY, GenAI
from sampleguard.codec import as_text

_ABOUT, _MODELS = "/v2", "/v3/models"
_IGNORED = fields("logit_bias top_logprobs")


class Ovms(Backend):
    name = "ovms"
    title = "OpenVINO Model Server"
    probes = (_ABOUT, _MODELS)

    prefix = "/v3"  # Every version has it; /v1 came with 2026.3.
    other_routes = ("models", "embeddings", "rerank", "audio/speech", "audio/transcriptions")
    apis = {
        "chat": _IGNORED,
        "completions": _IGNORED | {"response_format"},
        "responses": _IGNORED,
    }
    ranges = {
        "temperature": Range(0, 2),
        "top_p": GenAI.ranges["top_p"],
        "top_k": Range(1, 2**31 - 1),
        "min_p": BELOW_ONE,
        "presence_penalty": PENALTY,
        "frequency_penalty": PENALTY,
        "repetition_penalty": POSITIVE,
        "max_tokens": Range(1, 2**32 - 1),
    }
    other_names = fields("max_completion_tokens")
    seeds = Range(0, 2**32 - 1)
    most_choices = 1  # It takes n only for beam search.
    takes_null = False

    stops = "echoing"

    remedies = {
        "frozen": "An EAGLE3 draft model forces greedy decoding: serve the model without it.",
        "seed_ignored": (
            "Upgrade OpenVINO Model Server to 2026.2 or later. Until then, "
            "`reproducible: pinned` in the model's policy makes a seed repeat."
        ),
        "degenerate": NAN_REMEDY,
        "greedy_drift": (
            "Set `reproducible` in the model's policy, or start the server with "
            "--max_num_seqs 1 --enable_prefix_caching false."
        ),
    }

    _old = False

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return answers[_ABOUT].body.get("name") == cls.title or owned_by(answers[_MODELS], "ovms")

    def read(self, answers: Answers) -> None:
        super().read(answers)
        self.prefix, self.health_paths = Ovms.prefix, (_MODELS, _ABOUT)
        if release := re.match(
            r"(\d{4})\.(\d+)[.\d]*", as_text(answers[_ABOUT].body.get("version"))
        ):
            self.version = release[0].rstrip(".")
            self._old = (int(release[1]), int(release[2])) < (2026, 2)
        if self._old:
            self.apis = {api: self.apis[api] | {"min_p"} for api in ("chat", "completions")}

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        evidence = f"The server is version {self.version}, and seeds take effect from 2026.2."
        return [Caution("seed_ignored", True, evidence)] if self._old else []
