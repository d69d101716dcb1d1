"""The changes to a user's files that make a cure permanent."""

import asyncio
import difflib
import io
import json
import os
import shutil
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sampleguard.backends import cures
from sampleguard.codec import Json
from sampleguard.errors import SetupError
from sampleguard.models.folders import Folders
from sampleguard.models.model_files import CONFIG
from sampleguard.recovery.links import with_sampling
from sampleguard.sampling import Request


@dataclass
class Edit:
    file: Path
    before: str
    after: str
    written: bool = False

    @property
    def diff(self) -> str:
        old, new, name = self.before.splitlines(), self.after.splitlines(), str(self.file)
        return "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))

    def write(self) -> str:
        """Returns what was done, in words."""
        file, stamp = self.file, time.strftime("%Y%m%d-%H%M%S")
        backup, new = (file.with_name(f"{file.name}.{stamp}.{end}") for end in ("bak", "new"))
        try:
            ending = "\r\n" if "\r\n" in self.before else "\n"
            new.write_text(self.after, encoding="utf-8", newline=ending)
            if file.exists():
                shutil.copy2(file, backup)
                shutil.copymode(file, new)
                if sys.platform != "win32" and os.geteuid() == 0:
                    os.chown(new, file.stat().st_uid, file.stat().st_gid)
            new.replace(file)
        except OSError as error:
            if os.path.lexists(new):
                new.unlink()
            raise SetupError(
                f"cannot write {file}: {error.strerror}. Its change:\n{self.diff}"
            ) from None
        self.written = True
        return f"Wrote {file}." + f" The old file is {backup.name}." * backup.exists()


def needed(folders: Folders, known: Json, loaded: Json, request: Request) -> list[Edit]:
    """What the files lack, so that the `known` request gives the cure that is `loaded`."""
    edits, config = [], loaded.get("runtime_config") or {}
    written = known.get("runtime_config") or {}
    drops_draft = "draft_model_path" in known.keys() - loaded.keys()
    file = Path(known["model_path"]) / CONFIG
    try:
        if drops_draft or not cures.cure_in(config).items() <= cures.cure_in(written).items():
            lacking = {name: value for name, value in config.items() if written.get(name) != value}
            entries = folders.file_of(request.model).resolve()
            edits.append(_of_entry(entries, request.model, lacking, drops_draft=drops_draft))
        # This file may be a link into a hub's cache, so the link is replaced, and not its target.
        if file.parent.is_dir() and json.loads(after := with_sampling(file)) != json.loads(
            _text(file) or "{}"
        ):
            edits.append(Edit(file, _text(file), after))
    except (OSError, ValueError, TypeError) as error:
        raise SetupError(
            f"cannot work out the change to {request.model}'s files: {error}"
        ) from None
    return edits


async def agreed(edits: list[Edit]) -> bool:
    """Asks, if there is a terminal."""
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        return False
    print(
        *(each.diff for each in edits),
        "Write these changes? [y/N] ",
        sep="\n\n",
        end="",
        flush=True,
    )
    if sys.platform != "win32":  # A blocking read would keep Ctrl-C from being handled.
        loop, typed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(sys.stdin, typed.set)
        try:
            await typed.wait()
        finally:
            loop.remove_reader(sys.stdin)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def _of_entry(file: Path, model: str, properties: Json, *, drops_draft: bool) -> Edit:
    from ruamel.yaml import YAML
    from ruamel.yaml.util import load_yaml_guess_indent

    before, is_json = _text(file), file.suffix.lower() == ".json"
    yaml, after = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 1 << 16
    config = json.loads(before) if is_json else yaml.load(before.replace("\r\n", "\n"))
    entry = config["models"][model]
    inner = entry.get("load_config") or entry
    holder = inner if entry.get("runtime_config") is None else entry
    if properties:
        holder["runtime_config"] = own = _unshared(holder.get("runtime_config") or {})
        own.update(properties)
    for key in cures.OF_THE_DRAFT if drops_draft else ():
        entry.pop(key, None)
        inner.pop(key, None)
    if is_json:
        return Edit(file, before, json.dumps(config, indent=2, ensure_ascii=False) + "\n")
    _, indent, offset = load_yaml_guess_indent(before)
    yaml.indent(mapping=config["models"].lc.col or 2, sequence=indent, offset=offset or 0)
    yaml.dump(config, after)
    return Edit(file, before, after.getvalue())


def _unshared(mapping: Any) -> Any:
    """Other entries may refer to a mapping that has an anchor, and must not change with it."""
    return dict(mapping) if getattr(getattr(mapping, "anchor", None), "value", None) else mapping


def _text(file: Path) -> str:
    data = file.read_bytes() if file.exists() else b""
    return data.decode(json.detect_encoding(data))
