"""OpenVINO Model Server, from its source at 2025.0 to 2026.3."""

import json
import re
from dataclasses import replace

from sampleguard.backends.base import Backend, Caution
from sampleguard.backends.cures import CURES, SDPA
from sampleguard.backends.fields import BELOW_ONE, PENALTY, POSITIVE, Range, fields
from sampleguard.backends.genai import NAN_REMEDY, GenAI
from sampleguard.backends.snapshot import Answers, Snapshot, owned_by
from sampleguard.codec import as_text

_ABOUT, _MODELS = "/v2", "/v3/models"
_IGNORED = fields("logit_bias top_logprobs")


class Ovms(Backend):
    name = "ovms"
    title = "OpenVINO Model Server"
    probes = (_ABOUT, _MODELS)

    default_prefix = "/v3"  # Every version has it; /v1 came with 2026.3.
    other_routes = ("models", "embeddings", "rerank", "audio/speech", "audio/transcriptions")
    ready_path = "/v2/health/ready"
    # Its own Responses route drops `instructions`, and refuses most of what agents send.
    ignores = {"chat": _IGNORED, "completions": _IGNORED | {"response_format"}}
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
    takes_n = False  # It takes n only for beam search.
    takes_null = False
    most_stops = 16
    not_in_stream = ("logprobs", "best_of")
    checks_names = True
    grammar_from_start = True
    refuses_long_limit = True

    stops = "echoing"

    # It ignores these as flags once the model has a graph.pbtxt, and refuses them with a config.
    settings_to_try = (
        "`pipeline_type: LM` in the model's graph.pbtxt (--pipeline_type LM only writes a new one)",
        f"for a vision model there, `pipeline_type: VLM` and `plugin_config: '{json.dumps(SDPA)}'`",
        *(f"`plugin_config: '{json.dumps(each)}'` there" for each in CURES[1:]),
        '`device: "CPU"` there, to see whether it is right on the CPU',
    )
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

    def __init__(self, answers: Answers | None = None, prefix: str | None = None) -> None:
        super().__init__(answers, prefix)
        release = [*map(int, (self.version or "9999.9").split(".")[:2])]
        self._old, self.may_sleep = release < [2026, 2], release >= [2026, 4]
        self.keeps_last_text = self._old
        self.hidden_defaults = {} if self._old else {"top_k": 40}
        if self._old:
            self.ignores = {api: names | {"min_p"} for api, names in self.ignores.items()}

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return answers[_ABOUT].body.get("name") == cls.title or owned_by(answers[_MODELS], "ovms")

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        release = re.match(r"\d{4}(\.\d{1,9})+", as_text(answers[_ABOUT].body.get("version")))
        return replace(
            super().read(answers),
            version=release[0] if release else None,
            prefix=None,
            health_paths=(_MODELS, _ABOUT),
        )

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        evidence = f"The server is version {self.version}, and seeds take effect from 2026.2."
        return [Caution("seed_ignored", True, evidence)] if self._old else []
