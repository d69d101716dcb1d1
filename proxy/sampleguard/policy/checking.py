"""Policy files, checked as the proxy would load them."""

import contextlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from sampleguard.policy.library import Library, files_in
from sampleguard.policy.reading import Document, PolicyError, read


@dataclass
class Verdict:
    files: int = 0
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check(paths: Iterable[Path]) -> Verdict:
    """The files of one folder are checked together, since that is how they would be served."""
    verdict = Verdict()
    folders: dict[Path, list[Path]] = {}
    for path in paths:
        try:
            files = files_in(path) if path.is_dir() else [path]
        except PolicyError as error:
            verdict.faults.append(str(error))
            continue
        if not files:
            verdict.warnings.append(f"{path}: this folder has no .yaml or .yml file")
        for file in files:
            folders.setdefault(file.parent, []).append(file)
    for folder, files in folders.items():
        _check_together(list(dict.fromkeys(files)), folder, verdict)
    return verdict


def _check_together(files: list[Path], folder: Path, verdict: Verdict) -> None:
    verdict.files += len(files)
    siblings: dict[str, Path] = {}
    with contextlib.suppress(PolicyError):
        siblings = {path.stem.lower(): path for path in files_in(folder)}
    documents: dict[Path, Document] = {}
    for path in {*files, *siblings.values()}:
        with contextlib.suppress(PolicyError):
            documents[path] = read(path)

    needed = list(files)
    for path in needed:  # Parents are appended during the loop, so theirs are found too.
        parent = siblings.get(documents[path].parent) if path in documents else None
        if parent and parent not in needed:
            needed.append(parent)
    try:
        Library(needed)
    except PolicyError as error:
        verdict.faults += str(error).splitlines()
        return

    extended = {each.parent for each in documents.values() if each.parent != each.name.lower()}
    for path in files:
        file = documents[path].file
        if not file.match and not file.family and path.stem.lower() not in extended:
            verdict.warnings.append(
                f"{path}: no model gets this policy: it has no `match`, and no file extends it"
            )
