"""The latest answers, by the credentials that asked and the random ids of their items.

Unless it is told `store: false`, the AI SDK sends back only the id of an earlier answer. An id goes
out before its text exists, so it cannot carry the text. Nothing here is written to disk, and no
prompt is kept.
"""

from cachetools import FIFOCache

_MOST_CHARACTERS = 8 << 20
_COST_OF_AN_ENTRY = 200


class RecentAnswers(FIFOCache[tuple[str, str], str]):
    def __init__(self) -> None:
        super().__init__(_MOST_CHARACTERS, lambda text: len(text) + _COST_OF_AN_ENTRY)

    def keep(self, credentials: str, item_id: str, text: str) -> None:
        if self.getsizeof(text) <= self.maxsize:
            self[credentials, item_id] = text
