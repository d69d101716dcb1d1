"""A request on its way to the server. Nothing changes in it without a record of why."""

from typing import Any

from sampleguard.apis import Api
from sampleguard.backends import Backend
from sampleguard.codec import Json, encode
from sampleguard.events import Change
from sampleguard.models.profile import Profile
from sampleguard.policy import Policy
from sampleguard.policy.schema import Values
from sampleguard.sampling import fields

_POLICY_FIELDS = frozenset(Values.model_fields)


class Draft:
    def __init__(
        self, api: Api, body: Json, backend: Backend, policy: Policy, profile: Profile
    ) -> None:
        self.api = api
        self.backend = backend
        self.policy = policy
        self.profile = profile
        self.body = dict(body)
        self.asked = fields.read(body)
        self.ignored_fields = backend.apis[api.name]
        """The fields that have no effect on the route that this request will take."""
        self.changes: dict[str, Change] = {}
        self.ignored: list[str] = []
        self.handled = set(_POLICY_FIELDS)
        """Ignored fields for which a rule has already decided whether the caller is told."""

    def put(self, field: str, value: Any, reason: str, shown: str | None = None) -> None:
        if field not in self.body or not _same(self.body[field], value):
            self.body[field] = value
            self.note(field, shown or show(value), reason)

    def put_inside(self, field: str, key: str, value: Any, reason: str) -> None:
        inner = self.body.get(field) or {}
        if key not in inner or not _same(inner[key], value):
            self.body[field] = inner | {key: value}
            self.note(f"{field}.{key}", show(value), reason)

    def drop(self, field: str, reason: str, shown: str = "removed") -> None:
        if field in self.body:
            del self.body[field]
            self.note(field, shown, reason)

    def apply(self, part: "Draft") -> None:
        """Do what was done to a draft of some of the fields. That one is left as it is."""
        for field in part.changes.keys() - part.body.keys():
            del self.body[field]
        self.body |= part.body
        self.changes |= part.changes
        self.ignored += part.ignored

    def note(self, field: str, shown: str, reason: str) -> None:
        self.changes[field] = Change(field, shown, reason)


def show(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else encode(value).decode()


def _same(old: Any, new: Any) -> bool:
    """1 will do for 1.0, but neither 1.0 nor true will do for 1."""
    return bool(old == new) and (type(old) is type(new) or (type(old), type(new)) == (int, float))
