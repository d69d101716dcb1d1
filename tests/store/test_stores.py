import asyncio
import contextlib
import os
import sqlite3
import stat
from pathlib import Path

import pytest

from sampleguard.store import Key, StoreError, store_at
from tests.support.callers import Caller, until
from tests.support.programs import command, free_port, sampleguard, serving, valkey_server
from tests.support.servers import counting, says

PINNED = 'match: "*"\nreproducible: pinned'
KEY = Key("smol", "00")


@pytest.fixture
def opened(stack):
    def open_store(place, **limits):
        store = store_at(str(place), **limits)
        stack.push_async_callback(store.close)
        return store

    return open_store


async def fails_only_when_pinned(caller, cause):
    refused = await caller.chat(temperature=0)
    assert (refused.status, refused.error["code"]) == (503, "store_failed")
    assert cause in refused.error["message"]
    assert (await caller.chat(temperature=0.7)).status == 200
    return refused


async def test_the_first_of_many_writers_wins(store, opened):
    stores = [opened(store) for _ in range(4)]
    earlier = await asyncio.gather(*(s.put(KEY, b"%d" % at) for at, s in enumerate(stores)))
    assert earlier.count(None) == 1
    assert set(earlier) == {None, b"%d" % earlier.index(None)}


async def test_an_answer_expires_and_can_then_be_stored_anew(store, opened):
    answers = opened(store, days=1e-9)
    await answers.put(KEY, b"old")

    async def gone():
        return await answers.get(KEY) is None

    await until(gone)
    assert not await answers.count()
    assert await answers.put(KEY, b"new") is None


async def test_answers_are_counted_and_cleared_by_model(store, opened):
    answers = opened(store)
    for at, model in enumerate(["qwen3:8b", "qwen3:8b", "qwen3*", "\x1b[2J"]):
        await answers.put(Key(model, str(at)), b"A")
    counted = (await command("pins", "count", "--store", store)).stdout
    assert counted.split() == ["1", r"'\x1b[2J'", "1", "qwen3*", "2", "qwen3:8b", "4", "in", "all"]
    cleared = await command("pins", "clear", "--model", "qwen3*", "--store", store)
    assert cleared.stdout == "Removed 1.\n"
    assert (await command("pins", "clear", "--store", store)).stdout == "Removed 3.\n"
    assert await answers.get(Key("qwen3:8b", "0")) is None


async def test_a_delivered_answer_survives_kill_9(store, server, session, tmp_path):
    upstream = await server("llama.cpp", script=counting())
    (tmp_path / "pin.yaml").write_text(PINNED)
    answers = []
    for _ in range(2):
        with serving(upstream.url, "--policies", tmp_path, "--store", store, "--no-canary") as run:
            answers.append(await Caller(session, run.url).chat(temperature=0))
            run.process.kill()
    assert answers[0].body == answers[1].body
    assert len(upstream.bodies) == 1


async def test_a_damaged_answer_is_an_error_until_it_is_refreshed(store, pair, opened, monkeypatch):
    _, caller = await pair("llama.cpp", policy=PINNED, store=store)
    kind, keys = type(opened(store)), []
    put = kind.put

    async def damaging(self, key, answer, **options):
        keys.append(key)
        return await put(self, key, answer[:-1] + b"?" if len(keys) == 1 else answer, **options)

    monkeypatch.setattr(kind, "put", damaging)
    await caller.chat(temperature=0)
    await fails_only_when_pinned(caller, "corrupt")
    await caller.chat({"X-Sampleguard-Replay": "refresh"}, temperature=0)
    assert (await caller.chat(temperature=0)).headers["X-Sampleguard-Replay"] == "hit"


async def test_the_file_is_made_only_by_a_pin_and_for_its_owner_alone(pair, state_home):
    _, caller = await pair(policy=PINNED)
    await caller.chat(temperature=0.7)
    assert f"no answer store at {state_home}" in (await command("pins", "clear")).stderr
    assert not state_home.exists()
    await caller.chat(temperature=0)
    files = list((state_home / "sampleguard").iterdir())
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    assert not any(b"socks" in file.read_bytes() for file in files)


async def test_a_store_of_format_1_still_answers(pair, opened, tmp_path):
    """The key and the bytes here are those that users have on disk."""
    digest = "919d8f65da9da9b4cbaa64d9f2cc407759215d95e4cfa089ede0440222c25516"
    packed = (
        "789c4d4e4b0ac23010bd8acc5aa45dea253c80484993d146d34ce98ca094aebc808710f41ce2a15c3a09f8d9"
        "cdfbcc7bef7cadc99d9eaf01bc83c5046c09d30950bd432b1937466696da2ea0788a49b43d1ac1e42e15b5e4"
        "3024679bb586bc4556bcd2c4e8f0a867916cc86cb6a868809e423ac0307b1613257f52148cb973191c8c4a6d"
        "7cf4dc545ac7daac020b7530ae553a7cc3ba5ec74925b4c7987ae739ebb3f7c7a7ad4262c21f558ce39d45f3"
        "5b748f5b83c661cf9737254e5c2f"
    )
    await opened(tmp_path / "s").put(Key("smol", digest), bytes.fromhex(packed))
    _, caller = await pair("llama.cpp", script=says("New"), policy=PINNED, store=f"{tmp_path}/s")
    assert (await caller.chat(temperature=0)).content == "Old"


async def test_at_its_size_limit_a_file_loses_its_oldest(opened, tmp_path):
    answers = opened(tmp_path / "s", mib=1)
    for at in range(30):
        await answers.put(Key("smol", str(at)), os.urandom(100_000))
    kept = [at for at in range(30) if await answers.get(Key("smol", str(at)))]
    assert kept == list(range(20, 30))
    with pytest.raises(StoreError, match="--store-max-mib"):
        await answers.put(KEY, os.urandom(2 << 20))
    assert (await answers.count()).total() == 10


def run_sql(path, script):
    with contextlib.closing(sqlite3.connect(path)) as db:
        db.executescript(script)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(b"not SQLite" * 99), "not a database"),
        (lambda path: run_sql(path, "CREATE TABLE theirs (a)"), "another program's"),
        (
            lambda path: run_sql(
                path, "CREATE TABLE t (a); PRAGMA application_id=1936549732; PRAGMA user_version=2"
            ),
            "it has format 2",
        ),
    ],
)
async def test_a_file_that_is_not_a_store_is_left_alone(pair, tmp_path, log, spoil, cause):
    spoil(path := tmp_path / "s")
    before = path.read_bytes()
    _, caller = await pair(policy=PINNED, store=str(path))
    for _ in range(2):
        await fails_only_when_pinned(caller, cause)
    assert [line["event"] for line in log].count("pinned requests fail") == 1
    assert path.read_bytes() == before
    path.unlink()
    assert (await caller.chat(temperature=0)).status == 200


def asks(caller, number):
    return caller.chat(temperature=0, max_tokens=100 + number)


@pytest.fixture
async def locked(pair, stack, tmp_path):
    """A proxy with answer 0 pinned, and another program's connection to its store."""
    path = tmp_path / "s"
    upstream, caller = await pair("llama.cpp", script=counting(), policy=PINNED, store=str(path))
    await asks(caller, 0)
    other = stack.enter_context(contextlib.closing(sqlite3.connect(path, isolation_level=None)))
    return upstream, caller, other


@pytest.mark.parametrize("lock", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM answers"])
async def test_hits_are_served_while_a_write_waits_for_a_lock(locked, lock):
    upstream, caller, other = locked
    other.executescript(lock)
    miss = asyncio.create_task(asks(caller, 1))
    await until(lambda: len(upstream.bodies) == 2)
    for _ in range(20):
        assert (await asks(caller, 0)).headers["X-Sampleguard-Replay"] == "hit"
    assert not miss.done()
    other.rollback()
    assert (await miss).status == 200


async def test_requests_do_not_wait_for_a_lock_in_turn(locked, monkeypatch):
    _, caller, other = locked
    monkeypatch.setattr("sampleguard.store.sqlite._LOCK_WAIT", 1, raising=False)
    other.execute("BEGIN EXCLUSIVE")
    async with asyncio.timeout(15):  # In turn, they would take 30 s.
        refused = await asyncio.gather(*(asks(caller, number) for number in range(30)))
        assert {answer.error["code"] for answer in refused} == {"store_failed"}
        monkeypatch.setattr("sampleguard.store.sqlite._LOCK_WAIT", 60)
        await fails_only_when_pinned(caller, "locked")  # The lock is known, so this does not wait.
    other.rollback()
    assert (await asks(caller, 0)).headers["X-Sampleguard-Replay"] == "hit"


async def test_a_deleted_store_starts_afresh_and_a_restored_one_is_used(pair, tmp_path):
    path = tmp_path / "state" / "s"
    _, caller = await pair("llama.cpp", script=counting(), policy=PINNED, store=str(path))
    first = await asks(caller, 0)
    (tmp_path / "backup").write_bytes(path.read_bytes())
    path.unlink()
    path.parent.rmdir()
    second = await asks(caller, 0)
    assert first.content != second.content == (await asks(caller, 0)).content
    (tmp_path / "backup").replace(path)
    assert (await asks(caller, 0)).content == first.content


async def test_a_place_that_cannot_be_written_is_named(pair, tmp_path):
    Path(tmp_path / "file").touch()
    _, caller = await pair(policy=PINNED, store=f"{tmp_path}/file/s")
    await fails_only_when_pinned(caller, f"{tmp_path}/file/s")


@pytest.mark.real
async def test_a_valkey_that_is_down_or_full_is_named_and_may_come_back(pair, tmp_path, log):
    port = free_port()
    _, caller = await pair(policy=PINNED, store=f"valkey://:hunter2@127.0.0.1:{port}")
    refused = await fails_only_when_pinned(caller, f"valkey://127.0.0.1:{port}")
    assert "hunter2" not in f"{refused.body}{log}"
    with valkey_server(tmp_path, "--requirepass", "hunter2", "--maxmemory", "1", port=port):
        await fails_only_when_pinned(caller, "maxmemory")
    with valkey_server(tmp_path, "--requirepass", "hunter2", port=port):
        assert (await caller.chat(temperature=0)).status == 200


@pytest.mark.parametrize("url", ["postgres://u:hunter2@db", "valkey://:hunter2@db:port", "db:6379"])
def test_a_wrong_url_is_one_line_at_the_start(url):
    result = sampleguard("serve", "--upstream", "127.0.0.1:1", "--store", url)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "--store" in result.stderr
    assert "hunter2" not in result.stderr
