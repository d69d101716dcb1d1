"""A model's small configuration files, from a folder or from the Hugging Face hub."""

import json
import os
import shlex
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

from pydantic import ValidationError

from sampleguard.codec import Json, as_count, as_object, as_objects, as_text
from sampleguard.errors import SetupError
from sampleguard.models.chat_template import ChatTemplate, TemplateError
from sampleguard.policy.names import leaf
from sampleguard.policy.schema import Values

CONFIG = "generation_config.json"
CANNOT_SAMPLE = f'OpenArc can never sample from a model whose {CONFIG} lacks "do_sample": true.'

_SET_DO_SAMPLE = (
    "import json, sys; path = sys.argv[1]; "
    'json.dump(dict(json.load(open(path, "rb")), do_sample=True), open(path, "w"), indent=2)'
)

_Read: TypeAlias = Callable[[str], bytes | None]
# A config's token limit is only an example value. As a default it would cut replies short.
_SAMPLING = [field for field in Values.model_fields if field not in ("max_tokens", "seed")]
_MAX_BYTES = 32 << 20


@dataclass(frozen=True)
class ModelFiles:
    name: str
    config: Json | None
    """Its generation_config.json."""
    template: ChatTemplate | None
    architecture: str | None
    context: int | None
    bos_token: str
    damage: dict[str, str]
    """For each file that could not be used, the cause. The others are used all the same."""
    tokenizer: Path | None = None

    def defaults(self) -> tuple[Json, list[str]]:
        """The sampling values of its config, and a warning for each one that is not valid."""
        return valid_values(self.config or {}, _SAMPLING, CONFIG)

    @property
    def samples(self) -> bool:
        return (self.config or {}).get("do_sample") is True or CONFIG in self.damage  # Not known.


def valid_values(given: Json, fields: Iterable[str], origin: str) -> tuple[Json, list[str]]:
    values: Json = {}
    warnings = []
    for field in fields:
        try:
            values |= Values.model_validate({field: given.get(field)}).given
        except ValidationError as error:
            warnings.append(f"{field} in {origin} is left out: {error.errors()[0]['msg']}.")
    return values, warnings


def how_to_sample(folder: Path | None, reload: str = "") -> str:
    then = f"run `{reload}`" if reload else "unload the model and load it again"
    if not (folder and reload):
        return f"{CANNOT_SAMPLE} Put that in the file in the model's folder. Then {then}."
    file = folder.absolute() / CONFIG
    edit = shlex.join(["python3", "-c", _SET_DO_SAMPLE, str(file)])
    create = f"""echo '{{"do_sample": true}}' > {shlex.quote(str(file))}"""
    return f"{CANNOT_SAMPLE} Run `{edit if os.path.exists(file) else create} && {reload}`."  # noqa: PTH110


def expanded(path: str | Path) -> Path:
    """Unlike Path.expanduser, this does not raise when `~name` names no user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def in_folder(folder: Path, config_name: str = CONFIG) -> ModelFiles:
    """Raises SetupError, with the cause, if the folder or its files are missing."""
    if not os.path.isdir(folder):  # noqa: PTH112  # Unlike Path's, this never raises.
        raise SetupError(f"{folder}: there is no such folder, or it cannot be read")
    # Links are not followed: the name that the operator gave is the one that is served.
    name = leaf(os.path.normpath(folder.absolute()))
    files = read_with(name, str(folder), partial(_from_folder, folder), config_name)
    tokenizer = folder / "tokenizer.json"
    return replace(files, tokenizer=tokenizer if tokenizer.is_file() else None)


def read_with(name: str, place: str, read: _Read, config_name: str) -> ModelFiles:
    damage: dict[str, str] = {}

    def intact(file: str) -> Json | None:
        try:
            return _json(read, file)
        except SetupError as error:
            damage[file] = str(error)
            return None

    config, about = intact(config_name), intact("config.json") or {}
    named = (intact("special_tokens_map.json") or {}) | (intact("tokenizer_config.json") or {})
    # Many templates fail without these two, which a damaged file may have held.
    tokens = dict.fromkeys(("bos_token", "eos_token") if damage else (), "") | {
        key: token
        for key, value in named.items()
        if key.endswith("_token") and (token := as_text(as_object(value).get("content", value)))
    }
    try:
        template = _compiled(_templates(read, intact), tokens)
    except SetupError as error:
        template, damage["template"] = None, str(error)
    if config is None and template is None and not damage:
        raise SetupError(f"{place}: found neither a {CONFIG} nor a chat template")
    architectures = about.get("architectures")
    first = architectures[0] if isinstance(architectures, list) and architectures else None
    bos = tokens.get("bos_token", "")
    return ModelFiles(name, config, template, as_text(first) or None, _context(about), bos, damage)


def _context(about: Json) -> int | None:
    text = as_object(about.get("text_config") or about.get("llm_config")) or about
    trained = as_count(text.get("max_position_embeddings") or text.get("n_positions"))
    # With YaRN, a config may give the length from before the extension.
    rope = as_object(text.get("rope_scaling") or text.get("rope_parameters"))
    original, factor = as_count(rope.get("original_max_position_embeddings")), rope.get("factor")
    if isinstance(factor, int | float) and 1 < factor < 1e6:
        return max(trained, int(original * factor)) or None
    return trained or None


def _compiled(sources: dict[str, str], tokens: dict[str, str]) -> ChatTemplate | None:
    if not sources.get("default"):
        return None
    if sources["default"].startswith("version https://git-lfs") or "\0" in sources["default"]:
        raise SetupError("the chat template is a Git LFS pointer, or is not UTF-8 text")
    try:
        return ChatTemplate(sources["default"], tokens, sources.get("tool_use"))
    except TemplateError as error:
        raise SetupError(f"the chat template does not compile: {error}") from None


def _templates(read: _Read, intact: Callable[[str], Json | None]) -> dict[str, str]:
    """By name. transformers takes the one called `tool_use` for a request with tools."""
    if data := read("chat_template.jinja"):
        files = {"default": data, "tool_use": read("additional_chat_templates/tool_use.jinja")}
        return {name: (each or b"").decode("utf-8-sig", "replace") for name, each in files.items()}
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = (intact(name) or {}).get("chat_template")
        named = {as_text(e.get("name")): as_text(e.get("template")) for e in as_objects(found)}
        if default := named.get("default") or as_text(found):
            return named | {"default": default}
    return {}


def _json(read: _Read, name: str) -> Json | None:
    if (data := read(name)) is None:
        return None
    try:
        value = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise SetupError(f"{name} must hold a JSON object")
    return value


def _from_folder(folder: Path, name: str) -> bytes | None:
    try:
        with (folder / name).open("rb") as file:
            return file.read(_MAX_BYTES)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"{folder / name}: {error.strerror}") from None
