"""A profile in words, for `explain`, the status page and the log."""

import json
from itertools import product
from typing import NamedTuple

from sampleguard.backends import Backend
from sampleguard.backends.fields import NEUTRAL
from sampleguard.models.profile import FROM_SERVER, RULES, Profile
from sampleguard.policy.schema import Values


class Fact(NamedTuple):
    fact: str
    value: str
    source: str


def facts(profile: Profile) -> list[Fact]:
    """Only what is known."""
    settings, sources = profile.policy.settings, profile.sources
    reasoning = settings.reasoning
    values = {
        "template": ("chat template", "known"),
        "context": ("context", f"{settings.context} tokens"),
        "images": ("images", "yes" if profile.sees_images else "no"),
        "tool_calls": ("tool calls", settings.tool_calls or ""),
        "reasoning.when": ("thinks", (reasoning.when or "not known").replace("_", " ")),
    }
    if reasoning.when != "never":
        values |= {
            "reasoning.format": ("thinking format", reasoning.format),
            "reasoning.switch": ("thinking switch", reasoning.switch),
            "reasoning.efforts": ("efforts", ", ".join(reasoning.efforts)),
            "reasoning.prefilled": ("block pre-filled", str(reasoning.prefilled).lower()),
        }
    found = [Fact(*values[key], sources[key]) for key in values if key in sources]
    if profile.template_kwargs:
        found.append(Fact("template arguments", json.dumps(profile.template_kwargs), FROM_SERVER))
    defaults: dict[str, list[str]] = {}
    for name in profile.policy.plain.defaults.given | profile.policy.thinking.defaults.given:
        defaults.setdefault(sources.get(f"defaults.{name}", "the policy"), []).append(name)
    return found + [Fact("defaults", ", ".join(names), where) for where, names in defaults.items()]


class Setting(NamedTuple):
    field: str
    rule: str
    value: str
    when: str
    source: str


def settings(profile: Profile, backend: Backend) -> list[Setting]:
    """Each sampling value that is in force. One that is the same in both modes is listed once."""
    policy, found = profile.policy, dict[Setting, list[str]]()
    thinks = policy.settings.reasoning.thinks
    modes = {"plain": "not thinking"} if thinks != "always" else {}
    modes |= {"thinking": "thinking"} if thinks not in (None, "never") else {}
    for field, (rule, word), mode in product(Values.model_fields, RULES.items(), modes):
        rules = getattr(policy, mode)
        value = getattr(rules, rule).given.get(field)
        if value is None or (rule != "force" and field in rules.force.given):
            continue
        shown = " to ".join(f"{each:.15g}" for each in (value if rule == "clamp" else [value]))
        if (field, value) in (("temperature", 0), ("top_k", 1)):
            shown += " (greedy)"
        elif field in backend.apis["chat"]:
            shown += " (this server ignores it)"
        source = profile.sources.get(f"{mode}.{rule}.{field}", "the policy")
        found.setdefault(Setting(field, word, shown, "", source), []).append(modes[mode])
    for (field, value), mode in product(profile.own_defaults.items(), modes):
        rules = getattr(policy, mode)
        sent = rules.defaults.given | rules.force.given
        greedy = sent.get("temperature") == 0 or sent.get("top_k") == 1
        unused = field in rules.clamp.given if field == "max_tokens" else greedy
        if field not in sent and not unused and value != NEUTRAL.get(field):
            hidden = Setting(field, "default", str(value), "", "built into the server")
            found.setdefault(hidden, []).append(modes[mode])
    return [
        each._replace(when="always" if len(when) == len(modes) else when[0])
        for each, when in found.items()
    ]


def advice(profile: Profile, backend: Backend) -> list[str]:
    """What the operator can do so that more is known."""
    lines, looked = list(profile.warnings), profile.was_looked_for
    if not (backend.checks_messages or profile.template):
        lines.append(
            "Its chat template is not known, so a rare conversation may still make the server "
            "fail." + " Give --models, or `model_folder` in its policy." * (not looked)
        )
    if not profile.policy.name and not profile.policy.plain.defaults.given:
        remedy = "Write" if profile.template or looked else "Give --models, or write"
        lines.append(
            f"No sampling defaults are known. {remedy} a policy that extends a bundled one."
        )
    return lines
