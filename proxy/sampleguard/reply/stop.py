"""Ends an answer at a stop string."""

from collections.abc import Iterable

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.reply.scanner import Scanner, State


class Stop:
    """Ends the answer before the first stop string. Reasoning is not searched."""

    def __init__(self, strings: Iterable[str], echo: str = "") -> None:
        """`echo` is a prompt that the reply may begin with. It is not searched either."""
        self._echo, self._echoed = echo, 0
        self._strings = {f"after {string}": string for string in strings}
        table = dict.fromkeys(self._strings, State("nowhere"))
        table["start"] = State("content", {text: state for state, text in self._strings.items()})
        self._scanner = Scanner(table, trim=False)

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self._scanner.state != "start":
            return Delta(delta.index)
        echoed = self._take_echo(delta.content) if self._echo else ""
        content = echoed + self._scanner.feed(delta.content[len(echoed) :], last=last)[1]
        if self._scanner.state != "start":
            # vLLM names the string in this field, and the Messages API reports it.
            named = delta.raw_json | {"stop_reason": self._strings[self._scanner.state]}
            return replace(delta, content=content, calls=(), finish="stop", raw_json=named)
        return replace(delta, content=content)

    def _take_echo(self, text: str) -> str:
        """The start of `text`, if that goes on with the prompt."""
        expected = self._echo[self._echoed : self._echoed + len(text)]
        if not text.startswith(expected):
            self._echo = expected = ""
        self._echoed += len(expected)
        return expected
