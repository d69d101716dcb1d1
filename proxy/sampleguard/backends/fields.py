"""The request fields that a kind of server takes, and the values that it takes for them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from sampleguard.codec import Json


@dataclass(frozen=True)
class Range:
    low: float = -math.inf
    high: float = math.inf
    words: str = ""

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        if self.words:
            return self.words
        if self.high == math.inf:
            return f"at least {self.low}"
        return f"from {self.low} to {self.high}"


ANYTHING = Range()
PENALTY = Range(-2, 2)
# The bounds are those of a 32-bit float, to which servers round before they check.
POSITIVE = Range(1.2e-38, words="above 0")
BELOW_ONE = Range(0, 0.99999994, "from 0 to below 1")
NEUTRAL = {"temperature": 1, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
NEUTRAL |= {"presence_penalty": 0, "frequency_penalty": 0}


class Fields:
    ignores: Mapping[str, frozenset[str]] = {
        "chat": frozenset(),
        "completions": frozenset(),
        "responses": frozenset(),
        "messages": frozenset({"seed"}),
    }
    """The APIs that its newest version has, each with the fields that it ignores there."""
    ranges: Mapping[str, Range] = {}
    checks_values: bool = True
    """It refuses a value that is out of range. If not, the value fails in its pipeline."""
    names: Mapping[str, str] = {}
    """Sampling fields that it calls by a name of its own."""
    other_names: frozenset[str] | None = None
    """Other field names that it reads on chat. None if unknown: the caller's name is then kept."""
    greedy: Mapping[str, float] = {"temperature": 0}
    plain_sampling: Json = {}
    """What turns off samplers of its own that would keep a model from repeating a text."""
    top_k_off: int = -1
    seeds: Range = ANYTHING
    seed_costs_speed: bool = False
    takes_n: bool = True
    greedy_choices: bool = True
    """Whether it takes `n` with greedy decoding."""
    takes_null: bool = True
    most_stops: float = math.inf
    not_in_stream: tuple[str, ...] = ()
    """Fields that it refuses in a request for a stream."""
    hidden_defaults: Mapping[str, float] = {}
    """What it uses for a value that is not sent, if its operator and the model set none."""
    refuses_long_limit: bool = False
    """It refuses a request whose prompt and `max_tokens` together exceed the context."""
    needs_do_sample: bool = False
    """It samples only if the model's generation_config.json says so."""
    takes_prompt_lists: bool = True
    reads_effort: bool = True
    """It may read `reasoning_effort` itself."""
    effort_field: Literal["kwargs", "top"] = "kwargs"
    """Where it reads the thinking switch: in chat_template_kwargs, or as `reasoning_effort`."""
    own_efforts: Mapping[str, tuple[str, ...]] = {}
    """The APIs on which it also reads `reasoning.effort` itself, with the values that it takes."""
    budget_fields: tuple[str, ...] = ()
    schemas: Literal["any", "xgrammar", "small_bounds"] = "any"
    """Which JSON Schemas it can make a grammar of: see sampling/grammar.py."""
    grammar_from_start: bool = False
    """It enforces `response_format` from the first token, and shows the model no schema."""

    def without_prompt_cache(self) -> Json:
        """The fields that keep one request from using the prompt cache."""
        return {}

    def as_chat(self, body: Json, *, bos: bool) -> Json | None:
        """A completions request in a form that the chat route follows better, if there is one."""
        return None


def fields(names: str) -> frozenset[str]:
    return frozenset(names.split())


ALL_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
NOT_IN_MESSAGES = fields(
    "seed min_p presence_penalty frequency_penalty repetition_penalty logit_bias n"
)
