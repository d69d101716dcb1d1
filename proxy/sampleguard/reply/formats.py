"""How models mark their reasoning, as tables for the scanner."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from string import ascii_lowercase

from sampleguard.reply.scanner import State, Table

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"

_TOOL_OPENERS = ("<tool_call>", "<|tool_calls_section_begin|>", "<minimax:tool_call>")


@dataclass(frozen=True)
class Format:
    """A table, entered at `start`, or at `prefilled` if the prompt has opened the block.

    `assumed` is text taken as reasoning only because the prompt opened the block. If the server
    split the reply itself, its reasoning is scanned from `theirs`, and its content from `closed`.
    """

    table: Table
    opener: str = THINK_OPEN
    closer: str = THINK_CLOSE
    sign: str = ""
    """What else a chat template must write, to be taken for this format."""
    special_tokens: bool = False
    """The delimiters are special tokens, so they are missing if the server skips those."""

    @property
    def bounds(self) -> tuple[str, str]:
        """The text after which thinking begins, and that after which the answer does."""
        by_channel = ("<|channel|>analysis<|message|>", "final<|message|>")
        return by_channel if "header" in self.table else (self.opener, self.closer)

    @cached_property
    def closes_with_think(self) -> bool:
        return THINK_CLOSE in self.table["thinking"].markers

    @cached_property
    def json_table(self) -> Table:
        """The table for an answer of JSON, before which a rule or a closer is left from a split."""
        strays = dict.fromkeys(filter(None, ("---", self.closer)), "closed")
        starts = {name: {**strays, **self.table[name].markers} for name in ("start", "closed")}
        return {**self.table, **{k: State("content", v, "answer") for k, v in starts.items()}}

    @cached_property
    def ignoring_calls(self) -> "Format":
        """The same, but a tool call's opener does not end the thinking."""
        thinking = self.table["thinking"]
        if not thinking.kept:
            return self
        closers = {text: to for text, to in thinking.markers.items() if text not in thinking.kept}
        state = State("reasoning", closers)
        return replace(self, table={**self.table, "thinking": state, "assumed": state})


def _blocks(
    openers: Sequence[str],
    closers: Sequence[str],
    *,
    tools: Iterable[str] = (),
    label: str | None = None,
    wrapper: tuple[str, str] | None = None,
    anywhere: bool = False,
    special_tokens: bool = False,
) -> Format:
    """One block of reasoning, then the answer.

    A tool call's opener ends the block too. `label` may follow the opener, `wrapper` may enclose
    the answer, and with `anywhere` the block may come after the answer has begun.
    """
    opens = dict.fromkeys(openers, "labelled" if label else "thinking")
    closes = dict.fromkeys(closers, "closed")
    wraps = {wrapper[0]: "wrapped"} if wrapper else {}
    thinking = State("reasoning", closes | dict.fromkeys(tools, "answer"), kept=frozenset(tools))
    table = {
        "start": State("content", opens | wraps, otherwise=None if anywhere else "answer"),
        "prefilled": State("reasoning", opens, otherwise="assumed"),
        "labelled": State("reasoning", {label: "thinking"} if label else {}, otherwise="thinking"),
        "assumed": thinking,
        "thinking": thinking,
        "theirs": State("reasoning", dict.fromkeys(opens, "their text"), otherwise="their text"),
        "their text": State("reasoning"),
        "closed": State("content", wraps | closes, otherwise="answer"),
        "wrapped": State("content", {wrapper[1]: "answer"} if wrapper else {}),
        "answer": State("content"),
    }
    first = [each[0].removesuffix(":") if each else "" for each in (openers, closers, wrapper)]
    return Format(table, first[0], first[1], first[2], special_tokens)


NO_REASONING = _blocks((), ())


def _harmony() -> Table:
    """gpt-oss: messages on named channels. A tool call stays in the content, with its header."""
    headers = {"<|start|>assistant": "header", "<|channel|>": "header"}
    ends = headers | {"<|end|>": "header", "<|return|>": "header"}
    channels = {
        "analysis<|message|>": "thinking",
        "final<|message|>": "final",
        "commentary<|message|>": "final",
        "final <|constrain|>": "constraint",
    }
    # With special tokens skipped, only the words of each header are left, run into the text.
    words = [f"final{each}" for each in (*" .,:;_-/()'", "ly", "iz", "ise", "ist", "ity")]
    words += [f"analysis{each}" for each in (*".,:;_-/()'", *(f" {c}" for c in ascii_lowercase))]
    residue = {"analysis": "bare", "final": "answer"} | dict.fromkeys(words, "answer")
    bare_ends = {
        "assistantanalysis": "bare",
        "assistantfinal": "answer",
        "assistant final": "answer",
        "assistantcommentary": "answer",
        "assistant commentary": "answer",
        "assistant to=": "answer",
        "assistantanalysis to=": "answer",
    }
    recipients = frozenset(marker for marker in bare_ends if marker.endswith("to="))
    return {
        **NO_REASONING.table,
        "start": State("content", headers | residue, "answer", frozenset(words)),
        "header": State("content", headers | channels, otherwise="answer"),
        "constraint": State("nowhere", {"<|message|>": "final"}),
        "thinking": State("reasoning", ends),
        "final": State("content", ends),
        "bare": State("reasoning", bare_ends, kept=recipients),
    }


def _muse() -> Table:
    """Messages to recipients: `self` for thinking, `user` for the answer, or a tool."""
    headers = {"<|start|>assistant": "start", "<|eom|>": "start"}
    recipients = {"to=self<|message|>": "thinking", "to=self": "bare"}
    recipients |= dict.fromkeys(("to=user<|message|>", "to=user", "<|message|>"), "answer")
    bare_ends = {"assistant to=self": "bare", "assistant to=user": "answer"}
    return {
        **NO_REASONING.table,
        "start": State("content", headers | recipients, "answer"),
        "thinking": State("reasoning", headers),
        "bare": State("reasoning", bare_ends),
    }


_THINK = ([THINK_OPEN], [THINK_CLOSE])

FORMATS: Mapping[str, Format] = {
    "think": _blocks(*_THINK, tools=_TOOL_OPENERS),
    "gemma4": _blocks(
        ["<|channel>"],
        ["<channel|>"],
        tools=["<|tool_call>"],
        label="thought\n",
        special_tokens=True,
    ),
    "harmony": Format(_harmony(), "<|channel|>", "<|end|>"),
    "muse": Format(_muse(), "to=self<|message|>", "<|eom|>"),
    "mistral": _blocks(
        ["[THINK]"], ["[/THINK]"], tools=["[TOOL_CALLS]"], anywhere=True, special_tokens=True
    ),
    "seed-oss": _blocks(["<seed:think>"], ["</seed:think>"], tools=["<seed:tool_call>"]),
    "granite3.2": _blocks(
        ["Here is my thought process:", "Here's my thought process:"],
        ["Here is my response:", "Here's my response:"],
    ),
    "granite3.3": _blocks(*_THINK, wrapper=("<response>", "</response>")),
    "hunyuan": _blocks(*_THINK, tools=["<tool_calls>"], wrapper=("<answer>", "</answer>")),
}


@lru_cache(maxsize=256)
def delimited(opener: str, closer: str) -> Format:
    return _blocks([opener], [closer], tools=_TOOL_OPENERS)
