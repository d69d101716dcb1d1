"""One policy file, from bytes to a validated value or to errors that give the line."""

import difflib
import json
import re
import stat
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from sampleguard.errors import SetupError
from sampleguard.policy.schema import QUOTES, PolicyFile, Variant

MAX_BYTES = 64 << 10
_MAX_DEPTH = 8
_MAX_NODES = 5000

_NOT_FILES = {stat.S_IFIFO: "pipe", stat.S_IFSOCK: "socket", stat.S_IFDIR: "folder"}
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_UNTAGGED = {f"tag:yaml.org,2002:{kind}" for kind in ("str", "seq", "map")}
_NULLS = {"", "~", "null", "Null", "NULL"}
_DECIMAL_COMMA = "write decimals with a point (0.7), not a comma, and thousands with no separator"
# Text that is pasted from a page or a word processor brings these spaces and quotes with it.
_SPACES = str.maketrans("\xa0\u2009\u202f", "   ", "\u200b\u2060\ufeff")
_IN_CURLY_QUOTES = re.compile(f"^[{QUOTES}]([^{QUOTES}]*)[{QUOTES}]$")
_HINTS = (
    (r"^ *\t", "indent with spaces, not tabs"),
    ("^```", "take out the code fence"),
    (r"[ ,\[]\*", 'a name that starts with * needs quotes: "*"'),
)

Location: TypeAlias = tuple[str | int, ...]


class PolicyError(SetupError):
    """Faults in policy files, one a line, each as `file:line: cause`."""


@dataclass(frozen=True, eq=False)
class Document:
    path: Path
    file: PolicyFile
    lines: dict[Location, int]

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def parent(self) -> str:
        """The name of the policy that it extends, or nothing."""
        return (self.file.extends or "").lower().removesuffix(".yaml").removesuffix(".yml")

    def fault(self, location: Location, cause: str) -> PolicyError:
        return PolicyError(f"{self.path}:{_line_of(location, self.lines)}: {cause}")


def read(path: Path) -> Document:
    tree = _Tree(path)
    data = tree.parse(_text(path).translate(_SPACES))
    try:
        return Document(path, PolicyFile.model_validate(data), tree.lines)
    except ValidationError as error:
        causes = defaultdict(list)
        for fault in error.errors():
            causes[_line_of(fault["loc"], tree.lines)].append(_describe(fault))
        lines = (f"{path}:{at}: {'; '.join(dict.fromkeys(causes[at]))}" for at in sorted(causes))
        raise PolicyError("\n".join(lines)) from None


def suggestion(word: str, known: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), known, n=1)
    return f"; did you mean '{close[0]}'?" if close else ""


def _text(path: Path) -> str:
    try:
        if kind := _NOT_FILES.get(stat.S_IFMT(path.stat().st_mode)):  # Opening a pipe would block.
            raise PolicyError(f"{path}: this is a {kind}, not a file")
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise PolicyError(f"{path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise PolicyError(f"{path}: a policy may have {MAX_BYTES >> 10} KiB at most")
    try:
        return data.decode(json.detect_encoding(data))  # YAML has the encodings of JSON.
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise PolicyError(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None


class _Tree:
    """Reads YAML as plain text, lists and mappings, noting the line of each.

    No YAML constructor runs, so a file cannot run code. The schema says what is a number, which
    spares users YAML 1.1's surprises: `5e-2` as text, `010` as eight, `1.10` as 1.1.
    """

    def __init__(self, path: Path) -> None:
        self.lines: dict[Location, int] = {}
        self._path = path

    def parse(self, text: str) -> Any:
        try:
            depth = 0
            for event in yaml.parse(text, _LOADER):  # libyaml overflows its stack on deep input.
                if isinstance(event, yaml.CollectionStartEvent):
                    depth += 1
                elif isinstance(event, yaml.CollectionEndEvent):
                    depth -= 1
                if depth > _MAX_DEPTH:
                    raise self._fault(event.start_mark, "this is nested deeper than any policy")
            root = yaml.compose(text, _LOADER)
        except yaml.MarkedYAMLError as error:
            cause = f"not valid YAML: {error.context or ''} {error.problem}".replace("  ", " ")
            places = {mark.line for mark in (error.context_mark, error.problem_mark) if mark}
            near = "\n".join(line for at, line in enumerate(text.split("\n")) if at in places)
            hints = (f" ({hint})" for sign, hint in _HINTS if re.search(sign, near, re.MULTILINE))
            raise self._fault(error.problem_mark, cause + next(hints, "")) from None
        except yaml.YAMLError as error:
            raise self._fault(None, f"not valid YAML: {str(error).splitlines()[0]}") from None
        value = self._value(root, ()) if root else None
        return value or {}

    def _value(self, node: yaml.Node, location: Location) -> Any:
        self.lines.setdefault(location, node.start_mark.line + 1)
        if len(self.lines) > _MAX_NODES or len(location) > _MAX_DEPTH:
            raise self._fault(node.start_mark, "this expands to more than any policy holds")
        if node.tag not in _UNTAGGED:
            raise self._fault(node.start_mark, f"tags such as {node.tag} are not allowed")
        if isinstance(node, yaml.ScalarNode):
            if node.style:
                return node.value
            return None if node.value in _NULLS else _IN_CURLY_QUOTES.sub(r"\1", node.value)
        if isinstance(node, yaml.SequenceNode):
            return [self._value(item, (*location, at)) for at, item in enumerate(node.value)]
        mapping = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._fault(key.start_mark, "a key must be a plain word")
            if first := self.lines.get((*location, key.value)):
                cause = f"'{key.value}' is given twice; it is also on line {first}"
                raise self._fault(key.start_mark, _DECIMAL_COMMA if key.value.isdigit() else cause)
            self.lines[(*location, key.value)] = key.start_mark.line + 1
            mapping[key.value] = self._value(item, (*location, key.value))
        return mapping

    def _fault(self, mark: Any, cause: str) -> PolicyError:
        return PolicyError(f"{self._path}:{mark.line + 1 if mark else 1}: {cause}")


def _line_of(location: Location, lines: dict[Location, int]) -> int:
    known = (location[:size] for size in range(len(location), 0, -1) if location[:size] in lines)
    return lines.get(next(known, ()), 1)


def _describe(fault: ErrorDetails) -> str:
    # pydantic's location also holds list indexes and the names of union members. Skip those.
    keys = [p for p in fault["loc"] if isinstance(p, str) and "[" not in p and p != "bool"]
    where, value = ".".join(keys) or "the file", fault["input"]
    if fault["type"] == "extra_forbidden":
        return _unknown_key(keys)
    if isinstance(value, str) and re.fullmatch(r"-?\d+,\d+", value):
        return f"{where}: {_DECIMAL_COMMA}"
    if "clamp" in keys[:-1] and fault["type"] in ("tuple_type", "missing", "too_long"):
        return f"{where} must be [lowest, highest], with no comma inside a number"
    if fault["type"] == "model_type":
        return f"{where} must hold keys with values, such as `key: value`"
    cause = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    return f"{where}: {cause}, not {value!r}" if isinstance(value, str) else f"{where}: {cause}"


def _unknown_key(keys: list[str]) -> str:
    *parents, key = keys
    if key.isdigit():  # `{temperature: 0,7}` reads as a temperature of 0 and a key named 7.
        return f"{'.'.join(parents)}: {_DECIMAL_COMMA}"
    section = PolicyFile().model_dump()
    if parents[:1] == ["variants"]:
        section, parents = Variant().model_dump(), parents[2:]
    for parent in parents:
        section = section[parent]
    homes = [name for name, inner in section.items() if isinstance(inner, dict) and key in inner]
    hint = f"; it belongs under '{homes[0]}'" if homes else suggestion(key, list(section))
    return f"unknown key '{'.'.join(keys)}'{hint}"
