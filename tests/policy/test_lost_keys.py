"""A file for one model takes the place of the user's wider one, and that is said."""

import pytest

from tests.support.programs import sampleguard

WIDE = 'match: "*"\nclamp: {max_tokens: [1, 4096]}\ndefaults: {top_p: 0.5}\nretries: 1'
LOST = "these keys are lost: clamp.max_tokens, retries. To keep them, add `extends: limits`"


@pytest.fixture(params=["", "extends: limits"])
def folder(tmp_path, request):
    (tmp_path / "limits.yaml").write_text(WIDE)
    (tmp_path / "one.yaml").write_text(f"match: smol\ndefaults: {{top_p: 0.9}}\n{request.param}")
    return tmp_path, bool(request.param)


async def test_the_log_says_which_keys_are_lost(pair, folder, log):
    path, extends = folder
    upstream, caller = await pair(policies=path)
    await caller.chat()
    assert upstream.bodies[0].get("max_tokens") == (4096 if extends else None)
    assert sum(LOST in line["event"] for line in log) == (not extends)


def test_so_do_check_and_explain(folder):
    path, extends = folder
    checked = sampleguard("policy", "check", path)
    assert (checked.returncode, LOST in checked.stderr) == (0, not extends)
    explained = sampleguard("explain", "smol", "--policies", path).stdout
    assert (LOST in " ".join(explained.split())) != extends
