"""One profile for each model. Each fact comes from the first of these that has it:

1. The user's policy.
2. Sampling values that the operator set on the server, such as a Modelfile's.
3. The bundled policy.
4. What the server says of the model.
5. The model's own files.
"""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from sampleguard.apis.chat_body import template_kwargs
from sampleguard.backends import Backend, cures
from sampleguard.backends.snapshot import Description, Model
from sampleguard.codec import Json
from sampleguard.errors import SetupError
from sampleguard.models import model_files, tokenizer, weights
from sampleguard.models.chat_template import ChatTemplate, TemplateError
from sampleguard.models.folders import Folders
from sampleguard.models.model_files import CONFIG, ModelFiles, valid_values
from sampleguard.models.template_facts import facts_of
from sampleguard.policy import NO_POLICY, Library, Policy
from sampleguard.policy.names import is_for_chat
from sampleguard.policy.reading import Document
from sampleguard.policy.resolved import resolve
from sampleguard.policy.schema import PolicyFile, Values
from sampleguard.reply.calls.formats import CALL_FORMATS
from sampleguard.reply.control import tokens_in, tokens_of

RULES = {"defaults": "default", "force": "forced", "clamp": "clamped"}
FROM_TEMPLATE, FROM_SERVER = "the chat template", "the server"


@dataclass(frozen=True, eq=False)
class Profile:
    policy: Policy = NO_POLICY
    """The policy files, with what the server and the model's files say laid under them."""
    template: ChatTemplate | None = None
    sees_images: bool | None = None
    architecture: str | None = None
    tokenizer: Path | None = None
    variants: Mapping[str, Policy] = field(default_factory=dict)
    listed_variants: tuple[str, ...] = ()
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where each known fact came from."""
    warnings: tuple[str, ...] = ()
    can_think: bool | None = None
    """Whether the server is able to switch its thinking on. None if the server does not say."""
    control_tokens: tuple[str, ...] = ()
    template_kwargs: Json = field(default_factory=dict)
    """Those that the server lays under a request's own."""
    own_defaults: Json = field(default_factory=dict)
    """What the server uses for a value that is not sent."""
    folder: Path | None = None
    """Where its files were read."""
    was_looked_for: bool = False
    """Whether the operator has said where its files are."""
    samples: bool = True
    """False if its files keep this server from sampling."""
    has_entry: bool = False
    """Whether the server's config file says how to load it."""
    for_chat: bool = True
    weights: dict[str, str] = field(default_factory=dict)
    """What is known of them, by the kind of evidence."""
    variant_sources: Mapping[str, Mapping[str, str]] = field(default_factory=dict)

    @property
    def thinking_was_found(self) -> bool:
        """Whether no policy says when the model thinks, and its template or its server does."""
        return self.sources.get("reasoning.when") in (FROM_TEMPLATE, FROM_SERVER)

    def variant(self, name: str) -> "Profile | None":
        if name not in self.variants:
            return None
        sources = {**self.sources, **self.variant_sources.get(name, {})}
        return replace(self, policy=self.variants[name], sources=sources)


class _Layer(NamedTuple):
    source: str
    file: PolicyFile
    name: str | None = None


def make_profile(
    library: Library, backend: Backend, model: str, told: Description, folders: Folders | None
) -> Profile:
    """Reads files and renders the template, so a running proxy calls this in a thread."""
    warnings: list[str] = []
    documents = library.documents_for(model, [*told.names, model, *told.families])
    folder, files = _read_files(model, documents, told, folders, warnings)
    if files:
        names = [*told.names, files.name, model, *told.families]
        documents = library.documents_for(model, names)
    has_entry = bool(folders and folders.as_written(model))
    samples = not (backend.needs_do_sample and files and not files.samples)
    if not samples:
        by_hand = model_files.how_to_sample(folder, backend.reload_command(model))
        by_doctor = f"{model_files.CANNOT_SAMPLE} `sampleguard doctor --cure` adds it."
        reminder = cures.reminder(backend.listing(model).runtime_config)
        warnings.append(by_doctor if has_entry else by_hand + reminder)

    template, sources = None, {}
    if told.template:  # The server's own is the one that it runs.
        with contextlib.suppress(TemplateError):
            template, sources["template"] = ChatTemplate(told.template, told.tokens), FROM_SERVER
    elif files and files.template:
        template, sources["template"] = files.template, str(folder)
    if told.sees_images is not None:
        sources["images"] = FROM_SERVER

    bos = tokenizer.adds_bos(files) if files and "seed" in backend.apis["completions"] else None
    layers = _layers(library, documents, told, files, template, bos, warnings)
    policy = _resolve(layers)
    if advice := backend.parser_advice(model, policy.settings.tool_calls):
        warnings.append(advice)
    on_top = {
        name: _Layer(f"the variant {name}", _file(variant.model_dump(exclude_unset=True)))
        for name, variant in policy.settings.variants.items()
        if variant is not None
    }
    variants = {name: _resolve([*layers, layer]) for name, layer in on_top.items()}
    own = {name for each in documents if library.is_users(each) for name in each.file.variants}
    return Profile(
        policy,
        template,
        told.sees_images,
        files.architecture if files else None,
        files.tokenizer if files else None,
        variants,
        tuple(name for name in variants if name in own or policy.settings.list_variants),
        _sources(layers) | sources,
        tuple(warnings),
        can_think=told.thinks,
        control_tokens=_control_tokens(template, policy),
        template_kwargs=template_kwargs(told.defaults),
        own_defaults={**backend.hidden_defaults, **told.own_defaults},
        folder=folder,
        was_looked_for=bool(folders or policy.settings.model_folder),
        samples=samples,
        has_entry=has_entry,
        weights=_weights(backend.listing(model), told, folder),
        for_chat=is_for_chat(
            [model, *told.names, *((files.name, files.architecture or "") if files else ())]
        ),
        variant_sources={name: _sources([layer]) for name, layer in on_top.items()},
    )


def by_name(library: Library, model: str) -> Profile:
    """For a name that the server does not list. It reads nothing."""
    return Profile(library.policy_for(model))


def _weights(listing: Model, told: Description, folder: Path | None) -> dict[str, str]:
    """The server's word comes first: a folder of its model's name need not be what it loaded."""
    said = weights.named(listing.weights) | ({"digest": told.digest} if told.digest else {})
    return said or (weights.sampled(folder) if folder else {})


def _read_files(
    model: str,
    documents: list[Document],
    told: Description,
    folders: Folders | None,
    warnings: list[str],
) -> tuple[Path | None, ModelFiles | None]:
    named = [each for each in documents if each.file.model_folder]
    try:
        if named:
            folder = named[-1].path.parent / model_files.expanded(named[-1].file.model_folder or "")
        elif folders:
            folder = folders.of(model)
        elif told.folder:
            folder = Path(told.folder)
        else:
            return None, None
        files = model_files.in_folder(folder)
    except SetupError as error:
        warnings.append(f"The model's files are not used: {error}.")
        return None, None
    warnings += [f"One of the model's files is not used: {why}." for why in files.damage.values()]
    if not (files.template or files.damage):
        warnings.append(f"{folder} has no chat template.")
    return folder, files


def _layers(
    library: Library,
    documents: list[Document],
    told: Description,
    files: ModelFiles | None,
    template: ChatTemplate | None,
    bos: bool | None,
    warnings: list[str],
) -> list[_Layer]:
    """From the bottom up."""
    found: list[tuple[str, Json]] = []
    if files:
        defaults, invalid = files.defaults()
        warnings += invalid
        found += [(CONFIG, {"defaults": defaults}), ("config.json", {"context": files.context})]
    facts = facts_of(template) if template else {}
    found.append((FROM_SERVER, {"tool_calls": told.call_format}))
    if template:
        found.append((FROM_TEMPLATE, facts))
    elif told.thinks:  # A model that the server cannot switch may still write think tags.
        found.append((FROM_SERVER, {"reasoning": {"when": "by_default"}}))
    found.append((FROM_SERVER, {"context": told.context}))

    def policies(*, users: bool) -> list[_Layer]:
        whose = "your" if users else "the bundled"
        chosen = (each for each in documents if library.is_users(each) == users)
        return [_Layer(f"{whose} policy {each.name}", each.file, each.name) for each in chosen]

    layers = [
        *(_Layer(source, _file({k: v for k, v in keys.items() if v})) for source, keys in found),
        *policies(users=False),
    ]
    if bos is not None:  # Over the bundled policy, as a fine-tune may differ from its family.
        layers.append(_Layer("the tokenizer", _file({"template": {"bos": bos}})))
    below = _resolve(layers)
    replaced = below.plain.defaults.given | below.thinking.defaults.given
    given = told.defaults | {name: v for name, v in told.own_defaults.items() if name in replaced}
    served, invalid = valid_values(given, Values.model_fields, "the server's settings")
    warnings += invalid
    operators = _file({"defaults": _unless_preset(served, policies(users=False))})
    layers += [_Layer(FROM_SERVER, operators), *policies(users=True)]
    if facts.get("tool_calls") == "other":
        warnings.append(
            "Its template writes tool calls in a format that the proxy cannot read, so any that "
            "the server leaves in the text stay there."
        )
    return layers + _call_format(layers, facts.get("tool_calls"))


def _call_format(layers: list[_Layer], shown: str | None) -> list[_Layer]:
    """In order: the user's policy, the template, the bundled policy, the server.

    A bundled format that adds to the template's stays, and `other` gives way to any that is named.
    """
    named = [each for each in layers if each.file.tool_calls in CALL_FORMATS]
    if not named:
        return []
    source, chosen = named[-1].source, named[-1].file.tool_calls or ""
    adds = CALL_FORMATS.get(shown or "", {}).items() <= CALL_FORMATS[chosen].items()
    if not (adds or source.startswith("your")):
        source, chosen = FROM_TEMPLATE, shown or ""
    return [_Layer(source, _file({"tool_calls": chosen}))]


def _control_tokens(template: ChatTemplate | None, policy: Policy) -> tuple[str, ...]:
    """A template need not name every end token, so a family that it agrees with adds its own."""
    shown, family = tokens_in(template.vocabulary if template else ""), tokens_of(policy.layers)
    return tuple(dict.fromkeys(shown + family)) if set(shown) & set(family) else shown


def _unless_preset(served: Json, bundled: list[_Layer]) -> Json:
    """Values that only repeat one mode's preset are the publisher's, and not for the other mode."""
    policy = _resolve(bundled)
    for preset in (policy.thinking.defaults.given, policy.plain.defaults.given):
        if all(preset.get(name, value) == value for name, value in served.items()):
            return {name: value for name, value in served.items() if name not in preset}
    return served


def _file(keys: Json) -> PolicyFile:
    return PolicyFile.model_validate(keys)


def _resolve(layers: list[_Layer]) -> Policy:
    return resolve([(layer.name, layer.file) for layer in layers])


def _sources(layers: list[_Layer]) -> dict[str, str]:
    """The highest layer that gives each fact."""
    sources = {}
    for source, file, _ in layers:
        for name in (*file.defaults.given, *file.thinking.defaults.given):
            sources[f"defaults.{name}"] = source
        for mode, rules in (("plain", file), ("thinking", file), ("thinking", file.thinking)):
            for rule in RULES:
                sources |= {f"{mode}.{rule}.{name}": source for name in getattr(rules, rule).given}
        for name in file.reasoning.model_fields_set:
            sources[f"reasoning.{name}"] = source
        for name in ("context", "tool_calls", "reproducible", "retries", "stop_loops"):
            if getattr(file, name) is not None:
                sources[name] = source
    return sources
