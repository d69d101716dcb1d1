"""Where pinned answers are kept. A store holds them as opaque bytes."""

import os
import re
from pathlib import Path

from sampleguard.errors import SetupError
from sampleguard.settings import state_folder
from sampleguard.store.base import Key, Store, StoreError
from sampleguard.store.sqlite import Sqlite

__all__ = ["Key", "Store", "StoreError", "store_at"]

_MAX_DAYS = 36500


def store_at(place: str | None, *, days: float = _MAX_DAYS, mib: int = 1024) -> Store:
    """Nothing is opened, or made, until the store is first used."""
    seconds = min(days, _MAX_DAYS) * 86400
    place = place or str(state_folder() / "answers.sqlite")
    if re.fullmatch(r"[\w.-]+:\d+(/\d*)?", place):
        raise SetupError(
            f"--store {place} would be a file's name; for Valkey, start with valkey://"
        )
    if "://" not in place:
        # Unlike Path's, this expanduser does not raise for a user who has no home.
        return Sqlite(Path(os.path.expanduser(place)), seconds, mib << 20)  # noqa: PTH111
    try:
        from sampleguard.store.valkey import Valkey
    except ImportError:
        hint = "in the checkout, run: pip install '.[valkey]'"
        raise SetupError(f"a --store URL needs the valkey package; {hint}") from None
    return Valkey(place, seconds)
