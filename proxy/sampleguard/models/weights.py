"""What tells one set of weights from another. It does not depend on where the files are."""

import contextlib
import re
from pathlib import Path

from xxhash import xxh3_64

from sampleguard.policy.names import leaf

_SAMPLES, _SAMPLE = 64, 4096
_ENDINGS = (".bin", ".safetensors", ".gguf")


def named(source: str) -> dict[str, str]:
    """By the path or the hub id that a server gives. A name such as model.gguf needs its folder."""
    last = re.split(r"[/\\]", source.rstrip("/\\"))[-1]
    return {"name": f"{leaf(source)} {last}"} if source else {}


def sampled(folder: Path) -> dict[str, str]:
    """Hashes evenly spaced pieces of the files, which may have tens of gigabytes."""
    digest = xxh3_64()
    with contextlib.suppress(OSError):
        files = [f for f in folder.iterdir() if f.suffix in _ENDINGS and "tokenizer" not in f.name]
        for file in sorted(files):
            with file.open("rb") as data:
                size = file.stat().st_size
                digest.update(size.to_bytes(8))
                for at in range(_SAMPLES):
                    data.seek(size * at // _SAMPLES)
                    digest.update(data.read(_SAMPLE))
        return {"sample": digest.hexdigest()} if files else {}
    return {}
