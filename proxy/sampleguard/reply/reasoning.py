"""Reasoning in one field and the answer in the other, whichever way they arrived."""

from collections.abc import Callable

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.reply.formats import THINK_CLOSE, THINK_OPEN, Format
from sampleguard.reply.scanner import Scanner


class Split:
    """Splits raw text. Where the server has split it already, only tidies the edges."""

    def __init__(self, form: Format, *, prefilled: bool, thinks: bool, whole: bool) -> None:
        self._table = form.table
        self._text = Scanner(form.table, "prefilled" if prefilled else "start")
        self._theirs: Scanner | None = None
        self._thinks = thinks
        self._whole = whole
        self._over = False
        """The answer is under way, and nothing is held back."""
        self._doubted: list[str] | None = []
        """Text sent as reasoning on someone's word alone; None once that has been borne out."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self._over and not delta.reasoning:
            return delta
        theirs = ""
        if delta.reasoning and not self._theirs:
            self._theirs = Scanner(self._table)
            self._theirs.jump("theirs")
            if self._text.state in ("start", "prefilled"):
                self._text.jump("closed")
        if self._theirs:
            theirs, _ = self._theirs.feed(delta.reasoning, last=last or bool(delta.content))
        ours, content = self._text.feed(delta.content, last=last)
        if content != delta.content or theirs + ours != delta.reasoning:
            delta = replace(delta, reasoning=theirs + ours, content=content)
        self._over = bool(content) and self._text.state == "answer" and self._doubted is None
        return delta if self._doubted is None else self._settle(delta, self._doubted)

    def _settle(self, delta: Delta, doubted: list[str]) -> Delta:
        """A reply that ends by itself, with no sign that it ever thought, was an answer."""
        in_doubt = not self._thinks if self._theirs else self._text.state == "assumed"
        if delta.content or delta.calls or (delta.reasoning and not in_doubt):
            self._doubted = None
            return delta
        doubted.append(delta.reasoning)
        if delta.finish != "stop" or not in_doubt:
            return delta
        # A stream cannot take back what it sent as reasoning, but it can still give the answer.
        reasoning = "" if self._whole else delta.reasoning
        return replace(delta, content="".join(doubted), reasoning=reasoning)


class Learn:
    """Finds out whether a model without a policy thinks, from raw text that may lack an opener.

    Until that is known the text is held, since only a closer tells reasoning from an answer.
    """

    def __init__(self, thinks: bool | None, learn: Callable[[bool | None], None]) -> None:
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
