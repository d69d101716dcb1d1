"""What users of the first release have on disk still works."""

import contextlib
import sqlite3

import pytest

from tests.support.callers import Answer
from tests.support.data import DATA, recordings

FOLDER = DATA / "format-1"


@pytest.mark.parametrize(
    "pinned", recordings("format-1/requests"), ids=lambda each: f"{each['kind']}: {each['about']}"
)
async def test_an_answer_that_the_first_release_pinned_is_replayed(pair, tmp_path, pinned):
    store, request = tmp_path / "answers.sqlite", pinned["request"]
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.executescript((FOLDER / "answers.sql").read_text())
    upstream, caller = await pair(
        pinned["kind"],
        request["json"]["model"],
        policies=FOLDER / "policies",
        store=str(store),
        store_max_days=1_000_000,  # The answers keep the date on which they were stored.
    )
    answer = await caller.post(request["path"], request["json"], headers=request["headers"])
    assert (answer.headers.get("X-Sampleguard-Replay"), upstream.bodies) == ("hit", [])
    before = Answer(200, {}, pinned["answer"].encode())
    assert (answer.events or answer.json) == (before.events or before.json)
