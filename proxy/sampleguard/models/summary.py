"""A profile in words, for `explain`, the status page and the log."""

import json
from typing import NamedTuple

from sampleguard.backends import Backend
from sampleguard.models.profile import FROM_SERVER, Profile
from sampleguard.policy import Library
from sampleguard.policy.architectures import policies_for


class Fact(NamedTuple):
    fact: str
    value: str
    source: str


def facts(profile: Profile) -> list[Fact]:
    """Only what is known."""
    settings, sources = profile.policy.settings, profile.sources
    reasoning, when = settings.reasoning, settings.reasoning.when or "not known"
    switched = (
        profile.template_kwargs.get(reasoning.switch)
        if reasoning.default is None
        else reasoning.default
    )
    if reasoning.can_stop and isinstance(switched, bool):
        when = "by_default" if switched else "on_request"
        sources = {**sources, "reasoning.when": sources.get("reasoning.default", FROM_SERVER)}
    values = {
        "template": ("chat template", "known"),
        "context": ("context", f"{settings.context} tokens"),
        "images": ("images", "yes" if profile.sees_images else "no"),
        "tool_calls": ("tool calls", settings.tool_calls or ""),
        "reasoning.when": ("thinks", when.replace("_", " ")),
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


def names_that_fit(profile: Profile) -> str:
    """A sentence for a model that matches no bundled policy."""
    if names := policies_for(profile.architecture, Library()):
        return f"Its config.json fits {' or '.join(names)}."
    return "`sampleguard policy list` has the names."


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
            f"No sampling defaults are known. {remedy} a policy that extends a bundled one. "
            + names_that_fit(profile)
        )
    return lines
