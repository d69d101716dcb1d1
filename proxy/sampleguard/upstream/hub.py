"""A model's files for `policy import`, which may come from the Hugging Face hub."""

import os
import re
from functools import partial
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from sampleguard.errors import SetupError
from sampleguard.models.model_files import (
    CONFIG,
    MAX_BYTES,
    ModelFiles,
    expanded,
    in_folder,
    read_with,
)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)


def load(source: str) -> ModelFiles:
    """`source` is a model folder, a generation_config.json or a hub id."""
    path, config_name = expanded(source), CONFIG
    if path.is_file() and path.suffix.lower() != ".json":
        raise SetupError(f"{source}: give the model's folder, its {CONFIG} or its hub id")
    if path.is_file():
        path, config_name = path.parent, path.name
    if path.is_dir():
        return in_folder(path, config_name)
    if _HUB_ID.fullmatch(source) and not path.parent.is_dir():
        return read_with(path.name, source, partial(_from_hub, source), config_name)
    raise SetupError(f"{source}: there is no such file or folder; a hub id is OWNER/NAME")


def _from_hub(model: str, name: str) -> bytes | None:
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    token = os.environ.get("HF_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable()):
        raise SetupError("HF_TOKEN holds a line break or a character that no header can")
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        request = Request(f"{hub}/{model}/resolve/main/{name}", headers=headers)
        with build_opener(_Redirects).open(request, timeout=30) as response:
            return bytes(response.read(MAX_BYTES))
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
