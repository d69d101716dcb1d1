"""A model's small configuration files, from a folder or from the Hugging Face hub."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from sampleguard.codec import Json, as_objects, as_text
from sampleguard.errors import SetupError
from sampleguard.policy.names import leaf

CONFIG = "generation_config.json"

_MAX_BYTES = 32 << 20
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


@dataclass(frozen=True)
class ModelFiles:
    name: str
    config: Json | None
    template: str | None


def load(source: str) -> ModelFiles:
    """`source` is a model folder, a generation_config.json or a hub id."""
    path, config_name = Path(source).expanduser(), CONFIG
    read: Callable[[str], bytes | None]
    if path.is_file() and path.suffix.lower() != ".json":
        raise SetupError(f"{source}: give the model's folder, its {CONFIG} or its hub id")
    if path.is_file():
        path, config_name = path.parent, path.name
    if path.is_dir():
        # Links are not followed: the name that the operator gave is the one that is served.
        name, read = leaf(os.path.normpath(path.absolute())), partial(_from_folder, path)
    elif _HUB_ID.fullmatch(source) and not path.parent.is_dir():
        name, read = path.name, partial(_from_hub, source)
    else:
        raise SetupError(f"{source}: there is no such file or folder; a hub id is OWNER/NAME")

    files = ModelFiles(name, _json(read, config_name), _template(read))
    if files.config is None and files.template is None:
        raise SetupError(f"{source}: found neither a {CONFIG} nor a chat template")
    return files


def _template(read: Callable[[str], bytes | None]) -> str | None:
    if data := read("chat_template.jinja"):
        return data.decode(errors="replace")
    for name in ("tokenizer_config.json", "chat_template.json"):
        found = (_json(read, name) or {}).get("chat_template")
        named = (
            each.get("template") for each in as_objects(found) if each.get("name") == "default"
        )
        if template := as_text(next(named, found)):
            return template
    return None


def _json(read: Callable[[str], bytes | None], name: str) -> Json | None:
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


def _from_hub(model: str, name: str) -> bytes | None:
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    token = os.environ.get("HF_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SetupError("HF_TOKEN holds a line break or a character that no header can")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        request = Request(f"{hub}/{model}/resolve/main/{name}", headers=headers)
        with build_opener(_Redirects).open(request, timeout=30) as response:
            return bytes(response.read(_MAX_BYTES))
    except HTTPError as error:
        error.close()
        if error.code == 404:
            return None
        denied = error.code in (401, 403)
        hint = "; check the id, and set HF_TOKEN if it is gated" if denied else ""
        raise SetupError(f"{model}: {hub} answered {error.code} for {name}{hint}") from None
    except (OSError, ValueError, HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise SetupError(f"{model}: cannot reach {hub}: {cause}") from None


class _Redirects(HTTPRedirectHandler):
    """Drops the Authorization header on a redirect to another origin, such as the hub's CDN."""

    def redirect_request(self, request: Request, *arguments: Any) -> Request | None:
        onward = super().redirect_request(request, *arguments)
        if onward and urlsplit(onward.full_url)[:2] != urlsplit(request.full_url)[:2]:
            onward.remove_header("Authorization")
        return onward
