"""--models: where each served model's folder is."""

import json
import os
from pathlib import Path

import yaml

from sampleguard.codec import Json, as_object, as_text
from sampleguard.errors import SetupError
from sampleguard.models.model_files import CONFIG, expanded


class Folders:
    """A folder of model folders, or OpenArc's config file. Either is read afresh at each use."""

    def __init__(self, path: Path) -> None:
        """Raises SetupError if it is neither."""
        self._path = expanded(path)
        if not os.access(self._path, os.R_OK):
            raise SetupError(
                f"--models {path}: there is no such folder or file, or it is unreadable"
            )
        if not self._path.is_dir():
            self._entries()

    def of(self, model: str) -> Path:
        """Raises SetupError if this model has no place here. The folder itself may not exist."""
        if self._path.is_dir():
            if Path(model).is_absolute() or ".." in Path(model).parts or not model.isprintable():
                raise SetupError(f"its name cannot be a folder in {self._path}")
            if os.path.isfile(self._path / CONFIG) and not os.path.isdir(self._path / model):  # noqa: PTH112, PTH113
                raise SetupError(
                    f"--models {self._path} is one model's folder; give the folder that holds it"
                )
            return self._path / model
        if not (folder := as_text(self.load_request(model).get("model_path"))):
            raise SetupError(f"{self._path} gives no model_path for it")
        return Path(folder)

    def load_request(self, model: str) -> Json:
        """The model's entry in the config file, with absolute paths. Empty if there is none."""
        entry = {} if self._path.is_dir() else as_object(self._entries().get(model))
        entry = entry | as_object(entry.get("load_config"))  # config.yaml has this extra level.
        base = self._path.absolute().parent
        paths = {
            key: str(base / expanded(os.path.expandvars(path)))
            for key in ("model_path", "draft_model_path", "cache_dir")
            if (path := as_text(entry.get(key)))
        }
        return entry | paths | {"model_name": model} if "model_path" in paths else {}

    def _entries(self) -> Json:
        read = json.loads if self._path.suffix.lower() == ".json" else yaml.safe_load
        try:
            models = as_object(read(self._path.read_bytes())).get("models")
        except OSError as error:
            raise SetupError(f"--models {self._path}: {error.strerror}") from None
        except (ValueError, yaml.YAMLError, RecursionError) as error:
            cause = " ".join(str(error).split())
            raise SetupError(f"--models {self._path} is not valid JSON or YAML: {cause}") from None
        if not isinstance(models, dict):
            raise SetupError(
                f"--models {self._path} has no `models`; give OpenArc's config file, or a folder "
                "of model folders"
            )
        return models
