"""What a request that sets nothing gets, for `explain` and the status. The planner works it out."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from sampleguard.apis import CHAT
from sampleguard.backends import Backend
from sampleguard.backends.fields import NEUTRAL
from sampleguard.codec import Json
from sampleguard.errors import ApiError
from sampleguard.models.profile import Profile
from sampleguard.sampling.draft import show
from sampleguard.sampling.fields import FIELD_OF
from sampleguard.sampling.plan import Plan, Request
from sampleguard.sampling.planner import make_plan

_RULES = {"default": "defaults", "forced": "force", "clamped": "clamp"}
_SWITCHES = ({}, *({"chat_template_kwargs": {"enable_thinking": on}} for on in (False, True)))


class Setting(NamedTuple):
    field: str
    rule: str
    value: str
    when: str
    source: str


def settings(profile: Profile, backend: Backend, model: str) -> list[Setting]:
    """One that is the same whether or not the model thinks is listed once."""
    plans: dict[bool, Plan] = {}
    for switch in _SWITCHES if profile.policy.settings.reasoning.can_stop else ({},):
        body: Json = {"model": model, "messages": [{"role": "user", "content": "Hello"}]} | switch
        with contextlib.suppress(ApiError):
            plan = make_plan(Request(CHAT, body, backend, profile.policy, model, profile))
            plans.setdefault(bool(plan.mode.thinks), plan)
    found: dict[Setting, list[bool]] = {}
    for thinks, plan in plans.items():
        for each in (*_values(plan), *_limits(plan), *_repairs(plan)):
            found.setdefault(each, []).append(thinks)
    listed = [
        each._replace(when="not " * (not modes[0]) + "thinking")
        if len(modes) < len(plans)
        else each
        for each, modes in found.items()
    ]
    if len(plans) > 1:
        sources = profile.sources
        source = sources.get("reasoning.default") or sources.get("reasoning.when", "the policy")
        listed.append(
            Setting("thinking", "default", "on" if next(iter(plans)) else "off", "always", source)
        )
    return sorted(listed, key=lambda each: [*FIELD_OF, each.field].index(each.field))


def source_of(plan: Plan, field: str, reason: str) -> str | None:
    """Where the rule behind a change came from, if it is a rule of the policy's."""
    mode = "thinking" if plan.mode.thinks else "plain"
    return plan.request.profile.sources.get(f"{mode}.{_RULES.get(reason)}.{FIELD_OF.get(field)}")


def _values(plan: Plan) -> Iterator[Setting]:
    """Those that are sent, and those that the server uses in place of the rest."""
    sampling, request = plan.sampling, plan.request
    reasons = {FIELD_OF.get(change.field): change.reason for change in plan.changes}
    forced = request.policy.rules(thinks=plan.mode.thinks).force.given
    sent = {**sampling.values} | (
        {"seed": sampling.seed} if sampling.chosen_seed and sampling.seed is not None else {}
    )
    for field, value in sent.items():
        cause, reason = field, reasons.get(field, "default")
        if greedy := sampling.greedy and field in request.backend.greedy:
            cause = "top_k" if forced.get("top_k") == 1 else "temperature"
        rule = "forced" if cause in forced else "default"
        source = source_of(plan, cause, reason) or source_of(plan, cause, rule) or "the policy"
        yield Setting(field, rule, show(value) + " (greedy)" * greedy, "always", source)
    for field, value in request.profile.own_defaults.items():
        has_effect = value != NEUTRAL.get(field) and (field == "max_tokens" or not sampling.greedy)
        if field not in sent and has_effect:
            yield Setting(field, "default", show(value), "always", "built into the server")


def _limits(plan: Plan) -> Iterator[Setting]:
    rules = plan.request.policy.rules(thinks=plan.mode.thinks)
    for field, bounds in rules.clamp.given.items():
        if field not in rules.force.given and field not in plan.request.backend.apis[CHAT.name]:
            source = source_of(plan, field, "clamped") or "the policy"
            yield Setting(field, "clamped", " to ".join(map(show, bounds)), "always", source)


def _repairs(plan: Plan) -> Iterator[Setting]:
    keys, sources = plan.request.policy.settings, plan.request.profile.sources
    own_budget = next(filter(None, map(plan.body.get, plan.request.backend.budget_fields)), None)
    for key, value in {
        "reasoning.budget": plan.budget or own_budget,
        "reproducible": keys.reproducible,
        "retries": "2, for a strict schema" if keys.retries is None else keys.retries,
        "stop_loops": "after long repetition" if keys.stop_loops is None else keys.stop_loops,
    }.items():
        if value is not None:
            yield Setting(key, "set", show(value), "always", sources.get(key, "sampleguard"))
