"""Takes control tokens, such as `<end_of_turn>`, out of an answer, unless it quotes them."""

from collections.abc import Callable

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.reply.code import Code
from sampleguard.reply.scanner import State, find_marker

_ENDS = (
    *("<end_of_turn>", "<turn|>", "<eos>", "<|im_end|>", "<|endoftext|>", "<|end_of_text|>"),
    *("<|eot_id|>", "<|eom_id|>", "<|eot|>", "<|end|>", "<|return|>", "<|call|>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
)
_OTHERS = ("<start_of_turn>", "<|turn>", "<|channel>", "<channel|>", "<|im_start|>", "<bos>")
_TOKENS = State("content", dict.fromkeys((*_ENDS, *_OTHERS), ""))


class ControlTokens:
    def __init__(self, found: Callable[[], None]) -> None:
        self._found = found
        self._code = Code()
        self._partial = ""
        self._gap: list[str] | None = None
        """The whitespace since a control token, while nothing else has followed it."""
        self._ended = False
        """Whether the model has ended its turn, and written nothing since."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if "<" not in delta.content and not self._partial and self._gap is None:
            self._code.feed(delta.content)
            return delta
        text, at, out = self._partial + delta.content, 0, []
        while True:
            start, token = find_marker(_TOKENS, text, at, last=last)
            out.append(self._release(text[at:start]))
            if not token:
                break
            at = start + len(token)
            quoted = self._code.quoted
            if quoted and token in _ENDS:
                if at == len(text) and not last:
                    break
                # An end token with nothing more on its line is real: the quotation was left open.
                quoted = text[at : at + 1] not in ("", "\n") or self._code.begins_line
            if self._code.inside or quoted:
                out.append(self._release(token))
            else:
                self._found()
                self._gap, self._ended = self._gap or [], self._ended or token in _ENDS
        self._partial = text[start:]
        # A server that does not know the end token runs on to the limit, but the answer is whole.
        finish = "stop" if self._ended and delta.finish == "length" else delta.finish
        return replace(delta, content="".join(out), finish=finish)

    def _release(self, text: str) -> str:
        self._code.feed(text)
        if self._gap is None:
            return text
        self._gap.append(text)
        if not text.strip():
            return ""
        text, self._gap, self._ended = "".join(self._gap), None, False
        return text
