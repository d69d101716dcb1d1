"""A request on its way to the server. Nothing changes in it without a record of why."""

from typing import Any

from msgspec import Struct

from sampleguard.apis import Api
from sampleguard.backends import Backend
from sampleguard.codec import Json, encode
from sampleguard.events import Change
from sampleguard.models.profile import Profile
from sampleguard.policy import Policy
from sampleguard.policy.schema import Values

_POLICY_FIELDS = frozenset(Values.model_fields)


class Edits(Struct, frozen=True):
    fields: tuple[tuple[str, Any], ...]
    changes: tuple[Change, ...]
    ignored: tuple[str, ...]


class Draft:
    def __init__(
        self, api: Api, body: Json, backend: Backend, policy: Policy, profile: Profile
    ) -> None:
        self.api = api
        self.backend = backend
        self.policy = policy
        self.profile = profile
        self.body = dict(body)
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

    def edits(self) -> Edits:
        """What was done to a draft whose fields are all numbers, in a form that can be cached."""
        return Edits(tuple(self.body.items()), tuple(self.changes.values()), tuple(self.ignored))

    def apply(self, edits: Edits) -> None:
        fields = dict(edits.fields)
        for change in edits.changes:
            self.changes[change.field] = change
            if change.field not in fields:
                del self.body[change.field]
        self.body |= fields
        self.ignored += edits.ignored

    def note(self, field: str, shown: str, reason: str) -> None:
        self.changes[field] = Change(field, shown, reason)


def show(value: Any) -> str:
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else encode(value).decode()


def _same(old: Any, new: Any) -> bool:
    """1 will do for 1.0, but neither 1.0 nor true will do for 1."""
    return bool(old == new) and (type(old) is type(new) or (type(old), type(new)) == (int, float))
