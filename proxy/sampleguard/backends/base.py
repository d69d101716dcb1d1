"""The capabilities of a kind of server. The defaults describe one that we know nothing of.

Capabilities are fixed class attributes. An instance adds one frozen snapshot of a live server, and
the few capabilities that differ by version are properties that read it. When the server changes,
the monitor makes a new instance.
"""

import math
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from sampleguard.backends.dialects import PLAIN, Dialect
from sampleguard.backends.snapshot import (
    MODELS,
    Answer,
    Answers,
    Description,
    Model,
    Question,
    Snapshot,
    listed,
)
from sampleguard.codec import Json, as_object, as_text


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
    further_probes: tuple[str, ...] = ()
    """Paths that are asked for only once the server is known to be of this kind."""

    # What it takes.
    default_prefix: str = "/v1"
    other_routes: tuple[str, ...] = ()
    """Routes besides generation that callers look for under /v1, and it keeps under its prefix."""
    native_routes: tuple[str, ...] = ()
    """Paths that look like a generation API's, but have a format of the server's own."""
    ready_path: str | None = None
    """A path that answers 503 until it can generate, if its other routes answer before that."""
    ignores: Mapping[str, frozenset[str]] = {
        "chat": frozenset(),
        "completions": frozenset(),
        "responses": frozenset(),
        "messages": frozenset({"seed"}),
    }
    """The APIs that its newest version has, each with the fields that it ignores there."""
    ranges: Mapping[str, Range] = {}
    names: Mapping[str, str] = {}
    """Sampling fields that it calls by a name of its own."""
    other_names: frozenset[str] | None = None
    """Other field names that it reads on chat. None if unknown: the caller's name is then kept."""
    greedy: Mapping[str, float] = {"temperature": 0}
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
    default_limit: int | None = None
    implied_tag: str = ""
    any_name: bool = False
    """With one model, it answers to any name."""
    checks_names: bool = False
    """It refuses a name that it does not serve."""
    effort_field: Literal["kwargs", "top"] = "kwargs"
    """Where it reads the thinking switch: in chat_template_kwargs, or as `reasoning_effort`."""
    own_efforts: Mapping[str, tuple[str, ...]] = {}
    """The APIs on which it also reads `reasoning.effort` itself, with the values that it takes."""
    budget_fields: tuple[str, ...] = ()
    history_reasoning: str = "reasoning_content"
    """The key under which it reads the reasoning of past turns."""
    renders_as: Literal["transformers", "flattened", "its own"] = "transformers"
    """How messages reach the chat template: see rendering.py. `its own` runs no Jinja."""
    decodes_images: bool = False
    """It hands images to Pillow and the pipeline unchecked, and drops those that it cannot read."""
    checks_context: bool = True
    """It refuses or cuts a prompt that is too long by itself."""
    refuses_long_limit: bool = False
    """It refuses a request whose prompt and `max_tokens` together exceed the context."""
    needs_do_sample: bool = False
    """It samples only if the model's generation_config.json says so."""
    get_needs_auth: bool = False
    """If it has a key, a GET of its list of models or of a generation route needs that too."""

    # How it answers.
    splits_reasoning: bool = False
    """It always splits, so what it calls content is never thinking."""
    skips_special_tokens: bool = False
    says_length: bool = True
    stops: Literal["itself", "echoing", "unknown"] = "unknown"
    volunteers_usage: bool = False
    reuses_call_ids: bool = False

    # What harms it.
    needs_validation: bool = False
    """Requests go to the pipeline unchecked, so the proxy checks them."""
    unloads: bool = False
    """A failed generation takes the model away, and it lists only the models that are loaded."""
    load_path: str = ""
    unload_path: str = ""
    """The routes by which an operator loads and unloads a model, if the proxy may do so too."""
    name_in_loads: str = ""
    """The field of those requests that names the model."""
    concurrency: int | None = None
    cancels: bool = True
    closes_after_failure: bool = False
    """It closes a connection just after a failed reply, without having said that it would."""
    closes_after_stream: bool = False
    """It does the same after every stream."""

    remedies: Mapping[str, str] = {}
    """By kind of finding, where the general advice would be too vague. See `for_model`."""

    def __init__(self, answers: Answers | None = None, prefix: str | None = None) -> None:
        """With no answers, this is the newest version of the kind, and has no known models.

        `prefix` is the one that the operator typed, which only a generic server needs.
        """
        self.snapshot = Snapshot() if answers is None else self.read(answers)
        if prefix and not self.known:
            self.snapshot = replace(self.snapshot, prefix=prefix)

    @property
    def known(self) -> bool:
        return type(self) is not Backend

    @property
    def version(self) -> str | None:
        return self.snapshot.version

    @property
    def models(self) -> Mapping[str, Model] | None:
        return self.snapshot.models

    @property
    def prefix(self) -> str:
        return self.snapshot.prefix or self.default_prefix

    @property
    def apis(self) -> Mapping[str, frozenset[str]]:
        """`ignores`, for this version."""
        return self.ignores

    @property
    def most_choices(self) -> float:
        return math.inf if self.takes_n else self.snapshot.slots

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return False

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        for path in Backend.probes:
            if (found := listed(answers[path])) is not None:
                models = {
                    as_text(model.get("id")): cls.read_model(model, answers) for model in found
                }
                prefix = path.removesuffix("/models")
                return Snapshot(prefix=prefix, models=models, health_paths=(path,))
        return Snapshot(wants_key=answers[MODELS].status in (401, 403))

    @classmethod
    def read_model(cls, entry: Json, answers: Answers) -> Model:
        """From one entry of its list. Read only fields that stay the same between two polls."""
        return Model()

    def listing(self, model: str) -> Model:
        """What the server says of this model. It is empty for one that is not listed."""
        return (self.models or {}).get(model, Model())

    def own_name(self, model: str) -> str:
        """The server's name for the model that a request for `model` reaches."""
        models = self.models or {}
        if model in models:
            return model
        if len(models) == 1 and (self.any_name or not model):
            return next(iter(models))
        return model + self.implied_tag if model + self.implied_tag in models else model

    def question(self, model: str) -> Question | None:
        """What to ask, once for each load, to learn what is behind this name."""
        return None

    def describe(self, model: str, answer: Answer) -> Description:
        """`answer` is to the question, and is a 404 if none was asked."""
        listing = self.listing(model)
        names = (listing.source,) if listing.source else ()
        return Description(
            names,
            context=listing.context,
            sees_images=listing.sees_images,
            defaults=listing.defaults,
        )

    def check(self, body: Json) -> None:
        """Refuse what would harm this server, beyond values that are out of range."""

    def thinks_unasked(self, body: Json, model: str, lineage: Sequence[str]) -> bool | None:
        """The server's own choice of mode, for a request that sets no switch.

        `lineage` is the model's architecture or, where that is unknown, the names of its policies.
        """
        return None

    def omits_reasoning(self, body: Json) -> bool:
        """Whether the server will leave the thinking out of this reply."""
        return False

    def without_prompt_cache(self) -> Json:
        """The fields that keep one request from using the prompt cache."""
        return {}

    def as_chat(self, body: Json, *, bos: bool) -> Json | None:
        """A completions request in a form that the chat route follows better, if there is one."""
        return None

    def dialect(self, model: str) -> Dialect:
        return PLAIN

    def thinking_is_off(self, body: Json) -> bool:
        """Whether the server itself takes this request to turn thinking off."""
        return False

    def parser_advice(self, model: str, call_format: str | None) -> str | None:
        """What to tell the operator, if the server cannot parse this model's tool calls."""
        return None

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        return []


def for_model(remedy: str, model: str) -> str:
    """Put the model's name into a remedy's commands, so that they can be pasted."""
    return remedy.replace("{model}", shlex.quote(model))


def template_kwargs(body: Json) -> Json:
    return as_object(body.get("chat_template_kwargs"))


def fields(names: str) -> frozenset[str]:
    return frozenset(names.split())


ALL_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
NOT_IN_MESSAGES = fields(
    "seed min_p presence_penalty frequency_penalty repetition_penalty logit_bias n"
)
