"""A request in words: what its caller sent, and why its reply may repeat."""

from collections.abc import Sequence

from sampleguard.codec import as_object
from sampleguard.events import Change
from sampleguard.sampling import Plan, fields
from sampleguard.sampling.draft import show
from sampleguard.sampling.values import is_greedy

_KINDS: dict[type, str] = {str: "text", list: "a list", dict: "an object"}


def briefly(changes: Sequence[Change]) -> tuple[Change, ...]:
    """A field that went under another name is listed once, by that name."""
    sent = {fields.FIELD_OF.get(each.field) for each in changes if each.value != "removed"} - {None}
    return tuple(
        each
        for each in changes
        if (each.value, each.reason) != ("removed", "renamed")
        or fields.FIELD_OF.get(each.field) not in sent
    )


def callers_values(plan: Plan) -> dict[str, str]:
    body, asked = plan.request.body, {}
    for name in ("max_tokens", *(c.field for c in plan.changes if c.reason != "default")):
        outer, _, inner = name.partition(".")
        for spelling in fields.SPELLINGS.get(fields.FIELD_OF.get(name, ""), (outer,)):
            value = as_object(body.get(outer)).get(inner) if inner else body.get(spelling)
            if value is not None:
                asked[name] = _KINDS.get(type(value)) or show(value)[:24]
                break
    return asked


def why_repeatable(plan: Plan) -> str | None:
    if not (plan.sampling.greedy or plan.sampling.chosen_seed):
        return None
    request = plan.request
    given = {name: each.value for name, each in fields.read(request.body).items()}
    rules = request.policy.rules(thinks=plan.mode.thinks)
    if plan.sampling.greedy:
        what, field = "greedy decoding, such as temperature 0", "temperature"
        callers = is_greedy(given) and not is_greedy(rules.force.given)
    else:
        what, field = "a fixed seed", "seed"
        callers = given.get("seed", -1) != -1 and rules.force.seed is None
    if callers or plan.verbatim:
        return f"The caller asked for {what}."
    rule = "force" if field in rules.force.given else "defaults"
    key = f"{'thinking' if plan.mode.thinks else 'plain'}.{rule}.{field}"
    source = request.profile.sources.get(key, "the policy")
    return f"It has {what}, from {source}."
