"""The latest answers, by the random ids of their items.

Unless it is told `store: false`, the AI SDK sends back only the id of an earlier answer. An id goes
out before its text exists, so it cannot carry the text. Nothing here is written to disk, and no
prompt is kept.
"""

_MOST_CHARACTERS = 8 << 20
_COST_OF_AN_ENTRY = 200


class RecentAnswers:
    def __init__(self) -> None:
        self._answers: dict[str, str] = {}
        self._size = 0

    def get(self, item_id: str) -> str | None:
        return self._answers.get(item_id)

    def keep(self, item_id: str, text: str) -> None:
        self._answers[item_id] = text
        self._size += len(text) + _COST_OF_AN_ENTRY
        while self._size > _MOST_CHARACTERS:
            self._size -= len(self._answers.pop(next(iter(self._answers)))) + _COST_OF_AN_ENTRY
