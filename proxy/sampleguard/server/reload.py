"""Policy files, read again when they change. A set with a fault changes nothing."""

import asyncio
from pathlib import Path

import structlog

from sampleguard.policy import Library, PolicyError
from sampleguard.policy.library import Policies, files_in
from sampleguard.upstream.profiles import Profiles

log = structlog.get_logger()

_EVERY = 0.5


class Reloader:
    def __init__(self, folder: Path | None) -> None:
        """Make this before the files are first read, so that no later change is missed."""
        self._folder = folder
        self._loaded = folder and _stamp(folder)

    async def reload(self, policies: Policies, profiles: Profiles) -> None:
        try:
            policies.library = await asyncio.to_thread(Library.load, self._folder)
        except PolicyError as error:
            policies.error = str(error)
            faults = policies.error.splitlines()
            log.error("policies not reloaded; the last good ones stay", faults=faults)
            return
        policies.error = None
        log.info("policies reloaded", files=len(policies.library.user))
        profiles.make_early()

    async def follow(self, policies: Policies, profiles: Profiles) -> None:
        """Polls, as change events miss a swapped symlink and do not cross Docker's mounts."""
        seen = self._loaded
        while self._folder:
            await asyncio.sleep(_EVERY)
            before, seen = seen, await asyncio.to_thread(_stamp, self._folder)
            if seen != self._loaded and seen == before:  # Not while an editor is still saving.
                self._loaded = seen
                await self.reload(policies, profiles)


def _stamp(folder: Path) -> object:
    try:
        stats = {path: path.stat() for path in files_in(folder)}
    except (OSError, PolicyError) as error:
        return str(error)
    return {path: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in stats.items()}
