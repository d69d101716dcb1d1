"""A hand-written server that passes request values straight to an OpenVINO GenAI pipeline."""

from sampleguard.backends.base import Backend
from sampleguard.backends.cures import CURES
from sampleguard.backends.fields import BELOW_ONE, PENALTY, POSITIVE, Range, fields

_SIZE_T = 2**64 - 1
_IGNORED = fields("stop n logit_bias logprobs top_logprobs response_format")
_VALIDATION_ERRORS = ("generation_config.cpp", "When 'do_sample' is true", "openvino_genai")

NAN_REMEDY = (
    "Load the model with INFERENCE_PRECISION_HINT=f32 and int8 weights "
    "(on an A770, int4 did not compile at f32)."
)


class GenAI(Backend):
    name = "genai"
    title = "OpenVINO GenAI"

    ignores = {"chat": _IGNORED, "completions": _IGNORED}
    # What GenerationConfig.validate() takes.
    ranges = {
        "temperature": POSITIVE,
        "top_p": Range(POSITIVE.low, 1, "above 0 and at most 1"),
        "top_k": Range(0, _SIZE_T),
        "min_p": BELOW_ONE,
        "presence_penalty": PENALTY,
        "frequency_penalty": PENALTY,
        "repetition_penalty": POSITIVE,
        "max_tokens": Range(1, _SIZE_T - 1),  # The highest stands for "not set".
    }
    other_names = frozenset()
    # One candidate survives top_k, so this gives the text that do_sample=False gives.
    greedy = {"temperature": 1, "top_k": 1}
    top_k_off = 0
    seeds = Range(0, 2**32 - 1)  # The generator keeps the low 32 bits.
    takes_n = False
    takes_null = False

    bakes_template = True
    skips_special_tokens = True
    says_length = False

    checks_values = checks_messages = takes_prompt_lists = reads_effort = False

    settings_to_try = (
        *(
            f"the pipeline property {name}={value}"
            for each in CURES
            for name, value in each.items()
        ),
        "the device CPU, to see whether it is right there",
    )
    remedies = {
        "frozen": "Have the server set do_sample, and pass each request's seed on as rng_seed.",
        "seed_ignored": (
            "Upgrade OpenVINO GenAI to 2026.2 or later; before that, the seed has no effect. "
            "Until then, `reproducible: pinned` in the model's policy makes a seed repeat."
        ),
        "degenerate": NAN_REMEDY,
    }


def is_validation_error(message: str) -> bool:
    return any(mark in message for mark in _VALIDATION_ERRORS)


def has_tokens(prompt: str) -> bool:
    """A prompt of no tokens is fatal, and some tokenizers have none for control characters."""
    return any(character.isprintable() or character == "\n" for character in prompt)
