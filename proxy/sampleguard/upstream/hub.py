"""A model's files for `policy import`, which may come from the Hugging Face hub."""

import re
from functools import partial
from pathlib import Path

from huggingface_hub import constants, hf_hub_download
from huggingface_hub.utils.tqdm import disable_progress_bars

from sampleguard.errors import SetupError
from sampleguard.models.model_files import CONFIG, ModelFiles, expanded, in_folder, read_with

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
    disable_progress_bars()
    try:
        return Path(hf_hub_download(model, name)).read_bytes()
    except Exception as error:  # Several libraries raise these, and their text may quote HF_TOKEN.
        cause = error.__cause__ or error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    if status == 404:
        return None
    hint = "; check the id, and set HF_TOKEN if it is gated" if status in (401, 403) else ""
    why = f"it answered {status}{hint}" if status else type(cause).__name__
    raise SetupError(f"{model}: cannot get {name} from {constants.ENDPOINT}: {why}")
