import asyncio
import subprocess
import sys

import pytest

from tests.support.callers import Caller
from tests.support.data import ROOT
from tests.support.models import healthy
from tests.support.programs import serving

pytestmark = pytest.mark.real


def install(folder):
    def run(*command):
        return subprocess.run(
            command, check=True, capture_output=True, text=True, cwd=folder
        ).stdout

    # `build` makes the wheel from the source distribution, so both are tested.
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    run(sys.executable, "-m", "venv", "env")
    run(
        "env/bin/pip",
        "install",
        "--no-compile",
        "-c",
        ROOT / "constraints.txt",
        *folder.glob("*.whl"),
    )
    return run("env/bin/pip", "freeze")


async def test_the_wheel_serves_with_its_policies_and_without_openvino(tmp_path, server, session):
    installed = await asyncio.to_thread(install, tmp_path)
    assert "openvino" not in installed
    assert "tokenizers==" in installed  # An estimate lets far too long a prompt pass.
    upstream = await server("openarc", ["gemma4-31b"], healthy)
    command = tmp_path / "env/bin/sampleguard"
    with serving(upstream.url, command=[command], cwd=tmp_path) as proxy:
        await Caller(session, proxy.url, "gemma4-31b").chat()
    assert upstream.bodies[0]["top_k"] == 64

    demo = subprocess.run([command, "demo"], capture_output=True, text=True)
    assert (demo.returncode, demo.stderr.count("\n")) == (2, 1)
    assert "[demo]" in demo.stderr
