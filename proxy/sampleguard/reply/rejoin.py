"""Gives back a model's raw text, where the server cut it at `</think>` without knowing the model.

Such a server calls all before the first `</think>` reasoning, and removes the tag. This stage puts
the tag back only where the server must have removed one, and `Split` then decides afresh.
"""

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.reply.formats import THINK_CLOSE, THINK_OPEN


class Rejoin:
    def __init__(
        self, *, prefilled: bool, thinks: bool | None, whole: bool, rereads: bool = False
    ) -> None:
        """`thinks` is None if that is not known, and `prefilled` is then only a guess.

        With `rereads`, the calls that the server finds in its reasoning are dropped. They are in
        the text too, where the proxy can tell a call from a quotation.
        """
        self._rereads = rereads
        self._prefilled = prefilled
        self._thinks = thinks
        self._whole = whole
        self._closer_owed = prefilled
        self._in_answer = self._dropped = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self._whole and (settled := self._settle_whole(delta)):
            return settled
        if self._rereads and delta.calls and self._closer_owed and not delta.content:
            self._dropped, delta = True, replace(delta, calls=())
        if self._dropped and delta.finish == "tool_calls":
            delta = replace(delta, finish="stop")
        reasoning, content = delta.reasoning, delta.content
        self._closer_owed |= bool(reasoning) and not self._in_answer
        if self._closer_owed and (content or delta.calls):
            content, self._closer_owed, self._in_answer = THINK_CLOSE + content, False, True
        elif not reasoning:
            return delta
        return replace(delta, reasoning="", content=reasoning + content)

    def _settle_whole(self, delta: Delta) -> Delta | None:
        reasoning, content = delta.reasoning, delta.content
        if content.startswith(reasoning + THINK_CLOSE):
            return replace(delta, reasoning="")  # An empty answer was replaced by the raw text.
        if self._thinks and not self._prefilled:
            if reasoning and not reasoning.lstrip().startswith(THINK_OPEN):
                # The split is right, and without an opener it could not be made again.
                return delta
            if not reasoning and delta.finish == "length" and content.startswith("\n"):
                return replace(delta, reasoning=content, content="")  # Its opener was removed.
        # Only the limit tells thinking that was cut from a reply that skipped it.
        return delta if not reasoning and delta.finish == "length" else None
