"""Tells whether a text ends in one passage of prose, said over and over.

Only exact repeats count, so a list whose items or numbers change is no loop. Nor is anything that
looks like code, a table or an array, since those repeat for good reasons.
"""

import re

_REPEATS = 4
_LONGEST_PASSAGE = 2000
_KEPT = _LONGEST_PASSAGE * _REPEATS + 200
_SPAN = 240
_LONG_SPAN = 480
"""For a list, and for ending a reply early: there a mistake is likelier, or costs more."""
_DEFAULT_SPAN = 2000
_ENDING = 48
LOOK_EVERY = 64

_FENCE = re.compile(r"```+|(?<!~)~~~(?!~)")
_ITEM = r"(?:[-*+•]|\d+[.)])[ \t]"
_LIST = re.compile(rf"^[ \t]*{_ITEM}", re.MULTILINE)
_CODE_OR_DATA = re.compile(
    "|".join(
        (
            r"^ *\||\S\t| \| .{0,80} \| |\S {3,}\S.{0,80}\S {3,}\S|\w,\w[^,\n]{0,80},\w",  # Tables.
            rf"^(?: {{4}}|\t)(?![ \t]*(?:{_ITEM}|$))",  # Indented, and no item of a list.
            r"(?:\b[0-9a-fA-F]{2,8}[ :]+){4}",  # A hex dump.
            r"[{};\\] *$|[\]}\"'],|</\w+>|/>|```",
            r"^ *(?:[\w.]+\(.*\) *$|[\w.]+ ?[-+:]?= ?\S|#|//|>>>)",  # A statement or a comment.
        )
    ),
    re.MULTILINE,
)
_LITERALS = re.compile(r"\b(?:null|none|nil|nan|inf|true|false|0x\w+|\w)\b", re.IGNORECASE)
# Two words or sentences, a script that has no spaces, or the output of NaN logits.
_PROSE = re.compile(
    r"[^\W\d_]{2}(?: +|[.!?]\s+(?:[-*+] +)?)[^\W\d_]{2}|[\u0e00-\u0eff\u3040-\u9fff]{2}"
    r"|!{16}|<(?:unused|pad|unk|\|)"
)


def looping_passage(text: str) -> str:
    """The passage that a finished text ends by repeating, or "" if there is none."""
    passage = _passage(text[-_KEPT:], _SPAN)
    return "" if passage and len(_FENCE.findall(text)) % 2 else passage


def without_repeats(text: str) -> str:
    """The text with its looping passage said once."""
    passage, text = looping_passage(text), text.rstrip()
    end = len(text)
    while passage and text.endswith(passage * 2, 0, end):
        end -= len(passage)
    return text[:end]


class LoopDetector:
    """For a stream. It keeps only the end of the text, and looks at that every few tokens."""

    def __init__(self, asked: str | None = None) -> None:
        """Given the user's message, it waits longer, and spares a passage made of its words."""
        self._span = _LONG_SPAN if asked is None else _DEFAULT_SPAN
        self._asked = asked or ""
        self._spared: set[str] = set()
        self.tail = ""
        self._new = ""
        self._fences = 0

    def feed(self, text: str) -> bool:
        """Whether the text so far loops."""
        new = self._new = self._new + text
        # A fence that is still being written is given time to end.
        if len(new) < LOOK_EVERY or (new[-1] in "`~" and len(new) < 2 * LOOK_EVERY):
            return False
        self._fences += len(_FENCE.findall(new))
        self.tail, self._new = (self.tail + new)[-_KEPT:], ""
        if len(self.tail) >= self._span and self.tail[-self._span :].isspace():
            return "{" in self.tail or "[" in self.tail  # A JSON grammar allows it without end.
        passage = "" if self._fences % 2 else _passage(self.tail, self._span)
        return bool(passage) and not self._was_asked_for(passage.casefold())

    def _was_asked_for(self, passage: str) -> bool:
        # A passage may start in mid-word, and some scripts have no spaces between words.
        words = set(re.findall(r"\w+", passage * 3)[1:-1] or re.findall(r"\w", passage))
        if words != self._spared and all(map(self._asked.casefold().__contains__, words)):
            self._spared = words
        return bool(words) and words == self._spared


def _passage(tail: str, least_span: int) -> str:
    tail = tail.rstrip()
    if len(tail) < least_span:
        return ""
    ending, end = tail[-_ENDING:], len(tail) - 1
    start = max(len(tail) - _ENDING - _LONGEST_PASSAGE, 0)
    for _ in range(4):  # The ending may also recur within the repeated passage.
        if (before := tail.rfind(ending, start, end)) < 0:
            break
        period, end = len(tail) - _ENDING - before, before + _ENDING - 1
        if _repeats(tail, period, least_span):
            passage = tail[-period:]
            sample = passage * max(3, _ENDING // period)
            lines = sample.partition("\n")[2].rpartition("\n")[0] or sample
            if _CODE_OR_DATA.search(lines) or not _PROSE.search(_LITERALS.sub("0", lines)):
                break
            return passage if not _LIST.search(lines) or _repeats(tail, period, _LONG_SPAN) else ""
    return ""


def _repeats(tail: str, period: int, least_span: int) -> bool:
    span = max(period * _REPEATS, least_span)
    return span <= len(tail) and tail[-span:-period] == tail[period - span :]
