"""Markdown tables whose divider row has a stray cell, such as `| :--- | :--- | own |`."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from sampleguard.events import Delta

_LONGEST_ROW = 4096
_LINES = re.compile(r"[^\n]*\n|[^\n]+")
_ROW = re.compile(r" {0,3}\|")
_FENCE = re.compile(r"\s*(`{3,}(?!.*`)|~{3,})")
_PIPE = re.compile(r"(?<!\\)\|")
_DIVIDER_CELL = re.compile(r"\s*:?-+:?\s*")


class Dividers:
    """Repairs such rows. Only a table's second line is held back, and only until it is whole."""

    def __init__(self, found: Callable[[], None]) -> None:
        self._found = found
        self._line = ""
        self._fence = ""
        self._in_table = False
        self._columns = 0
        """The width of the header on the line before, while this line could be its divider."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        out = [self._take(piece) for piece in _LINES.findall(delta.content)]
        if last and self._columns:
            out.append(self._repair(self._line) if delta.finish == "stop" else self._line)
        return replace(delta, content="".join(out))

    def _take(self, piece: str) -> str:
        whole = piece.endswith("\n")
        if self._columns:
            self._line += piece
            possible = _ROW.match(self._line) or self._line in (" ", "  ", "   ")
            if possible and len(self._line) < _LONGEST_ROW:
                piece = self._repair(self._line) if whole else ""
            else:
                piece, self._columns = self._line, 0
        elif len(self._line) < _LONGEST_ROW:
            self._line += piece
        if whole:
            self._end_line(self._line[:_LONGEST_ROW])
        return piece

    def _end_line(self, line: str) -> None:
        if fence := _FENCE.match(line):
            if not self._fence:
                self._fence = fence[1]
            elif fence[1].startswith(self._fence) and line.strip() == fence[1]:
                self._fence = ""
        is_row = bool(_ROW.match(line)) and not self._fence
        self._columns = len(_cells(line)) if is_row and not self._in_table else 0
        self._in_table, self._line = is_row, ""

    def _repair(self, line: str) -> str:
        cells = _cells(line)
        good = [cell for cell in cells if _DIVIDER_CELL.fullmatch(cell)]
        # A row of data, such as `| Bob | -- |`, may follow a header that has no divider at all.
        ruled = sum("---" in cell for cell in good) > 1 or any(":" in c and "--" in c for c in good)
        stray = [at for at, cell in enumerate(cells) if cell not in good]
        if not ruled or len(stray) != 1 or (stray == [0] and ":" not in good[0]):
            return line
        self._found()
        if len(good) < self._columns:
            good = [cell if cell in good else good[0] for cell in cells]
        before, after = line[: line.index("|")], line[len(line.rstrip()) :]
        return f"{before}|{'|'.join(good)}|{after}"


def has_stray_cell(text: str) -> bool:
    found: list[bool] = []
    if "--" in text and "|" in text:
        Dividers(lambda: found.append(True)).feed(Delta(content=text, finish="stop"), last=True)
    return bool(found)


def _cells(row: str) -> list[str]:
    return _PIPE.split(row.strip().removeprefix("|").removesuffix("|"))
