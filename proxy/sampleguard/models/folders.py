"""--models: where each served model's folder is, and how its server loads it."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import yaml

from sampleguard.codec import Json, as_object, as_objects, as_text
from sampleguard.errors import SetupError
from sampleguard.models.model_files import CONFIG, expanded

_CONFIG_FILES = ("config.yaml", "openarc_config.json", "config.json")
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}", re.ASCII)
_OF_THE_LOAD = ("load_config", "runtime_config", "scheduler_config")
_OVMS_LISTS = ("model_config_list", "mediapipe_config_list")


class Folders:
    """A server's config file, the folder that holds that, or a folder of model folders.

    It is read afresh at each use.
    """

    def __init__(self, path: Path) -> None:
        """Raises SetupError if it is none of those."""
        self._path = expanded(path)
        if not os.access(self._path, os.R_OK):
            raise SetupError(
                f"--models {path}: there is no such folder or file, or it is unreadable"
            )
        if not self._path.is_dir():
            _entry_in(self._path, "")

    def of(self, model: str) -> Path:
        """Raises SetupError if this model has no place here. The folder itself may not exist."""
        has_own = os.path.isfile(self._path / model / CONFIG)  # noqa: PTH113
        if not has_own and (entry := self.load_request(model)):
            return Path(entry["model_path"])
        if not self._path.is_dir():
            raise SetupError(f"{self._path} gives no model_path for it")
        if Path(model).is_absolute() or ".." in Path(model).parts or not model.isprintable():
            raise SetupError(f"its name cannot be a folder in {self._path}")
        if os.path.isfile(self._path / CONFIG) and not os.path.isdir(self._path / model):  # noqa: PTH112, PTH113
            raise SetupError(
                f"--models {self._path} is one model's folder; give the folder that holds it"
            )
        return self._path / model

    def load_request(self, model: str) -> Json:
        """The model's entry in the config file, with absolute paths. Empty if there is none."""
        return self._find(model)[1]

    def as_written(self, model: str) -> Json:
        """The same, with its paths and variables as they stand in the file."""
        with contextlib.suppress(SetupError):
            return self._find(model, resolve=False)[1]
        return {}

    def file_of(self, model: str) -> Path:
        return self._find(model)[0]

    def defaults(self, model: str) -> Json:
        """The request values that the operator set for it."""
        blocks = as_object(self.load_request(model).get("model_config_blocks"))
        return as_object(blocks.get("sampler_config"))

    def _find(self, model: str, *, resolve: bool = True) -> tuple[Path, Json]:
        if not self._path.is_dir():
            return self._path, _entry_in(self._path, model, resolve)
        failure = None
        for file in filter(os.path.isfile, (self._path / name for name in _CONFIG_FILES)):
            try:
                if entry := _entry_in(file, model, resolve):
                    return file, entry
            except SetupError as error:
                failure = failure or error
        # Beside model folders, a file of that name may be some other program's.
        if failure and not any(map(os.path.exists, (self._path / model, self._path / CONFIG))):
            raise failure
        return self._path, {}


def _entry_in(file: Path, model: str, resolve: bool = True) -> Json:
    read = json.loads if file.suffix.lower() == ".json" else yaml.safe_load
    try:
        config = as_object(read(file.read_bytes()))
        if any(name in config for name in _OVMS_LISTS):
            return _of_ovms(config, model, file.absolute().parent)
        if isinstance(models := config.get("models"), dict):
            entry = _of_openarc(models.get(model), model)
            return _resolved(entry, file.absolute().parent) if resolve else entry
    except OSError as error:
        raise SetupError(f"--models {file}: {error.strerror}") from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())
        raise SetupError(f"--models {file} is not valid JSON or YAML: {cause}") from None
    raise SetupError(
        f"--models {file} has no `models`; give OpenArc's or OVMS's config file, or a folder "
        "of model folders"
    )


def _of_openarc(written: Any, model: str) -> Json:
    """A key beside `load_config` overrides the one in it, or is a block of request defaults."""
    beside = {key: value for key, value in as_object(written).items() if value is not None}
    blocks = {
        key: beside.pop(key)
        for key in list(beside)
        if str(key).endswith("_config") and key not in _OF_THE_LOAD
    }
    entry = as_object(beside.pop("load_config", None)) | beside
    entry = {key: value for key, value in entry.items() if value is not None}
    entry |= {"model_name": model} | ({"model_config_blocks": blocks} if blocks else {})
    return entry if as_text(entry.get("model_path")) else {}


def _resolved(written: Json, base: Path) -> Json:
    entry: Json = _with_variables(written)
    return entry | {
        key: str(base / expanded(os.path.expandvars(path)))
        for key in ("model_path", "draft_model_path", "cache_dir")
        if (path := as_text(entry.get(key)))
    }


def _with_variables(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_variables(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_with_variables, value))
    if isinstance(value, str):  # One that is not set stays as it is, so that messages can name it.
        return _VARIABLE.sub(
            lambda it: os.environ.get(it[1], it[0] if it[2] is None else it[2]), value
        )
    return value


def _of_ovms(config: Json, model: str, base: Path) -> Json:
    """An entry names the folder of a graph, which names the model's."""
    listed = (each for name in _OVMS_LISTS for each in as_objects(config.get(name)))
    for entry in (as_object(each.get("config", each)) for each in listed):
        if entry.get("name") == model:
            folder = base / (as_text(entry.get("base_path")) or model)
            graph = folder / (as_text(entry.get("graph_path")) or "graph.pbtxt")
            with contextlib.suppress(FileNotFoundError):
                if named := re.search(r'\bmodels_path:\s*"([^"]*)"', graph.read_text("utf-8-sig")):
                    folder = graph.parent / named[1]
            return {"model_path": str(folder)}
    return {}
