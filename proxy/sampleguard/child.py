"""Work in a child process, whose memory or crash cannot harm this one: JSON in, and JSON out."""

import asyncio
import sys
from collections.abc import Callable

from sampleguard.codec import Json, decode, decode_object, encode


class ChildFailed(Exception):
    pass


async def ask_child(module: str, request: Json) -> Json:
    """The module must call `answer`. Raises ChildFailed, with the cause."""
    pipe, line = asyncio.subprocess.PIPE, [sys.executable, "-P", "-m", module]
    process = await asyncio.create_subprocess_exec(*line, stdin=pipe, stdout=pipe, stderr=pipe)
    try:
        output, errors = await process.communicate(encode(request))
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    # A library may have printed something before the answer.
    if (reply := decode_object(output.rpartition(b"\n")[2])) is not None:
        return reply
    said = errors.decode(errors="replace").strip().rpartition("\n")[2][:300]
    killed = (process.returncode or 0) < 0
    raise ChildFailed("it crashed, or ran out of memory" if killed else said)


def answer(work: Callable[[Json], Json]) -> None:
    sys.stdout.buffer.write(b"\n" + encode(work(decode(sys.stdin.buffer.read()))))
