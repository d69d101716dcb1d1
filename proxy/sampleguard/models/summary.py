"""A profile in words, for `explain`, the status page and the log."""

import json
from typing import NamedTuple

from sampleguard.backends import Backend
from sampleguard.models.profile import FROM_SERVER, Profile

_THINKS = {
    "never": "never",
    "on_request": "on request",
    "by_default": "by default",
    "always": "always",
}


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
        "reasoning.when": ("thinks", _THINKS.get(reasoning.when or "", "not known")),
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


def advice(profile: Profile, backend: Backend) -> list[str]:
    """What the operator can do so that more is known."""
    lines = list(profile.warnings)
    if not (backend.checks_messages or profile.template):
        lines.append(
            "Its chat template is not known, so a rare conversation may still make the server "
            "fail. Give --models, or `model_folder` in its policy."
        )
    if not profile.policy.name and not profile.policy.plain.defaults.given:
        remedy = "Write" if profile.template else "Give --models, or write"
        lines.append(
            f"No sampling defaults are known. {remedy} a policy that extends a bundled one."
        )
    return lines
