"""The library and its file format, written out for people and for editors."""

import json
import re
from collections.abc import Sequence

from sampleguard.policy.library import Library
from sampleguard.policy.resolved import Policy
from sampleguard.policy.schema import PolicyFile, Rules

_PREFACE = """\
# Bundled policies

This is the output of `sampleguard policy list --markdown`. [Policies](policies.md) says how names
are matched, and `sampleguard explain MODEL` shows all that one model gets.

A source is A if it is the publisher's own text or a verbatim copy, B if it is a reputable
second-hand table, and C if it is known only through quotations. Where a source gives no value, the
server's own applies.

| Policy | Thinks | Defaults | Source |
|---|---|---|---|
"""


def columns(rows: Sequence[Sequence[str]]) -> str:
    """Plain text that lines up. No cell is cut or wrapped, so it can be searched."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_text(library: Library) -> str:
    rows = [("Policy", "From", "Thinks", "Names")]
    for origin, documents in (("yours", library.user), ("bundled", library.bundled)):
        for name, document in sorted(documents.items()):
            when = library.policy_of(document).settings.reasoning.thinks or "-"
            patterns = ", ".join(document.file.family + document.file.match)
            rows.append((name, origin, when, patterns))
    return columns(rows)


def as_markdown(library: Library) -> str:
    rows = []
    for name, document in sorted(library.bundled.items()):
        policy = library.policy_of(document)
        when = policy.settings.reasoning.thinks or "?"
        source = re.sub(r"\([^()]*grade (\w)\)", r"(\1)", policy.settings.source or "")
        rows.append(f"| `{name}` | {when} | {_defaults(policy)} | {source} |")
    return _PREFACE + "\n".join(rows)


def json_schema() -> str:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | PolicyFile.model_json_schema(), indent=2)


def _defaults(policy: Policy) -> str:
    plain, thinking = _values(policy.plain), _values(policy.thinking)
    lines = [", ".join(plain) or "none"]
    if plain != thinking:
        lines.append(f"Thinking: {', '.join(thinking)}")
    if variants := [f"`{name}`" for name, each in policy.settings.variants.items() if each]:
        lines.append(f"Variants: {', '.join(variants)}")
    return "<br>".join(lines)


def _values(rules: Rules) -> list[str]:
    values = [f"{field}={value:g}" for field, value in rules.defaults.given.items()]
    return values + ["warn_on_greedy"] * rules.warn_on_greedy
