import asyncio
import os
import signal
import stat
import subprocess

import pytest

from tests.support.callers import Caller, until
from tests.support.programs import SAMPLEGUARD, serving
from tests.support.servers import gated, says


def forcing(top_k):
    return f'match: "*"\nforce: {{top_k: {top_k}}}'


async def comes_to_send(caller, top_k):
    async def sends():
        return f"top_k={top_k} " in (await caller.chat()).headers["X-Sampleguard-Changes"]

    await until(sends)


@pytest.mark.slow
async def test_a_faulty_set_changes_nothing_until_it_is_mended(pair, tmp_path, log):
    (tmp_path / "a.yaml").write_text(forcing(5))
    _, caller = await pair(policies=tmp_path)
    (tmp_path / "b.yaml").write_text("match: other\nforce: {top_kk: 1}")
    (tmp_path / "a.yaml").write_text(forcing(6))
    said = await until(lambda: next((line for line in log if "faults" in line), None))
    assert "b.yaml:2" in said["faults"][0]
    assert await caller.metric("policy_reload_success") == 0
    await comes_to_send(caller, 5)
    (tmp_path / "b.yaml").unlink()
    await comes_to_send(caller, 6)
    assert await caller.metric("policy_reload_success") == 1


async def test_a_configmaps_symlink_swap_is_seen(pair, tmp_path):
    for top_k in (5, 6):
        (tmp_path / f"..{top_k}").mkdir()
        (tmp_path / f"..{top_k}/a.yaml").write_text(forcing(top_k))
    (tmp_path / "..data").symlink_to("..5")
    (tmp_path / "a.yaml").symlink_to("..data/a.yaml")
    _, caller = await pair(policies=tmp_path)
    await comes_to_send(caller, 5)
    (tmp_path / "..data_tmp").symlink_to("..6")
    (tmp_path / "..data_tmp").replace(tmp_path / "..data")
    await comes_to_send(caller, 6)


async def test_a_request_keeps_the_policy_that_it_began_with(pair, tmp_path, log):
    gate = asyncio.Event()
    (tmp_path / "a.yaml").write_text(forcing(5))
    upstream, caller = await pair("openarc", script=gated(gate, says("A")), policies=tmp_path)
    begun = asyncio.create_task(caller.chat(n=2))
    await until(lambda: upstream.busy)
    (tmp_path / "a.yaml").write_text(forcing(6))
    await until(lambda: any(line["event"] == "policies reloaded" for line in log))
    gate.set()
    await begun
    await caller.chat()
    assert [body["top_k"] for body in upstream.bodies] == [5, 5, 6]


async def test_sighup_reloads_and_does_not_stop_it(server, session, tmp_path):
    with serving((await server()).url, "--policies", tmp_path) as proxy:
        proxy.process.send_signal(signal.SIGHUP)
        await until(lambda: any(line["event"] == "policies reloaded" for line in proxy.log))
        assert (await Caller(session, proxy.url).chat()).status == 200


@pytest.mark.parametrize(
    ("make", "kind"),
    [
        (os.mkfifo, "pipe"),
        (lambda path: os.mknod(path, stat.S_IFSOCK | 0o600), "socket"),
        (os.mkdir, "folder"),
    ],
)
async def test_what_is_not_a_file_is_named_and_reloads_go_on(server, session, tmp_path, make, kind):
    odd, url = tmp_path / "odd.yaml", (await server()).url
    fault = f"{odd}: this is a {kind}, not a file"
    with serving(url, "--policies", tmp_path, "--no-canary") as proxy:
        make(odd)
        await until(lambda: any(line.get("faults") == [fault] for line in proxy.log))
        for arguments in (["serve", "--upstream", url, "--policies"], ["policy", "check"]):
            line = [*SAMPLEGUARD, *arguments, tmp_path]
            done = await asyncio.to_thread(subprocess.run, line, capture_output=True, timeout=20)
            assert done.returncode != 0
            assert fault in done.stderr.decode()
        odd.rename(tmp_path / "odd")
        (tmp_path / "a.yaml").write_text(forcing(6))
        await until(lambda: any(line["event"] == "policies reloaded" for line in proxy.log))
        await comes_to_send(Caller(session, proxy.url), 6)
