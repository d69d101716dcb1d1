"""How many real texts are cut as loops: python -m tests.bench.false_cuts [tuning|held-out]

The texts are this repository's files and the installed packages' docs and sources. A hash of each
text puts it in one of two sets. Look only at the tuning set when changing the detector.
Each is tried by default, with nothing spared as asked for, and under `stop_loops: true`.
"""

import itertools
import subprocess
import sys
import sysconfig
import time
import zlib
from collections import Counter
from pathlib import Path

from sampleguard.watch.loops import LoopDetector
from tests.bench.tables import row, table
from tests.support.data import ROOT

SETS = ("tuning", "held-out")
DOCS = {".md", ".rst", ".txt", "METADATA", "LICENSE"}
SOURCES = {".py", ".pyi", ".h", ".hpp", ".c", ".js", ".json", ".yaml", ".yml", ".csv", ".html"}
LONGEST = 64_000
"""About 16,000 tokens, which is OpenArc's default limit."""


def texts():
    listed = subprocess.check_output(["git", "ls-files"], cwd=ROOT, text=True).splitlines()
    installed = sorted(Path(sysconfig.get_path("purelib")).rglob("*"))
    wanted = [path for path in installed if (path.suffix or path.name) in DOCS | SOURCES]
    seen = set()
    for path in [*(ROOT / name for name in listed), *wanted]:
        try:
            text = path.read_text()[:LONGEST]
        except (OSError, UnicodeDecodeError):
            continue
        if len(text) >= 1000 and (key := zlib.crc32(text.encode())) not in seen:
            seen.add(key)
            yield SETS[key % 2], path, text


def cut_at(text, asked):
    """Feeds the text in pieces as long as tokens, with no code fence around it."""
    detector, at, sizes = LoopDetector(asked), 0, itertools.cycle((4, 1, 7, 3, 5, 2, 6))
    while at < len(text):
        if detector.feed(text[at : (at := at + next(sizes))]):
            return at
    return None


def main(sets=SETS):
    counts, cuts = {name: Counter() for name in sets}, []
    for name, path, text in texts():
        if name in sets:
            began = time.process_time()
            at = cut_at(text, "")
            counts[name].update(
                texts=1,
                docs=(path.suffix or path.name) in DOCS,
                characters=at or len(text),
                cut=at is not None,
                seconds=time.process_time() - began,
                eager=cut_at(text, None) is not None,
            )
            if at:
                cuts.append(f"{name}: {path}, at {at}: {text[at - 100 : at]!r}")
    table(
        "Set",
        "Texts",
        "Of them docs",
        "Million characters",
        "Cut",
        "Cut if true",
        "µs for 4 characters",
    )
    for name, count in counts.items():
        size = count["characters"]
        cost = f"{count['seconds'] / size * 4e6:.2f}"
        row(
            name,
            count["texts"],
            count["docs"],
            f"{size / 1e6:.0f}",
            count["cut"],
            count["eager"],
            cost,
        )
    print(*cuts, sep="\n")


if __name__ == "__main__":
    main(sys.argv[1:] or SETS)
