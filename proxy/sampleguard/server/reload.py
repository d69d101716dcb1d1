"""Policy files, read again when they change. A set with a fault changes nothing."""

import asyncio
from pathlib import Path

import structlog

from sampleguard.generation.pipeline import Pipeline
from sampleguard.policy import Library, PolicyError
from sampleguard.policy.library import files_in

log = structlog.get_logger()

_EVERY = 0.5


async def reload(pipeline: Pipeline) -> None:
    try:
        pipeline.library = await asyncio.to_thread(Library.load, pipeline.settings.policies)
    except PolicyError as error:
        pipeline.policy_error = str(error)
        log.error("policies not reloaded; the last good ones stay", faults=str(error).splitlines())
        return
    pipeline.policy_error = None
    log.info("policies reloaded", files=len(pipeline.library.user))
    for model in pipeline.monitor.labels:
        pipeline.warnings.model_found(model, pipeline.library.policy_for(model))


async def follow(pipeline: Pipeline, folder: Path, loaded: object) -> None:
    """Polls, as change events miss a swapped symlink's target and do not cross Docker's mounts."""
    seen = loaded
    while True:
        await asyncio.sleep(_EVERY)
        before, seen = seen, await asyncio.to_thread(stamp, folder)
        if seen != loaded and seen == before:  # Not while an editor is half-way through saving.
            loaded = seen
            await reload(pipeline)


def stamp(folder: Path) -> object:
    try:
        stats = {path: path.stat() for path in files_in(folder)}
    except (OSError, PolicyError) as error:
        return str(error)
    return {path: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()}
