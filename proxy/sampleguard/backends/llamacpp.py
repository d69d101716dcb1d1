"""llama.cpp's llama-server. It clamps what is out of range, so it has few ranges."""

from sampleguard.backends.base import (
    MODELS,
    NOT_IN_MESSAGES,
    Answers,
    Backend,
    Range,
    fields,
    owned_by,
)
from sampleguard.codec import Json, as_count, as_text

_PROPS = "/props"


class LlamaCpp(Backend):
    name = title = "llama.cpp"
    probes = (MODELS, _PROPS)

    apis = {**Backend.apis, "messages": NOT_IN_MESSAGES}
    ranges = {"max_tokens": Range(-1, 2**31 - 1)}
    names = {"repetition_penalty": "repeat_penalty"}
    other_names = fields("n_predict")  # Older builds ignore max_completion_tokens.
    seeds = Range(0, 2**32 - 2)  # The next one means "random".
    most_choices = 1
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

    def read(self, answers: Answers) -> None:
        super().read(answers)
        self.version = as_text(answers[_PROPS].body.get("build_info")) or None
        self.most_choices = as_count(answers[_PROPS].body.get("total_slots")) or 1

    def without_prompt_cache(self) -> Json:
        return {"cache_prompt": False}
