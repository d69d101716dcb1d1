"""Takes a model's own control tokens, such as `<end_of_turn>`, out of an answer, unless quoted.

A server that does not know the model's end token lets it write on, so the reply is ended there.
"""

from collections.abc import Callable, Iterable
from functools import lru_cache

from msgspec.structs import replace

from sampleguard.events import Delta
from sampleguard.reply.code import Code
from sampleguard.reply.scanner import State, find_marker

_CHATML = "<|im_end|> <|endoftext|>", "<|im_start|>"
# By how their policies' names start: the tokens that end a turn, and those that do not.
_FAMILIES = {
    ("gemma2", "gemma3"): ("<end_of_turn> <eos>", "<start_of_turn> <bos>"),
    ("gemma4",): ("<turn|> <eos> <|tool_response>", "<|turn> <|channel> <channel|> <bos>"),
    ("qw", "smollm", "lfm2", "nemotron3", "olmo3", "hermes", "kimi"): _CHATML,
    ("llama3", "llama-", "hermes"): ("<|eot_id|> <|eom_id|> <|end_of_text|>", ""),
    ("llama4", "muse"): ("<|eot|> <|eom|> <|end_of_text|>", ""),
    ("gpt-oss",): ("<|end|> <|return|> <|call|>", ""),
    ("phi4",): ("<|end|> <|im_end|> <|endoftext|>", ""),
    ("granite",): ("<|end_of_text|>", ""),
    ("deepseek",): ("<\uff5cend\u2581of\u2581sentence\uff5c>", ""),
}
END_TOKENS = tuple(dict.fromkeys(t for ends, _ in _FAMILIES.values() for t in ends.split()))
_TURN_OPENERS = ("<|im_start|>", "<start_of_turn>", "<|turn>")
_ALL = tuple(dict.fromkeys(" ".join(map(" ".join, _FAMILIES.values())).split()))


def tokens_in(text: str) -> tuple[str, ...]:
    """Those that a model's template or tokenizer names."""
    return tuple(token for token in _ALL if token in text)


@lru_cache(maxsize=256)
def tokens_of(policies: tuple[str, ...]) -> tuple[str, ...]:
    own = (each for names, each in _FAMILIES.items() if any(p.startswith(names) for p in policies))
    return tokens_in(" ".join(map(" ".join, own)))


@lru_cache(maxsize=64)
def _state(tokens: Iterable[str]) -> State:
    return State("content", dict.fromkeys(tokens, ""))


class ControlTokens:
    def __init__(self, found: Callable[[], None], tokens: tuple[str, ...]) -> None:
        """With no `tokens` known, only an end token that is joined to the reply's end is taken."""
        self._found = found
        self._known = bool(tokens)
        self._tokens = _state(tokens or END_TOKENS)
        self._code = Code()
        self._partial = ""
        self._gap: list[str] | None = None
        """The whitespace since a control token, while nothing else has followed it."""
        self._ended = False
        """Whether the model has ended its turn, and written nothing since."""
        # In formats with several messages to a turn, some tokens end only a message.
        of_message = {"<|eom|>", "<|end|>" if "<|return|>" in tokens else ""}
        self._turn_ends = {*tokens} & {*END_TOKENS} - of_message
        self._may_be_over = self.over = False

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self.over:
            return replace(delta, content="", finish="stop")
        if "<" not in delta.content and not self._partial and self._gap is None:
            self._code.feed("" if last else delta.content)
            return delta
        text, at, out = self._partial + delta.content, 0, []
        while True:
            start, token = find_marker(self._tokens, text, at, last=last)
            out.append(self._release(text[at:start]))
            if self.over:  # A call that comes after an answer's end was made in an invented turn.
                calls = () if any(out) else delta.calls
                return replace(delta, content="".join(out), calls=calls, finish="stop")
            if not token:
                break
            at = start + len(token)
            quoted = self._code.quoted
            if not self._known:
                ends = at + 8 >= len(text) and not text[at:].strip()
                if ends and not last:
                    break
                quoted = not ends or self._code.after_space
            elif quoted and token in END_TOKENS:
                if at == len(text) and not last:
                    break
                # An end token with nothing more on its line is real: the quotation was left open.
                quoted = text[at : at + 1] not in ("", "\n") or self._code.begins_line
            if self._code.inside or quoted:
                out.append(self._release(token))
            else:
                self._found()
                if token in _TURN_OPENERS and not self._ended:
                    self._turn_ends = set()  # The answer shows what a turn looks like.
                mentioned = self._code.after_space and not self._code.begins_line
                self._may_be_over |= token in self._turn_ends and not mentioned
                self._gap, self._ended = self._gap or [], self._ended or token in END_TOKENS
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
        # A space or a mark after the token goes on with a sentence that mentions it.
        self.over |= self._may_be_over and (text[0] in "\n<" or text[0].isalnum())
        self._may_be_over = False
        return "" if self.over else text
