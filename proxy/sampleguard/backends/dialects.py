"""How a kind of server answers, and how it parses what a model writes."""

from dataclasses import dataclass
from typing import Literal

from sampleguard.codec import Json


@dataclass(frozen=True)
class Dialect:
    """The defaults describe a server whose split, if it makes one, can be trusted."""

    cuts_whole: bool = False
    """It cuts an unstreamed reply at the first `</think>`, whether or not the model thinks."""
    assumes_thinking: bool = False
    """It streams all before `</think>` as reasoning, unless the request turns thinking off."""
    reads_tokens_of: str | None = None
    """The reasoning format whose special tokens it reads. Unstreamed, it leaves stray ones in."""
    destroys_streamed: tuple[str | None, ...] = ()
    """The formats of tool calls that it gets right only unstreamed. None is an unknown format."""
    unknown: bool = False
    """It may do any of these, so only what is plainly wrong can be changed."""


PLAIN = Dialect()


class Replies:
    splits_reasoning: bool = False
    """It always splits, so what it calls content is never thinking."""
    skips_special_tokens: bool = False
    says_length: bool = True
    stops: Literal["itself", "echoing", "unknown"] = "unknown"
    volunteers_usage: bool = False
    reuses_call_ids: bool = False

    def omits_reasoning(self, body: Json) -> bool:
        """Whether the server will leave the thinking out of this reply."""
        return False

    def dialect(self, model: str) -> Dialect:
        return PLAIN

    def thinking_is_off(self, body: Json) -> bool:
        """Whether the server itself takes this request to turn thinking off."""
        return False

    def can_stream_with(self, tools: object) -> bool:
        return True

    def parser_advice(self, model: str, call_format: str | None) -> str | None:
        """What to tell the operator, if the server cannot parse this model's tool calls."""
        return None
