"""A tokenizer.json, and the bytes that each of its tokens stands for."""

import json
import re
from pathlib import Path

_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
# A byte-level vocabulary writes the bytes that are not visible as the characters from 256 on.
_AS_LATIN_1 = {256 + at: byte for at, byte in enumerate(_HIDDEN)}
_ONE_BYTE = re.compile(r"<0x([0-9A-F]{2})>")


class Vocabulary:
    def __init__(self, folder: Path) -> None:
        """Raises OSError or ValueError."""
        from tokenizers import Tokenizer

        file = folder / "tokenizer.json"
        source = Tokenizer.from_file(file)
        source.truncation = source.padding = None
        self._tokenizer = source.compile()
        added = json.loads(file.read_bytes()).get("added_tokens") or ()
        self.added = {each["id"]: each["content"] for each in added}
        self.names: dict[str, int] = self._tokenizer.get_vocab()
        self.is_byte_level = "Ġthe" in self.names

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=False).ids)

    def by_bytes(self) -> dict[bytes, int]:
        """Where two tokens have the same bytes, the later is the ordinary one."""
        ordered = sorted(self.names.items(), key=lambda pair: pair[1])
        return {self._bytes_of(name, token): token for name, token in ordered}

    def _bytes_of(self, name: str, token: int) -> bytes:
        if token in self.added:
            return name.encode()
        if self.is_byte_level:
            return name.translate(_AS_LATIN_1).encode("latin-1", "replace")
        byte = _ONE_BYTE.fullmatch(name)
        return bytes.fromhex(byte[1]) if byte else name.replace("▁", " ").encode()
