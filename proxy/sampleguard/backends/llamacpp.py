"""llama.cpp's llama-server. It clamps what is out of range, so it has few ranges."""

from dataclasses import replace

from sampleguard.backends.base import NOT_IN_MESSAGES, Backend, Range, fields
from sampleguard.backends.snapshot import MODELS, Answers, Snapshot, owned_by
from sampleguard.codec import Json, as_count, as_text

_PROPS = "/props"


class LlamaCpp(Backend):
    name = title = "llama.cpp"
    probes = (MODELS, _PROPS)

    ignores = {**Backend.ignores, "messages": NOT_IN_MESSAGES}
    ranges = {"max_tokens": Range(-1, 2**31 - 1)}
    names = {"repetition_penalty": "repeat_penalty"}
    other_names = fields("n_predict")  # Older builds ignore max_completion_tokens.
    seeds = Range(0, 2**32 - 2)  # The next one means "random".
    takes_n = False
    any_name = True
    budget_fields = ("thinking_budget_tokens", "reasoning_budget_tokens")
    get_needs_auth = True

    splits_reasoning = True
    stops = "itself"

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
        version, slots = as_text(props.get("build_info")), as_count(props.get("total_slots"))
        return replace(super().read(answers), version=version or None, slots=slots or 1)

    def without_prompt_cache(self) -> Json:
        return {"cache_prompt": False}
