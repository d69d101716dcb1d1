"""vLLM, from its source."""

import secrets

from sampleguard.backends.base import Backend
from sampleguard.backends.fields import (
    ALL_EFFORTS,
    NOT_IN_MESSAGES,
    PENALTY,
    POSITIVE,
    Range,
    fields,
)
from sampleguard.backends.snapshot import MODELS, Answers, Model, listed, owned_by
from sampleguard.codec import Json, as_count, as_text

_VERSION = "/version"


class Vllm(Backend):
    name = "vllm"
    title = "vLLM"
    probes = (MODELS, _VERSION)
    version_at = (_VERSION, "version")

    ignores = {**Backend.ignores, "responses": fields("n min_p"), "messages": NOT_IN_MESSAGES}
    ranges = {
        "temperature": Range(0, 2),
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
    most_stops = 4
    checks_names = True
    own_efforts = {"responses": ALL_EFFORTS}
    # Its `thinking_token_budget` is an error without a reasoning parser, and it does not say
    # whether it has one. So the proxy applies a budget itself.
    history_reasoning = "reasoning"
    refuses_long_limit = True
    get_needs_auth = True

    stops = "itself"

    settings_to_try = (
        "--no-enable-prefix-caching",
        "--kv-cache-dtype bfloat16, or float16 to match the model (`auto` can mean fp8)",
        "--enforce-eager",
        "--dtype float32, if the model is not quantised",
    )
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
    def read_model(cls, entry: Json, answers: Answers) -> Model:
        # The root of a LoRA adapter is its own folder, so its parent tells what the model is.
        parents = (e for e in listed(answers[MODELS]) or () if e["id"] == entry.get("parent"))
        base = next(parents, entry)
        return Model(
            context=as_count(base.get("max_model_len")) or None,
            source=as_text(base.get("root")),
            weights=as_text(entry.get("root")),
        )

    def omits_reasoning(self, body: Json) -> bool:
        return body.get("include_reasoning") is False

    def without_prompt_cache(self) -> Json:
        return {"cache_salt": secrets.token_hex(16)}
