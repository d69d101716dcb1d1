"""What is remembered of one model's loads, in a file of the state folder."""

import contextlib
from hashlib import sha256
from pathlib import Path
from typing import Self

import msgspec
import structlog

from sampleguard.codec import Json

log = structlog.get_logger()


class Record(msgspec.Struct):
    model: str
    sent: Json = {}
    """The last load request that was sent."""
    loading: bool = False
    """That request has not been seen to succeed."""
    loaded_at: str = ""
    """The time that the server gives to the last load that is known to be ours."""
    original: Json = {}
    """While a search is under way, the request that brings back the load from before it."""
    cure: Json = {}
    note: str = ""
    """What that load was cured of, and how to make the cure permanent."""
    hopeless: str = ""
    links_failed: str = ""
    """Each of these is a stamp of the entry and the files for which an attempt has failed."""

    @classmethod
    def read(cls, folder: Path, model: str) -> Self:
        try:
            return msgspec.json.decode(place_of(folder, model, ".json").read_bytes(), type=cls)
        except (OSError, ValueError):
            return cls(model)

    @classmethod
    def all_in(cls, folder: Path) -> list[Self]:
        records = []
        for file in folder.glob("*.json"):
            with contextlib.suppress(OSError, ValueError):
                records.append(msgspec.json.decode(file.read_bytes(), type=cls))
        return records

    def write(self, folder: Path) -> None:
        """A cure is worth having even where it cannot be remembered, so this does not raise."""
        unfinished = place_of(folder, self.model, ".part")
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            unfinished.write_bytes(msgspec.json.encode(self))
            unfinished.replace(unfinished.with_suffix(".json"))
        except OSError as error:
            log.warning("a load is not remembered", folder=str(folder), cause=error.strerror)


def place_of(folder: Path, model: str, suffix: str = "") -> Path:
    """A model's name may hold any character, so its files are named by a hash."""
    return folder / (sha256(model.encode()).hexdigest()[:16] + suffix)
