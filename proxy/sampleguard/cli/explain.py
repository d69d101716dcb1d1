import os
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from sampleguard.errors import ApiError, SetupError
from sampleguard.settings import Kind

if TYPE_CHECKING:
    from sampleguard.sampling import Plan

_WIDEST_VALUE = 32


def explain(
    model: str,
    /,
    *,
    backend: Kind = "generic",
    policies: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_POLICIES")] = None,
    models: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_MODELS")] = None,
    request: str = "{}",
    json: bool = False,
) -> int:
    """Show which policy a model gets, what would be sent, and why. No server is needed.

    Parameters
    ----------
    model
        The name that the server has for the model, or MODEL:VARIANT.
    backend
        The kind of server.
    policies
        A folder of your own policy files.
    models
        OpenArc's folder, its config file or OVMS's, or a folder of model folders.
    request
        A chat, completions or Responses body, or only the fields of interest, as JSON.
    json
        Print JSON, with the whole body that would be sent.
    """
    from sampleguard.apis import CHAT, COMPLETIONS, RESPONSES
    from sampleguard.backends import KINDS
    from sampleguard.backends.snapshot import Description
    from sampleguard.codec import decode_request
    from sampleguard.models.folders import Folders
    from sampleguard.models.profile import Profile, make_profile
    from sampleguard.policy import Library
    from sampleguard.sampling import Request, make_plan

    library, server = Library.load(policies), KINDS.get(backend, KINDS["generic"])()
    folders = Folders(models) if models else None

    def profile_of(name: str) -> Profile:
        told = Description()
        with suppress(SetupError):  # The profile warns of that.
            told = Description(defaults=folders.defaults(name) if folders else {})
        return make_profile(library, server, name, told, folders)

    base, _, name = model.rpartition(":")
    variant = profile_of(base).variant(name) if base else None
    profile = variant or profile_of(model)
    served, renamed = (base, "variant") if variant else (model, None)
    try:
        body = decode_request(os.fsencode(request)).body | {"model": model}
        api = next(
            (api for api in (CHAT, COMPLETIONS, RESPONSES) if api.prompt_field in body), CHAT
        )
        body.setdefault(api.prompt_field, [{"role": "user", "content": "Hello"}])
        plan = make_plan(Request(api, body, server, profile.policy, served, profile, renamed))
    except ApiError as error:
        print(f"sampleguard: the request is refused with {error.status}: {error}", file=sys.stderr)
        return 1
    print(dumps(_as_json(plan), indent=2) if json else _as_text(plan))
    return 0


def _as_json(plan: "Plan") -> dict[str, Any]:
    from sampleguard.models import summary
    from sampleguard.sampling import overview

    policy, profile = plan.request.policy, plan.request.profile
    return {
        "policy": policy.name,
        "layers": policy.layers,
        "source": policy.settings.source,
        "thinking": bool(plan.mode.thinks),
        "route": plan.route.path,
        "request": plan.body,
        "changes": [{"field": c.field, "value": c.value, "reason": c.reason} for c in plan.changes],
        "ignored": plan.ignored,
        "facts": [fact._asdict() for fact in summary.facts(profile)],
        "settings": [
            each._asdict()
            for each in overview.settings(profile, plan.request.backend, plan.request.model)
        ],
        "advice": summary.advice(profile, plan.request.backend),
    }


def _as_text(plan: "Plan") -> str:
    from sampleguard.models import summary
    from sampleguard.policy.catalogue import columns
    from sampleguard.sampling import overview

    policy, model = plan.request.policy, plan.request.model
    modes = {True: "thinking", False: "not thinking", None: "not known"}
    about = [
        ("Policy", ", over ".join(reversed(policy.layers)) or "none"),
        ("Source", policy.settings.source or "-"),
        ("Mode", modes[plan.mode.thinks] + (", greedy" if plan.sampling.greedy else "")),
        ("Server", f"{plan.request.backend.name}, by {plan.route.path}"),
    ]
    parts = [columns(about), columns([("Field", "Caller", "Sent", "Rule"), *_rows(plan)])]
    if settings := overview.settings(plan.request.profile, plan.request.backend, model):
        parts.append(columns([("Setting", "Rule", "Value", "When", "From"), *settings]))
    if facts := [each for each in summary.facts(plan.request.profile) if each.fact != "defaults"]:
        parts.append(columns([("Fact", "Value", "From"), *facts]))
    for line in summary.advice(plan.request.profile, plan.request.backend):
        parts.append(line if "Run `" in line else textwrap.fill(line))  # A command stays whole.
    if policy.fault:
        parts.append(f"The budget is not used: {policy.fault[1]}.")
    if not policy.name:
        parts.append(
            "If this is a known model under another name, save these lines as a .yaml file in the\n"
            "--policies folder, with a NAME from `sampleguard policy list`:\n\n"
            f"match: {dumps(model, ensure_ascii=False)}\nextends: NAME"
        )
    return "\n\n".join(parts)


def _rows(plan: "Plan") -> Iterator[tuple[str, str, str, str]]:
    from sampleguard.sampling.fields import FIELD_OF
    from sampleguard.sampling.reasons import REASONS

    asked, sent = _flat(plan.request.body), _flat(plan.body)
    rules = {change.field: REASONS.get(change.reason, change.reason) for change in plan.changes}
    rules |= dict.fromkeys(plan.ignored, "ignored: it has no effect here")
    noted = {change.field: change.value for change in plan.changes}
    fields = asked | sent | rules
    for field in fields:
        if field in rules or field not in ("model", plan.request.api.prompt_field):
            rule = rules.get(field) or rules.get(field.partition(".")[0]) or "the caller's"
            unsent = "-" if field in asked else noted.get(field, "-")
            yield _cell(field)[1:-1], asked.get(field, "-"), sent.get(field, unsent), rule

    policy = plan.request.policy.rules(thinks=plan.mode.thinks)
    ignored_fields = plan.request.backend.apis[plan.route.name]
    for field, value in (policy.defaults.given | policy.force.given).items():
        if field not in {FIELD_OF.get(name) for name in fields}:
            why = (
                "this server ignores it"
                if field in ignored_fields
                else "it does not suit this request"
            )
            yield field, "-", "-", f"the policy's {value:g} is not sent: {why}"


def _flat(body: dict[str, Any]) -> dict[str, str]:
    cells: dict[str, str] = {}
    for field, value in body.items():
        if field in ("chat_template_kwargs", "stream_options", "reasoning") and type(value) is dict:
            cells |= {f"{field}.{key}": _cell(inner, _WIDEST_VALUE) for key, inner in value.items()}
        else:
            cells[field] = _cell(value, _WIDEST_VALUE)
    return cells


def _cell(value: Any, widest: int = 80) -> str:
    """As JSON, so that a caller's text cannot break a row or send terminal escape codes."""
    text = dumps(value)
    return text if len(text) <= widest else f"{text[: widest - 3]}..."
