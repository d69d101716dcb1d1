"""What users of earlier releases have on disk still works."""

import contextlib
import sqlite3

import pytest

from tests.support.callers import Answer
from tests.support.data import DATA, recordings

FOLDER = DATA / "format-1"


@pytest.mark.parametrize(
    ("commit", "pinned"),
    [
        pytest.param(commit, each, id=f"{commit} {each['kind']}: {each['about']}")
        for commit in ("db2fa9c", "2a29f08", "813d6ad")
        for each in recordings(f"format-1/{commit}")
    ],
)
async def test_an_answer_that_a_release_pinned_is_replayed(pair, tmp_path, commit, pinned):
    store, request = tmp_path / "answers.sqlite", pinned["request"]
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.executescript((FOLDER / f"{commit}.sql").read_text())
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
