"""A kind of server: how to know it, and what it says of itself. Its capabilities are in the classes
that it inherits, one for each concern. The defaults describe a server that we know nothing of.

Capabilities are fixed class attributes. An instance adds one frozen snapshot of a live server, and
the few capabilities that differ by version are properties that read it. When the server changes,
the monitor makes a new instance.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from sampleguard.backends.dialects import Replies
from sampleguard.backends.fields import Fields
from sampleguard.backends.life_cycle import LifeCycle
from sampleguard.backends.prompts import Prompts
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
from sampleguard.codec import Json, as_text


@dataclass(frozen=True)
class Caution:
    """A fault that shows in what a server says of itself."""

    kind: Literal["seed_ignored", "degenerate"]
    certain: bool
    evidence: str


class Backend(Fields, Prompts, Replies, LifeCycle):
    name: str = "generic"
    title: str = "this server"
    probes: tuple[str, ...] = (MODELS, "/v3/models")
    """The paths whose answers identify the server and list its models."""
    further_probes: tuple[str, ...] = ()
    """Paths that are asked for only once the server is known to be of this kind."""
    version_at: tuple[str, str] = (MODELS, "")
    """The probe and the key that give its version."""

    default_prefix: str = "/v1"
    other_routes: tuple[str, ...] = ()
    """Routes besides generation that callers look for under /v1, and it keeps under its prefix."""
    native_routes: tuple[str, ...] = ()
    """Paths that look like a generation API's, but have a format of the server's own."""
    implied_tag: str = ""
    any_name: bool = False
    """With one model, it answers to any name."""
    checks_names: bool = False
    """It refuses a name that it does not serve."""
    get_needs_auth: bool = False
    """If it has a key, a GET of its list of models or of a generation route needs that too."""

    remedies: Mapping[str, str] = {}
    """By kind of finding, where the general advice would be too vague. `{model}` is filled in."""
    settings_to_try: tuple[str, ...] = ("a higher precision", "another device")
    """For a model that is computed wrongly, in this server's own spelling."""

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
        """`ignores`, for this version. Chat and completions are always passed on."""
        return {"chat": frozenset(), "completions": frozenset(), **self.ignores}

    @property
    def most_choices(self) -> float:
        return math.inf if self.takes_n else self.snapshot.slots

    @classmethod
    def recognises(cls, answers: Answers) -> bool:
        return False

    @classmethod
    def read(cls, answers: Answers) -> Snapshot:
        version = as_text(answers[cls.version_at[0]].body.get(cls.version_at[1])) or None
        for path in Backend.probes:
            if (found := listed(answers[path])) is not None:
                models = {
                    as_text(model.get("id")): cls.read_model(model, answers) for model in found
                }
                return Snapshot(version, path.removesuffix("/models"), models, health_paths=(path,))
        return Snapshot(version, wants_key=answers[MODELS].status in (401, 403))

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

    def cautions(self, model: str, *, fails_at_f16: bool) -> list[Caution]:
        return []
