"""The stage that turns calls that a server left in the text into real ones.

It runs the finder before the reasoning is split off, so that a `</think>` inside an argument ends
nothing. A call inside the thinking is only a draft: it becomes a call if the reply ends with no
answer, and no later draft has replaced it. Otherwise it stays part of the reasoning. Control tokens
are taken out here too, in step with the calls, so that none is read after the model's turn is over.
"""

from collections.abc import Callable
from itertools import count

from msgspec.structs import replace

from sampleguard.events import Call, Delta
from sampleguard.reply.calls.cursor import Ending
from sampleguard.reply.calls.finder import Finder, Written
from sampleguard.reply.calls.whole import FROM_TEXT
from sampleguard.reply.control import ControlTokens
from sampleguard.reply.reasoning import Split


class TextCalls:
    def __init__(self, finder: Callable[[], Finder], split: Split, control: ControlTokens) -> None:
        self._split, self._control = split, control
        self._in_reasoning, self._in_content = finder(), finder()
        self._in_reasoning.thinking, self._in_content.thinking = True, split.thinking
        self._numbers = count(FROM_TEXT)
        self._has_calls = False
        self._drafts: list[tuple[str, str]] = []
        self._unshown = ""
        """The text of drafts, held back until more thinking or an answer follows."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        ending: Ending = "open"
        if last:
            ending = "stop" if delta.finish in ("stop", "tool_calls") else "cut"
        by_limit = delta.finish == "length"
        if delta.reasoning:
            self._in_content.thinking = False
        thought_ending = "stop" if delta.content or delta.calls else ending
        thought = list(self._in_reasoning.feed(delta.reasoning, thought_ending, by_limit=by_limit))
        said = list(self._in_content.feed(delta.content, ending, by_limit=by_limit))
        self._has_calls |= bool(delta.calls)

        if not self._drafts and all(type(piece) is str for piece in (*thought, *said)):
            reasoning, content = "".join(map(str, thought)), "".join(map(str, said))
            if last and not self._has_calls:
                content += self._in_content.rest()
            if (reasoning, content) != (delta.reasoning, delta.content):
                delta = replace(delta, reasoning=reasoning, content=content)
            return self._text(delta, last=last)

        parts = [self._take(piece, in_reasoning=True) for piece in thought]
        parts += [self._take(piece, in_reasoning=False) for piece in said]
        if delta.calls and not self._control.over:
            parts.append(Delta(reasoning=self._drop_drafts(), calls=delta.calls))
        elif last and (ending == "stop" or self._unshown):  # Thinking that ran on was cut instead.
            parts.append(Delta(calls=self._calls(self._drafts)))
        calls = tuple(call for part in parts for call in part.calls)
        end = self._text(replace(delta, reasoning="", content="", calls=calls), last=last)
        return replace(
            end,
            reasoning="".join(part.reasoning for part in (*parts, end)),
            content="".join(part.content for part in (*parts, end)),
        )

    def _text(self, delta: Delta, *, last: bool) -> Delta:
        return self._control.feed(self._split.feed(delta, last=last), last=last)

    def _take(self, piece: str | Written, *, in_reasoning: bool) -> Delta:
        if self._control.over:
            return Delta()
        if isinstance(piece, str):
            raw = Delta(reasoning=piece) if in_reasoning else Delta(content=piece)
            out = self._text(raw, last=False)
            if out.content:
                return replace(out, reasoning=self._drop_drafts() + out.reasoning)
            if out.reasoning:
                out, self._unshown = replace(out, reasoning=self._unshown + out.reasoning), ""
            return out
        if in_reasoning or self._split.thinking:
            if not self._unshown:  # More thinking has followed the earlier drafts.
                self._drafts = []
            self._drafts += piece.calls
            self._unshown += piece.markup
            return Delta()
        self._control.has_called = True
        return Delta(reasoning=self._drop_drafts(), calls=self._calls(piece.calls))

    def _drop_drafts(self) -> str:
        unshown, self._unshown, self._drafts = self._unshown, "", []
        return unshown

    def _calls(self, found: list[tuple[str, str]]) -> tuple[Call, ...]:
        self._has_calls = True
        return tuple(Call(next(self._numbers), "", name, arguments) for name, arguments in found)
