"""A new policy, written from a model's own files."""

import glob

import yaml

from sampleguard.codec import Json
from sampleguard.errors import SetupError
from sampleguard.models.model_files import CONFIG, ModelFiles, how_to_sample
from sampleguard.models.template_facts import facts_of
from sampleguard.policy.library import Library


def write_policy(files: ModelFiles) -> tuple[str, list[str]]:
    """The policy's text, and warnings."""
    if files.damage:
        raise SetupError("; ".join(files.damage.values()))
    warnings: list[str] = []
    read = [CONFIG] if files.config is not None else []
    if files.template:
        read.append("the chat template")
    facts = facts_of(files.template) if files.template else {}
    policy = {
        "match": glob.escape(files.name),
        "source": f"{' and '.join(read)} of {files.name}",
        "defaults": _defaults(files, warnings),
        "reasoning": _reasoning(files, facts.get("reasoning", {}), warnings),
        "tool_calls": facts.get("tool_calls"),
        "template": facts.get("template"),
    }
    written = {key: value for key, value in policy.items() if value}
    return yaml.safe_dump(written, sort_keys=False, allow_unicode=True, width=100), warnings


def _defaults(files: ModelFiles, warnings: list[str]) -> Json:
    defaults, invalid = files.defaults()
    warnings += invalid if files.samples else [how_to_sample(None), *invalid]
    if not defaults:
        warnings.append("The files give no sampling values. Take `defaults` from the model card.")
    return defaults


def _reasoning(files: ModelFiles, found: Json, warnings: list[str]) -> Json:
    if files.template is None:
        warnings.append("There is no chat template. If the model thinks, set `reasoning`.")
        return {}
    known = Library().policy_for(files.name).settings.reasoning
    if found.get("when") == "never" and known.when == "always" and not known.prefilled:
        return {}  # This family thinks with no help from its template.
    if "when" not in found and not known.when:
        warnings.append("The chat template does not say when it thinks. Set `reasoning.when`.")
    return found
