"""What there is to know about a kind of server. The defaults describe one we know nothing of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from sampleguard.codec import Json, as_object, as_objects, as_text
from sampleguard.reply import Stage

MODELS = "/v1/models"


@dataclass(frozen=True)
class Answer:
    """A server's answer to one of the GET requests by which it is identified."""

    status: int = 404
    body: Json = field(default_factory=dict)
    server: str = ""


Answers: TypeAlias = Mapping[str, Answer]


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


@dataclass(frozen=True)
class Model:
    """What a server says of one model."""

    loaded_at: str = ""
    device: str = ""
    precision: str = ""


@dataclass(frozen=True)
class Caution:
    """A fault that shows in what a server says of itself."""

    kind: Literal["seed_ignored", "degenerate"]
    certain: bool
    evidence: str


class Backend:
    name: str = "generic"
    title: str = "this server"
    probes: tuple[str, ...] = (MODELS, "/v3/models")
    """The paths whose answers identify the server and list its models."""

    # What it takes.
    prefix: str = "/v1"
    other_routes: tuple[str, ...] = ()
    """Routes besides generation that callers look for under /v1, and it keeps under its prefix."""
    apis: Mapping[str, frozenset[str]] = {
        "chat": frozenset(),
        "completions": frozenset(),
        "responses": frozenset(),
        "messages": frozenset({"seed"}),
    }
    """The APIs that it has, each with the fields that it ignores there."""
    ranges: Mapping[str, Range] = {}
    names: Mapping[str, str] = {}
    """Sampling fields that it calls by a name of its own."""
    other_names: frozenset[str] | None = None
    """Further spellings that it reads on chat. None if unknown, and then the caller's stays."""
    greedy: Mapping[str, float] = {"temperature": 0}
    top_k_off: int = -1
    seeds: Range = ANYTHING
    seed_costs_speed: bool = False
    most_choices: float = math.inf
    greedy_choices: bool = True
    """Whether it takes `n` with greedy decoding."""
    takes_null: bool = True
    default_limit: int | None = None
    implied_tag: str = ""
    any_name: bool = False
    """With one model, it answers to any name."""
    effort_field: Literal["kwargs", "top"] = "kwargs"
    """Where it reads the thinking switch: in chat_template_kwargs, or as `reasoning_effort`."""
    budget_fields: tuple[str, ...] = ()
    get_needs_auth: bool = False
    """If it has a key, a GET of its list of models or of a generation route needs that too."""

    # How it answers.
    splits_reasoning: bool = False
    """It always splits, so what it calls content is never thinking."""
    skips_special_tokens: bool = False
    says_length: bool = True
    stops: Literal["itself", "echoing", "unknown"] = "unknown"
    volunteers_usage: bool = False
    streams_tool_calls: bool = True
    reuses_call_ids: bool = False

    # What harms it.
    needs_validation: bool = False
    """Requests go to the pipeline unchecked, so the proxy checks them."""
    unloads: bool = False
    """A failed generation takes the model away, and it lists only the models that are loaded."""
    concurrency: int | None = None
    cancels: bool = True
    keeps_connections: bool = True

    remedies: Mapping[str, str] = {}
    """By kind of finding, where the general advice would be too vague."""

    def __init__(self, answers: Answers | None = None) -> None:
        """With no answers, this is the newest version of the kind, and has no known models."""
        self.version: str | None = None
        self.models: Mapping[str, Model] | None = None
        """None where the list cannot be read."""
        self.dropped: frozenset[str] = frozenset()
        """Models that it should have, and has lost."""
        self.health_paths: tuple[str, ...] = (MODELS,)
        """The probes that tell whether anything has changed. The first lists the models."""
        if answers is not None:
            self.read(answers)

    @property
    def known(self) -> bool:
        return type(self) is not Backend

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return False

    def read(self, answers: Answers) -> None:
        for path in Backend.probes:
            if (models := listed(answers[path])) is not None:
                self.models = {as_text(model.get("id")): Model() for model in models}
                self.prefix, self.health_paths = path.removesuffix("/models"), (path,)
                return

    def own_name(self, model: str) -> str:
        """The server's name for the model that a request for `model` reaches."""
        models = self.models or {}
        if model in models:
            return model
        if len(models) == 1 and (self.any_name or not model):
            return next(iter(models))
        return model + self.implied_tag if model + self.implied_tag in models else model

    def check(self, body: Json) -> None:
        """Refuse what would harm this server, beyond values that are out of range."""

    def thinks_unasked(self, body: Json) -> bool | None:
        """The server's own choice of mode, for a request that sets no switch."""
        return None

    def without_prompt_cache(self) -> Json:
        """The fields that keep one request from using the prompt cache."""
        return {}

    def as_chat(self, body: Json, *, bos: bool) -> Json | None:
        """A completions request in a form that the chat route follows better, if there is one."""
        return None

    def unsplit(self, body: Json, *, prefilled: bool, sure: bool, whole: bool) -> Stage | None:
        """A stage that gives back the model's raw text, where the server splits it wrongly."""
        return None

    def guesses_reasoning(self, body: Json) -> bool:
        """Whether the server will call this reply reasoning without knowing that it is."""
        return False

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        return []


def listed(answer: Answer) -> list[Json] | None:
    if answer.status != 200 or not isinstance(answer.body.get("data"), list):
        return None
    return [model for model in as_objects(answer.body["data"]) if as_text(model.get("id"))]


def owned_by(answer: Answer, owner: str) -> bool:
    return any(as_text(model.get("owned_by")).lower() == owner for model in listed(answer) or ())


def template_kwargs(body: Json) -> Json:
    return as_object(body.get("chat_template_kwargs"))


def fields(names: str) -> frozenset[str]:
    return frozenset(names.split())


NOT_IN_MESSAGES = fields(
    "seed min_p presence_penalty frequency_penalty repetition_penalty logit_bias n"
)
