"""Which number each sampling field gets: precedence, then greedy, then the seed."""

import hashlib
import math
import os
from collections.abc import Mapping
from functools import lru_cache
from types import MappingProxyType
from typing import Any

from msgspec import Struct

from sampleguard.apis import Api
from sampleguard.backends import Backend
from sampleguard.backends.fields import ANYTHING, NEUTRAL, POSITIVE
from sampleguard.errors import refusal
from sampleguard.models.profile import FROM_SERVER, Profile
from sampleguard.policy import Policy
from sampleguard.policy.schema import Rules, Values
from sampleguard.sampling.draft import Draft, show
from sampleguard.sampling.fields import SPELLINGS

NUMBERS = tuple(name for name in Values.model_fields if name != "seed")
_DECIDERS = frozenset(name for field in (*NUMBERS, "do_sample") for name in SPELLINGS[field])
_FILTERS = ("temperature", "top_p", "top_k", "min_p")
_PENALTIES = ("presence_penalty", "frequency_penalty", "repetition_penalty")
_MEANS_OFF = {"top_k": (0, -1), "max_tokens": (-1,)}
_HIGHEST_SEED = 2**31 - 1


class Sampling(Struct, frozen=True):
    values: Mapping[str, float]
    """What takes effect, by our names for the fields, less the seed."""
    greedy: bool
    seed: int | None
    """The seed that the server gets."""
    chosen_seed: bool
    """The caller or the policy chose a seed, so the same request should give the same reply."""

    def limit(self, backend: Backend) -> int | None:
        limit = self.values.get("max_tokens", backend.hidden_defaults.get("max_tokens"))
        return None if limit is None else int(limit)

    def reproducible(self, policy: Policy) -> str | None:
        return policy.settings.reproducible if self.greedy or self.chosen_seed else None


def is_greedy(values: Mapping[str, Any]) -> bool:
    return bool(
        values.get("temperature", 1) < 1e-5
        or values.get("top_k") == 1
        or 0 <= values.get("top_p", 1) < POSITIVE.low
        or values.get("do_sample") is False
    )


def settle(draft: Draft, fixed: Mapping[str, int], *, thinks: bool | None) -> Sampling:
    """Decide every number, and write it. `fixed` holds the values of one of several generations."""
    body = draft.body
    given: list[tuple[str, Any, object]]
    given = [(name, value, type(value)) for name, value in body.items() if name in _DECIDERS]
    if body.get("echo") is True and draft.api.raw_prompt and draft.backend.checks_values:
        given.append(("echo", True, bool))
    beams = body.get("best_of") not in (None, 1) and "best_of" not in draft.ignored_fields
    numbers, sent, greedy = _settle_numbers(
        (draft.api, draft.backend, draft.policy, draft.ignored_fields),
        tuple(given),
        thinks,
        draft.api.wants_structure(body) or beams,  # Beam search takes no penalty.
        fixed.get("max_tokens"),
    )
    draft.apply(numbers)
    rules = draft.policy.rules(thinks=thinks)
    seed, chosen_seed = _settle_seed(draft, rules, fixed.get("seed"), greedy)
    return Sampling(sent, greedy, seed, chosen_seed)


@lru_cache(maxsize=256)
def _settle_numbers(
    route: tuple[Api, Backend, Policy, frozenset[str]],
    given: tuple[tuple[str, Any, object], ...],
    thinks: bool | None,
    structured: bool,
    limit: int | None,
) -> tuple[Draft, Mapping[str, float], bool]:
    """Cached, as a client sends the same few values every time. Types keep 1 apart from 1.0."""
    api, backend, policy, ignored_fields = route
    draft = Draft(api, {name: value for name, value, _ in given}, backend, policy, Profile())
    draft.ignored_fields = ignored_fields
    chosen = _by_precedence(draft, policy.rules(thinks=thinks))
    values = {field: value for field, (value, _) in chosen.items()}
    greedy = is_greedy(values | {"do_sample": draft.body.get("do_sample")})

    needless: tuple[str, ...] = ()
    if greedy or structured:
        needless = _PENALTIES + (_FILTERS if greedy else ())  # Penalties distort JSON and digits.
    chosen = {f: pair for f, pair in chosen.items() if pair[1] != "default" or f not in needless}
    if greedy:
        for field in (f for f in _FILTERS if f in draft.asked and chosen[f][1] != "forced"):
            _report(draft, field)
        chosen |= {field: (value, "greedy") for field, value in backend.greedy.items()}
        if 0 <= values.get("top_p", 1) < POSITIVE.low:
            chosen["top_p"] = (1, "greedy")
    if limit == 0:
        chosen.pop("max_tokens", None)
    elif limit:
        chosen["max_tokens"] = (limit, "budget")

    sent = {}
    for field, (value, reason) in chosen.items():
        if (written := _write_number(draft, field, value, reason)) is not None:
            sent[field] = written
    return draft, MappingProxyType(sent), greedy


def in_effect(draft: Draft, sampling: Sampling, *, thinks: bool | None) -> set[str]:
    """The fields whose values change the reply from what the server would do unasked."""
    idle, forced = NEUTRAL | draft.profile.own_defaults, draft.policy.rules(thinks=thinks).force
    found = {field for field, value in sampling.values.items() if value != idle.get(field)}
    found |= {"seed"} if sampling.chosen_seed else set()
    found -= {*_FILTERS, "seed"} if sampling.greedy else set()
    theirs = {f for f in found if draft.profile.sources.get(f"defaults.{f}") == FROM_SERVER}
    return found - (theirs - draft.asked.keys() - forced.given.keys())


def derived_seed(seed: int, choice: int = 0) -> int:
    """A seed that every server takes. Stored requests rely on it never changing."""
    digest = hashlib.sha256(b"%x/%d" % (seed, choice)).digest()
    return int.from_bytes(digest[:8], "big") % _HIGHEST_SEED + 1


def write(draft: Draft, field: str, value: Any, reason: str) -> None:
    """Give a field its value under the name that the server reads; None removes it."""
    backend, asked = draft.backend, draft.asked.get(field)
    name = draft.api.names.get(field) or backend.names.get(field, field)
    if asked and draft.api.takes_aliases and asked.spelling in (backend.other_names or ()):
        name = asked.spelling
    shown = "respelled" if isinstance(value, list) else None
    for spelling in SPELLINGS[field]:
        if draft.body.get(spelling) is None or (spelling == name and value is not None):
            continue
        if value is not None and backend.other_names is None:
            draft.put(spelling, value, reason, shown)
        else:
            draft.drop(spelling, reason if value is None else "renamed")
    if value is not None:
        renamed = asked and asked.spelling != name and reason == "respelled"
        draft.put(name, value, "renamed" if renamed else reason, shown)


def _by_precedence(draft: Draft, rules: Rules) -> dict[str, tuple[float, str]]:
    """Each field's value and its reason. A caller's is `respelled`, should it need writing."""
    force, defaults, clamp = rules.force.given, rules.defaults.given, rules.clamp.given
    chosen = {}
    for field in NUMBERS:
        if field in force and _usable(draft, field, force[field]):
            chosen[field] = (force[field], "forced")
            continue
        if field in draft.asked:
            value, reason = draft.asked[field].value, "respelled"
        elif field in defaults and _usable(draft, field, defaults[field]):
            value, reason = defaults[field], "default"
        elif field == "max_tokens" and field in clamp:
            value, reason = -1, "clamped"
        else:
            continue
        if field in clamp:
            low, high = clamp[field]
            size = math.inf if value in _MEANS_OFF.get(field, ()) else value
            if not low <= size <= high:
                value, reason = min(max(size, low), high), "clamped"
        chosen[field] = (value, reason)
    return chosen


def _usable(draft: Draft, field: str, value: float) -> bool:
    """Whether a policy's value can take effect here. Greedy and "off" are rewritten later."""
    if is_greedy({field: value}):
        return True
    taken = value in draft.backend.ranges.get(field, ANYTHING) or value in _MEANS_OFF.get(field, ())
    return taken and field not in draft.ignored_fields


def _report(draft: Draft, field: str) -> None:
    """Tell the caller that its value has no effect, unless it asks for none, or for greedy."""
    asked, idle = draft.asked.get(field), (NEUTRAL.get(field), *_MEANS_OFF.get(field, ()))
    if asked and asked.value not in idle and not is_greedy({field: asked.value}):
        draft.ignored.append(asked.spelling)


def _write_number(draft: Draft, field: str, value: float, reason: str) -> float | None:
    backend, asked = draft.backend, draft.asked.get(field)
    name = asked.spelling if asked else field
    if field in draft.ignored_fields:
        _report(draft, field)
        return None
    taken = backend.ranges.get(field, ANYTHING)
    sent: float | None = value
    if value not in taken and not (field == "max_tokens" and value == 0 and "echo" in draft.body):
        if value not in _MEANS_OFF.get(field, ()):
            message = f"'{name}' is {show(value)[:40]}, but {backend.title} needs it {taken}."
            raise refusal(name, message)
        sent = backend.top_k_off if field == "top_k" else None
    write(draft, field, sent, reason)
    return None if field == "max_tokens" and value < 0 else sent


def _settle_seed(
    draft: Draft, rules: Rules, fixed: int | None, greedy: bool
) -> tuple[int | None, bool]:
    asked = draft.asked.get("seed")
    seed, reason = rules.force.seed, "forced"
    if seed is None:
        seed, reason = asked.value if asked and asked.value != -1 else None, "respelled"
    if seed is None and not greedy:
        seed, reason = rules.defaults.seed, "default"
    chosen = seed is not None

    # A caller who asks for greedy decoding does not expect its seed to matter.
    void = greedy and not is_greedy({field: each.value for field, each in draft.asked.items()})
    if asked and asked.value != -1 and (void or "seed" in draft.ignored_fields):
        draft.ignored.append(asked.spelling)
    if "seed" in draft.ignored_fields:
        return None, chosen

    wanted = draft.policy.settings.random_seed
    if wanted is None:
        wanted = not draft.backend.seed_costs_speed
    if fixed is not None:
        seed = fixed
    elif seed is not None and seed not in draft.backend.seeds:
        seed, reason = derived_seed(seed), "hashed"
    elif seed is None and wanted and not greedy:
        seed, reason = int.from_bytes(os.urandom(8)) % _HIGHEST_SEED + 1, "random"
    write(draft, "seed", seed, "respelled" if seed is None else reason)
    return seed, chosen
