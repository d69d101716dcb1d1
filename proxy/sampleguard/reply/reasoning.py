"""Stages that separate a choice's reasoning from its answer.

`Split` scans the content for delimiters, and the server's reasoning field too once that appears.
Reasoning is unconfirmed if only a prefilled prompt implies it, or if the server reports it for a
model not expected to think. It is sent, and a copy is kept until content, a tool call or confirmed
reasoning arrives. If the reply ends with `stop` before that, the copy is sent as the answer. Where
JSON was asked for, so is any reasoning that is JSON.

`Learn` looks for a think tag, and passes everything through once it has seen one. `Fold` tracks
only whether it has written an opening tag that it has yet to close.
"""

from collections.abc import Callable

from msgspec.structs import replace

from sampleguard.codec import is_json
from sampleguard.events import Delta
from sampleguard.reply.formats import THINK_CLOSE, THINK_OPEN, Format
from sampleguard.reply.scanner import Scanner


class Split:
    """Splits raw text. Where the server has split it already, only strips tags and spaces."""

    def __init__(
        self, form: Format, *, prefilled: bool, thinks: bool, whole: bool, as_json: bool = False
    ) -> None:
        self._table, self._as_json = form.json_table if as_json else form.table, as_json
        self._text = Scanner(self._table, "prefilled" if prefilled else "start")
        self._reasoning: Scanner | None = None
        self._thinks = thinks
        self._whole = whole
        self._passthrough = False
        """Whether the answer has begun, so that content needs no more scanning."""
        self._unconfirmed: list[str] | None = []
        """The unconfirmed reasoning sent so far. None once no copy is needed."""

    @property
    def thinking(self) -> bool:
        """Whether content that comes now would be reasoning."""
        return self._table[self._text.state].channel == "reasoning"

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self._passthrough and not delta.reasoning:
            return delta
        theirs = ""
        if delta.reasoning and not self._reasoning:
            self._reasoning = Scanner(self._table)
            self._reasoning.jump("theirs")
            if self._text.state in ("start", "prefilled"):
                self._text.jump("closed")
        if self._reasoning:
            theirs, _ = self._reasoning.feed(delta.reasoning, last=last or bool(delta.content))
        ours, content = self._text.feed(delta.content, last=last)
        if content != delta.content or theirs + ours != delta.reasoning:
            delta = replace(delta, reasoning=theirs + ours, content=content)
        if self._unconfirmed is None:
            self._passthrough = bool(content) and self._text.state == "answer"
            return delta
        return self._recover_answer(delta, self._unconfirmed)

    def _recover_answer(self, delta: Delta, kept: list[str]) -> Delta:
        """If the reply stops with nothing but unconfirmed reasoning, return that as the content."""
        in_doubt = not self._thinks if self._reasoning else self._text.state == "assumed"
        if delta.content or delta.calls or (delta.reasoning and not (in_doubt or self._as_json)):
            self._unconfirmed = None
            return delta
        kept.append(delta.reasoning)
        if delta.finish != "stop" or not (in_doubt or (self._as_json and is_json("".join(kept)))):
            return delta
        # A stream cannot take back what it sent as reasoning, but it can still give the answer.
        reasoning = "" if self._whole else delta.reasoning
        return replace(delta, content="".join(kept), reasoning=reasoning)


class Learn:
    """Finds out whether a model without a policy thinks, from raw text that may lack an opener.

    Until that is known the text is held, since only a closer tells reasoning from an answer.
    """

    def __init__(self, thinks: bool | None, learn: Callable[[bool | None], None]) -> None:
        """`thinks` is None if unknown. `learn` gets None if a thinking model shows no tag."""
        self._thinks = thinks
        self._learn = learn
        self._held: list[str] | None = [] if thinks is None else None
        self._head = ""
        self._seen = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self._seen:
            return delta
        if len(self._head) < len(THINK_OPEN):
            self._head = (self._head + delta.content).lstrip()[: len(THINK_OPEN)]
        opened = self._head == THINK_OPEN
        self._seen = opened or THINK_CLOSE in delta.content
        if self._seen:
            self._learn(True)
        elif delta.finish in ("stop", "tool_calls"):
            self._learn(None if self._thinks else False)
        if self._held is None:
            return delta
        self._held.append(delta.content)
        if not (self._seen or last):
            return replace(delta, content="")
        opener = THINK_OPEN if self._seen and not opened else ""
        return replace(delta, content=opener + "".join(self._held))


class Fold:
    """Puts reasoning back in the content between tags, or drops it, for clients that want that."""

    def __init__(self, *, drop: bool) -> None:
        self._drop = drop
        self._open = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        text = ""
        if delta.reasoning and not self._drop:
            text = delta.reasoning if self._open else f"{THINK_OPEN}\n{delta.reasoning}"
            self._open = True
        if self._open and (delta.content or delta.calls or last):
            text += f"\n{THINK_CLOSE}\n\n"
            self._open = False
        return replace(delta, reasoning="", content=text + delta.content)
