"""The policy file format."""

import re
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from sampleguard.reply.calls.formats import CALL_FORMATS
from sampleguard.reply.formats import FORMATS, NO_REASONING, Format, delimited

QUOTES = "\u201c\u201d\u201e\u2018\u2019\u201a\xab\xbb"
_BETWEEN_NAMES = re.compile(r"[,;\n](?![^\[]*\])")  # Not inside a glob's brackets.


def _listed(value: Any) -> Any:
    """One text may hold several names, as in `coder, writer`."""
    texts = [value] if isinstance(value, str) else value
    if not (isinstance(texts, list) and all(isinstance(each, str) for each in texts)):
        return texts
    names = (name.strip(f" {QUOTES}") for each in texts for name in _BETWEEN_NAMES.split(each))
    return [name for name in names if name] or texts


def _ungrouped(value: Any) -> Any:
    """Tokens have no fractions, so `8.000` is eight thousand."""
    grouped = isinstance(value, str) and re.fullmatch(r"[1-9]\d{0,2}([., ']\d{3})+", value)
    return re.sub(r"\D", "", value) if grouped else value


def _ordered(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] > bounds[1]:
        raise ValueError("the lower bound must come first")
    return bounds


Text: TypeAlias = Annotated[str, Field(min_length=1, max_length=256)]
Names: TypeAlias = Annotated[
    list[Text], BeforeValidator(_listed, json_schema_input_type=list[str] | str)
]
Temperature: TypeAlias = Annotated[float, Field(ge=0, le=100)]
Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
TopK: TypeAlias = Annotated[int, Field(ge=-1, lt=2**31)]
Penalty: TypeAlias = Annotated[float, Field(ge=-2, le=2)]
Repetition: TypeAlias = Annotated[float, Field(gt=0, le=100)]
Count: TypeAlias = Annotated[int, Field(ge=1, lt=2**31)]
Tokens: TypeAlias = Annotated[Count, BeforeValidator(_ungrouped)]
Retries: TypeAlias = Annotated[int, Field(ge=0, le=8)]
Effort: TypeAlias = Literal["none", "no_think", "minimal", "low", "medium", "high", "xhigh", "max"]
EFFORTS_OFF = ("none", "no_think")
Switch: TypeAlias = Literal[
    "enable_thinking", "thinking", "thinking_budget", "reasoning_effort", "slash", "system_prompt"
]
if TYPE_CHECKING:
    FormatName: TypeAlias = str
    CallFormatName: TypeAlias = str
else:
    FormatName = Literal[*FORMATS]
    CallFormatName = Literal[*CALL_FORMATS, "other"]
ReasoningKey: TypeAlias = Literal["reasoning_content", "reasoning", "thinking"]
_Ordered = AfterValidator(_ordered)


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    def over(self, base: Self) -> Self:
        """Lay the keys that were written here over those of `base`. A null takes a value away."""
        merged = {name: getattr(base, name) for name in base.model_fields_set}
        for name in self.model_fields_set:
            value = getattr(self, name)
            merged[name] = _over(value, getattr(base, name))
        return self.model_construct(**merged)

    @cached_property
    def given(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in type(self).model_fields}
        return {name: value for name, value in values.items() if value is not None}


def _over(value: Any, base: Any) -> Any:
    if isinstance(value, dict):
        return base | {key: _over(each, base.get(key)) for key, each in value.items()}
    return value.over(base) if isinstance(value, Section) and base is not None else value


class Values(Section):
    temperature: Temperature | None = None
    top_p: Share | None = None
    top_k: TopK | None = None
    """0 or -1 turns it off."""
    min_p: Share | None = None
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: Repetition | None = None
    max_tokens: Tokens | None = None
    seed: Annotated[int, Field(ge=0, lt=2**63)] | None = None


class Bounds(Section):
    temperature: Annotated[tuple[Temperature, Temperature], _Ordered] | None = None
    top_p: Annotated[tuple[Share, Share], _Ordered] | None = None
    top_k: Annotated[tuple[Count, Count], _Ordered] | None = None
    min_p: Annotated[tuple[Share, Share], _Ordered] | None = None
    presence_penalty: Annotated[tuple[Penalty, Penalty], _Ordered] | None = None
    frequency_penalty: Annotated[tuple[Penalty, Penalty], _Ordered] | None = None
    repetition_penalty: Annotated[tuple[Repetition, Repetition], _Ordered] | None = None
    max_tokens: Annotated[tuple[Tokens, Tokens], _Ordered] | None = None
    """A request with no limit gets the upper bound."""


class Rules(Section):
    defaults: Values = Field(default_factory=Values)
    """Used when the caller gives none."""
    force: Values = Field(default_factory=Values)
    """Used whatever the caller gives."""
    clamp: Bounds = Field(default_factory=Bounds)
    """[lowest, highest] for the caller's values and for the defaults."""
    warn_on_greedy: bool = False
    """The publisher advises against greedy decoding: log that once."""


class Reasoning(Section):
    format: FormatName = "think"
    """The delimiters, by name."""
    delimiters: tuple[Text, Text] | None = None
    """[opener, closer], in place of a named format."""
    when: Literal["never", "on_request", "by_default", "always"] | None = None
    """When the model thinks."""
    prefilled: bool | Literal["after_tool"] = False
    """The chat template opens the block, so the reply has no opener."""
    switch: Switch = "enable_thinking"
    """What turns thinking on and off."""
    slash: Literal["system", "anywhere"] | None = None
    """Where the model honours /think and /no_think."""
    efforts: list[Effort] = []
    """The efforts that the chat template takes. A caller's is moved to the nearest."""
    default: bool | None = None
    """Turn thinking on or off for callers who do not say."""
    budget: Tokens | None = None
    """Tokens of thinking, after which the model must answer."""
    deliver: Literal["field", "tags", "drop"] = "field"
    """Reasoning goes in reasoning_content, in content between <think> tags, or nowhere."""

    @cached_property
    def thinks(self) -> str | None:
        """`when`, or what the other keys imply. None if nothing is known."""
        return self.when or ("by_default" if self.prefilled is True else None)

    @property
    def can_stop(self) -> bool:
        """Whether it can think and be told not to, as a budget needs."""
        return self.thinks in ("on_request", "by_default")

    @cached_property
    def form(self) -> Format:
        if self.when == "never":
            return NO_REASONING
        return delimited(*self.delimiters) if self.delimiters else FORMATS[self.format]


class Template(Section):
    roles: Names | None = None
    """The roles that the chat template takes."""
    system: Literal["anywhere", "first"] = "anywhere"
    """With `first`, there may be one system message, at the start."""
    alternate: bool = False
    """User and assistant must take turns, the user first."""
    needs_user: bool = False
    """There must be a user message."""
    tool_arguments: Literal["any", "object", "text"] = "any"
    """A past tool call's arguments must be a JSON `object`, or `text` that was not decoded."""
    call_ids: Literal["any", "nine"] = "any"
    """With `nine`, the id of each past tool call must be nine letters and digits."""
    single_call: bool = False
    """A past turn may hold only one tool call."""
    full_tools: bool = False
    """Each tool must have a description and parameters."""
    reasoning_key: ReasoningKey = "reasoning_content"
    """The key under which it reads a past turn's reasoning."""
    bos: bool | None = None
    """Whether a raw prompt starts with a BOS token."""


class Variant(Rules):
    """Laid over the whole policy, for requests that name MODEL:VARIANT."""

    thinking: Rules = Field(default_factory=Rules)
    reasoning: Reasoning = Field(default_factory=Reasoning)
    context: Tokens | None = None
    stop_loops: bool | None = None
    retries: Retries | None = None
    random_seed: bool | None = None
    reproducible: Literal["exclusive", "pinned"] | None = None


class PolicyFile(Rules):
    """How sampleguard treats one model, or one family of them."""

    match: Names = []
    """Served names, as globs, in any letter case."""
    family: Names = []
    """Words to find in a served name, whatever separates them. `*` stands for any words."""
    unless: Names = []
    """Words that rule out a match by `family`."""
    aliases: Names = []
    """Further names, as globs, that reach this model unless the server has one of that name."""
    extends: Text | None = None
    """Another policy, by file name."""
    source: str | None = None
    """Where the values come from."""
    model_folder: Annotated[str, Field(min_length=1)] | None = None
    """The folder with the model's own files. A relative path starts at this file."""
    context: Tokens | None = None
    """The most tokens that the model takes. Unset: what the server or the model's files say."""
    variants: dict[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")], Variant | None] = {}
    """Presets by name, each served as MODEL:NAME. A null takes one away."""
    list_variants: bool = False
    """List the bundled variants in /v1/models too. Your own are always listed."""
    thinking: Rules = Field(default_factory=Rules)
    """Laid over defaults, force and clamp when the model thinks."""
    reasoning: Reasoning = Field(default_factory=Reasoning)
    template: Template = Field(default_factory=Template)
    """What the chat template needs, for when the template itself is not at hand."""
    tool_calls: CallFormatName | None = None
    """How it writes a tool call. The chat template's own way comes before a bundled policy's."""
    mend_tables: bool = False
    """Mend a Markdown divider row that has a stray cell."""
    stop_loops: bool | None = None
    """End a reply that loops. Unset, that waits for long repetition; `true` ends it sooner."""
    retries: Retries | None = None
    """How often a faulty reply is asked for again. Unset: twice, if it breaks a strict schema."""
    fails_at_f16: bool = False
    """The model gives NaN at a GPU's default precision: warn when it is loaded that way."""
    serve_when_broken: bool = False
    """Serve the model, and try no cure, even if a check shows that its output is wrong."""
    random_seed: bool | None = None
    """Give sampled requests a fresh seed. Unset, they get one wherever it costs nothing."""
    reproducible: Literal["exclusive", "pinned"] | None = None
    """Run greedy and seeded requests alone on the server, or store their first answer."""
