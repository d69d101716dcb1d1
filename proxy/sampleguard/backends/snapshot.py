"""What a server says of itself at one moment, and the raw answers that this is read from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from sampleguard.codec import Json, as_objects, as_text

MODELS = "/v1/models"


@dataclass(frozen=True)
class Answer:
    """A server's answer to one of the GET requests by which it is identified."""

    status: int = 404
    body: Json = field(default_factory=dict)
    server: str = ""

    @property
    def failed(self) -> bool:
        """Whether it says nothing about the server. A readiness report may come with a 503."""
        if self.status == 200:
            return not self.body
        return self.status == 429 or (self.status >= 500 and "ready" not in self.body)


Answers: TypeAlias = Mapping[str, Answer]


@dataclass(frozen=True)
class Model:
    """What a server says of one model. If any of it changes, the model was loaded again."""

    loaded_at: str = ""
    device: str = ""
    precision: str = ""
    sees_images: bool | None = None
    context: int | None = None
    dialect: str = ""
    defaults: Json = field(default_factory=dict)
    """Request values that the operator set for it on the server."""
    source: str = ""
    """The hub id or the path from which it was loaded."""
    weights: str = ""
    """The same, or that of its adapter."""
    revision: str = ""
    """Any text that changes when the model is replaced under the same name."""
    runtime_config: Json | None = None
    shown: Json = field(default_factory=dict)
    """The fields of its load request that the server shows."""
    generates: bool | None = None
    """Whether it writes text, where the server says so."""
    longest_prompt: int | None = None
    """The device's own limit."""
    batches: bool = False
    """Its engine runs requests side by side, though others of this server do not."""


@dataclass(frozen=True)
class Snapshot:
    version: str | None = None
    prefix: str | None = None
    """The prefix under which the list of models was found."""
    models: Mapping[str, Model] | None = None
    """The models that it serves now. None if the list cannot be read."""
    loading: frozenset[str] = frozenset()
    dropped: frozenset[str] = frozenset()
    """Models that it lost through a failure, and not by an operator's choice."""
    failed: frozenset[str] = frozenset()
    """Models whose load failed, and whose names it still holds."""
    wants_key: bool = False
    slots: int = 1
    features: frozenset[str] | None = None
    """What its API description shows that only some versions have. None if that was not read."""
    load_keys: frozenset[str] = frozenset()
    """The keys that a load request may hold, if it says."""
    health_paths: tuple[str, ...] = (MODELS,)
    """The paths to poll, to tell whether any of this has changed."""


@dataclass(frozen=True)
class Question:
    """A request that asks a server about one model: a GET, or with a body a POST."""

    path: str
    body: Json | None = None


@dataclass(frozen=True)
class Description:
    """What a server tells of the model behind a name."""

    names: tuple[str, ...] = ()
    """Its real names, such as a hub id or a file. A policy is matched by these first."""
    families: tuple[str, ...] = ()
    """Rougher names, for when no other matches a policy."""
    digest: str = ""
    """Of its weights."""
    folder: str | None = None
    """Where its files are, on the server's machine."""
    template: str | None = None
    tokens: Mapping[str, str] = field(default_factory=dict)
    context: int | None = None
    sees_images: bool | None = None
    thinks: bool | None = None
    """Whether it is able to think."""
    call_format: str | None = None
    """That of the parser which the server uses for it."""
    defaults: Json = field(default_factory=dict)
    """Request values that the operator set on the server, by our names for the fields."""
    own_defaults: Json = field(default_factory=dict)
    """More of those, which need sending only where a policy's default would take their place."""


def listed(answer: Answer) -> list[Json] | None:
    if answer.status != 200 or not isinstance(answer.body.get("data"), list):
        return None
    return [model for model in as_objects(answer.body["data"]) if as_text(model.get("id"))]


def owned_by(answer: Answer, owner: str) -> bool:
    return any(as_text(model.get("owned_by")).lower() == owner for model in listed(answer) or ())
