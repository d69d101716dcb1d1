"""A model's tokenizer.json. Reading one may take a second, so do it off the event loop."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import structlog

from sampleguard.models.model_files import ModelFiles

if TYPE_CHECKING:
    from tokenizers import CompiledTokenizer

log = structlog.get_logger()
_loading = threading.Lock()


def adds_bos(files: ModelFiles) -> bool | None:
    """None if there is no readable tokenizer, or it adds anything else to a text."""
    if not (loaded := files.tokenizer and load(files.tokenizer)):
        return None
    plain, ids = (loaded.encode("a", add_special_tokens=add).ids for add in (False, True))
    if ids == plain:
        return False
    return True if ids == [loaded.token_to_id(files.bos_token), *plain] else None


def load(path: Path) -> "CompiledTokenizer | None":
    try:
        status = path.stat()
        version = (status.st_mtime_ns, status.st_size)
    except OSError:
        version = None
    with _loading:
        return _load(path, version)


@lru_cache(8)
def _load(path: Path, version: tuple[int, int] | None) -> "CompiledTokenizer | None":
    """`version` is only part of the cache's key, so that a file that changes is read again."""
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(path)
        tokenizer.truncation = tokenizer.padding = None
        return tokenizer.compile()
    except (OSError, ValueError) as error:
        log.warning(
            "tokens are estimated; the tokenizer is unreadable", file=str(path), cause=str(error)
        )
        return None
