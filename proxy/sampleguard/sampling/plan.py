"""What is to be done for one request."""

from dataclasses import dataclass, field

from sampleguard.apis import Api
from sampleguard.backends import Backend
from sampleguard.codec import Json
from sampleguard.policy import Policy
from sampleguard.sampling.draft import Change
from sampleguard.sampling.thinking import Mode
from sampleguard.sampling.values import Sampling


@dataclass(slots=True)
class Request:
    """A caller's request, and all that its plan depends on."""

    api: Api
    body: Json
    backend: Backend
    policy: Policy
    model: str
    """The server's own name for the model."""


@dataclass(slots=True)
class Plan:
    request: Request
    route: Api
    """The API by which the server is asked, which need not be the caller's."""
    body: Json
    sampling: Sampling
    mode: Mode
    changes: list[Change] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    stream: bool = False
    """Whether the caller wants a stream. Whether the server is asked for one is in `body`."""
    include_usage: bool = False
    verbatim: bool = False
    """Neither the request nor its reply is mended."""

    # What the proxy does in the server's place.
    stops: tuple[str, ...] = ()
    choices: int = 1
    """Generations for each prompt."""
    prompts: tuple[str, ...] = ()
    budget: int | None = None
    unfence: bool = False

    @property
    def limit(self) -> int | None:
        limit = self.sampling.values.get("max_tokens")
        return self.request.backend.default_limit if limit is None else int(limit)

    @property
    def reproducible(self) -> str | None:
        return self.request.policy.settings.reproducible if self.sampling.repeatable else None
