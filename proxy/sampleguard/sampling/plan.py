"""What is to be done for one request."""

from collections.abc import Sequence
from dataclasses import dataclass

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


@dataclass(frozen=True, slots=True)
class Plan:
    """Nothing edits a plan or its body. Another generation gets another plan."""

    request: Request
    route: Api
    """The API by which the server is asked, which need not be the caller's."""
    body: Json
    sampling: Sampling
    mode: Mode
    changes: Sequence[Change] = ()
    ignored: Sequence[str] = ()
    stream: bool = False
    """Whether the caller wants a stream. The server may be asked otherwise."""
    include_usage: bool = False
    verbatim: bool = False
    """Neither the request nor its reply is changed."""

    # What the proxy does in the server's place.
    stops: tuple[str, ...] = ()
    choices: int = 1
    """Generations for each prompt."""
    prompts: tuple[str, ...] = ()
    budget: int | None = None
    unfence: bool = False

    @property
    def asks_for_stream(self) -> bool:
        return self.body.get("stream") is True

    @property
    def limit(self) -> int | None:
        return self.sampling.limit(self.request.backend)

    @property
    def reproducible(self) -> str | None:
        return self.sampling.reproducible(self.request.policy)
