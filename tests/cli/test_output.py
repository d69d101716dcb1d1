"""Commands whose output has nowhere to go."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.programs import SAMPLEGUARD


def run(arguments, stdout, unbuffered=""):
    environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    line = [*SAMPLEGUARD, *arguments.split()]
    return subprocess.run(line, stdout=stdout, stderr=subprocess.PIPE, text=True, env=environment)


@pytest.mark.parametrize(
    ("arguments", "unbuffered"),
    [("explain qwen3", ""), ("explain qwen3", "1"), ("policy schema", ""), ("--help", "")],
)
def test_a_reader_who_has_left_ends_a_command_quietly(arguments, unbuffered):
    reading, writing = os.pipe()
    os.close(reading)
    result = run(arguments, writing, unbuffered)
    os.close(writing)
    assert result.stderr == ""
    assert result.returncode != 0


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_one_line():
    with Path("/dev/full").open("wb") as full:
        result = run("explain qwen3", full)
    assert (result.returncode, result.stderr) == (2, "sampleguard: No space left on device\n")
