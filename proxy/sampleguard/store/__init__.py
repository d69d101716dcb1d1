"""Where pinned answers are kept. A store holds bytes, and knows nothing of what they say."""

import os
import re
from pathlib import Path

from sampleguard.errors import SetupError
from sampleguard.store.base import Key, Store, StoreError
from sampleguard.store.sqlite import Sqlite

__all__ = ["Key", "Store", "StoreError", "store_at"]

_FOR_EVER = 36500


def store_at(place: str | None, *, days: float = _FOR_EVER, mib: int = 1024) -> Store:
    """Nothing is opened, or made, until the store is first used."""
    seconds = min(days, _FOR_EVER) * 86400
    if not place:
        state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
        place = str(state / "sampleguard" / "answers.sqlite")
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
        cure = "in the checkout, run: pip install '.[valkey]'"
        raise SetupError(f"a --store URL needs the valkey package; {cure}") from None
    return Valkey(place, seconds)
