"""vLLM, from its source."""

import secrets
from dataclasses import replace

from sampleguard.backends.base import NOT_IN_MESSAGES, PENALTY, POSITIVE, Backend, Range, fields
from sampleguard.backends.snapshot import MODELS, Answers, Snapshot, owned_by
from sampleguard.codec import Json, as_text

_VERSION = "/version"


class Vllm(Backend):
    name = "vllm"
    title = "vLLM"
    probes = (MODELS, _VERSION)

    ignores = {**Backend.ignores, "responses": fields("min_p n"), "messages": NOT_IN_MESSAGES}
    ranges = {
        "temperature": Range(0),
        "top_p": Range(5e-324, 1, "above 0 and at most 1"),
        "top_k": Range(-1),
        "min_p": Range(0, 1),
        "presence_penalty": PENALTY,
        "frequency_penalty": PENALTY,
        "repetition_penalty": POSITIVE,
        "max_tokens": Range(1),
    }
    other_names = fields("max_completion_tokens")
    seeds = Range(-(2**63), 2**63 - 1)
    seed_costs_speed = True  # One seeded request moves its whole batch to a slower sampler.
    greedy_choices = False
    checks_names = True
    budget_fields = ("thinking_token_budget",)
    history_reasoning = "reasoning"
    refuses_long_limit = True
    get_needs_auth = True

    stops = "itself"

    remedies = {
        "greedy_drift": (
            "Set `reproducible` in the model's policy, or start vLLM with VLLM_BATCH_INVARIANT=1."
        ),
    }

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        # With a key set, only /version answers.
        keyed = answers[MODELS].status == 401 and list(answers[_VERSION].body) == ["version"]
        return keyed or owned_by(answers[MODELS], "vllm")

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        version = as_text(answers[_VERSION].body.get("version"))
        return replace(super().read(answers), version=version or None)

    def without_prompt_cache(self) -> Json:
        return {"cache_salt": secrets.token_hex(16)}
