"""What is to be done for one request."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

from sampleguard.apis import CHAT, Api
from sampleguard.apis.chat_form import ChatForm
from sampleguard.backends import Backend
from sampleguard.codec import Json
from sampleguard.events import Change
from sampleguard.models.profile import Profile
from sampleguard.policy import Policy
from sampleguard.sampling.thinking import Mode
from sampleguard.sampling.values import Sampling

_NOTHING_KNOWN = Profile()


@dataclass(slots=True)
class Request:
    """A caller's request, and all that its plan depends on."""

    api: Api
    body: Json
    backend: Backend
    policy: Policy
    model: str
    """The server's own name for the model."""
    profile: Profile = _NOTHING_KNOWN
    """What else is known of the model. The planner reads `policy`, and not the profile's."""
    renamed: str | None = None
    """If the caller used another name for the model, why it has one: `variant` or `alias`."""
    heavy: bool = False
    """Planning it may take long, so that is done off the event loop."""
    always_translate: bool = False
    large: bool = False
    """Its body takes so much memory that it is planned in turn with other large ones."""
    translation: ChatForm | None = None
    """Set if this is the chat form of a request that came in another API."""
    caller: Hashable = None
    """Who takes turns with others: a key, an address and a kind of client."""
    credentials: str = ""
    """Their fingerprint, on an API whose requests can refer to earlier answers."""

    @property
    def needs_translation(self) -> bool:
        lacks_route = self.api.name not in self.backend.apis
        return self.api.translatable and (lacks_route or self.always_translate)

    def for_server(self) -> "Request":
        """The request in an API that the server has."""
        if not self.needs_translation:
            return self
        translation = self.api.translate(self.body, self.credentials)
        return replace(self, api=CHAT, body=translation.body, translation=translation)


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
    verbatim: bool = False
    """Neither the request nor its reply is changed."""

    # What the proxy does in the server's place.
    stops: tuple[str, ...] = ()
    choices: int = 1
    """Generations for each prompt."""
    prompts: tuple[str, ...] = ()
    budget: int | None = None
    unfence: bool = False

    relayed: bool = False
    """The reply is only read, and reaches the caller as the server wrote it."""
    answer_now: bool = False

    @property
    def asks_for_stream(self) -> bool:
        return self.body.get("stream") is True

    @property
    def can_be_cancelled(self) -> bool:
        backend = self.request.backend
        return backend.cancels and (self.asks_for_stream or not backend.cancels_only_streams)

    @property
    def limit(self) -> int | None:
        return self.sampling.limit(self.request.backend)

    @property
    def reproducible(self) -> str | None:
        return self.sampling.reproducible(self.request.policy)
