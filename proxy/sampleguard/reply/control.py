"""Takes a model's own control tokens, such as `<end_of_turn>`, out of an answer, unless quoted.

A server that does not know the model's end token lets it write on, so the reply is ended there.
"""

import re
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
_OPENERS = ("<|im_start|>", "<start_of_turn>", "<|turn>")
# An end token and the next turn: after a line's end, after a word, and after a sentence or a call.
_OPENED = re.compile(rf"<[^>]+>\s*(?:{'|'.join(map(re.escape, _OPENERS))})\w")
_MARKUP = re.compile(r"<[^>]+>\s*<(?:[|\uff5c]|start_of_turn>)")
_RUNS_ON = re.compile(r"<[^>]+>(?:[\n<]|\w)")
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
        """Tokens and whitespace that are dropped if no text of this turn follows."""
        self._ended = False
        """Whether the model has ended its turn, and written nothing since."""
        # In formats with several messages to a turn, some tokens end only a message.
        self._of_turns = {*END_TOKENS, *_OPENERS} - {
            "<|eom|>",
            "<|end|>" * ("<|return|>" in tokens),
        }
        self._next_turn = _OPENED
        self.over = self.has_called = self._shows_tokens = False
        """An answer that has shown a control token is about them, and is never cut."""

    def feed(self, delta: Delta, *, last: bool) -> Delta:
        if self.over:
            return replace(delta, content="", finish="stop")
        if "<" not in delta.content and not self._partial and self._gap is None:
            self._code.feed("" if last else delta.content)
            return delta
        text, at, out, code = self._partial + delta.content, 0, [], self._code
        while True:
            start, token = find_marker(self._tokens, text, at, last=last)
            out.append(self._release(text[at:start]))
            if self.over or not token:
                break
            at, quoted = start + len(token), code.quoted
            if not self._known:
                ends = at + 8 >= len(text) and not text[at:].strip()
                if ends and not last:
                    break
                quoted = not ends or code.after_space
            elif quoted and token in END_TOKENS:
                if at == len(text) and not last:
                    break
                # An end token with nothing more on its line is real: the quotation was left open.
                quoted = text[at : at + 1] not in ("", "\n") or code.begins_line
            mentioned = code.after_space and not (code.begins_line or self._gap or self.has_called)
            if code.inside or quoted or mentioned:
                out.append(self._release(token))
                continue
            if not self._ended:
                joined = _OPENED if code.after_space else _MARKUP
                self._next_turn = _RUNS_ON if self.has_called or code.ends_sentence else joined
            self._gap, self._ended = self._gap or [], self._ended or token in END_TOKENS
            if token in self._of_turns:
                self._gap.append(token)
            else:
                self._found()
        self._partial = text[start:]
        if self.over or (last and self._gap):
            self._found()
        # A server that does not know the end token runs on to the limit, but the answer is whole.
        finish = "stop" if self.over or (self._ended and delta.finish == "length") else delta.finish
        # A call that comes after an answer's end was made in an invented turn.
        calls = () if self.over and any(out) else delta.calls
        return replace(delta, content="".join(out), calls=calls, finish=finish)

    def _release(self, text: str) -> str:
        self._code.feed(text)
        if self._gap is not None:
            self._gap.append(text)
            if not text.strip():
                return ""
            text, ended, self._gap, self._ended = "".join(self._gap), self._ended, None, False
            self.over = ended and not self._shows_tokens and bool(self._next_turn.match(text))
        self._shows_tokens |= any(mark in text for mark in ("<|", "<\uff5c", *_OPENERS))
        return "" if self.over else text
