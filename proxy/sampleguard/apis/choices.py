"""What chat and completions share: their replies are lists of choices."""

from typing import ClassVar

from sampleguard.apis.base import Api
from sampleguard.codec import Json, as_object
from sampleguard.events import Delta, Event, Usage

_OURS_IN_CHOICE = frozenset({"index", "delta", "message", "text", "finish_reason"})
OURS_IN_MESSAGE = frozenset({"role", "content", "reasoning_content", "reasoning", "tool_calls"})


class ChoicesApi(Api):
    whole_object: ClassVar[str]
    chunk_object: ClassVar[str]

    def text_of(self, delta: Delta, *, whole: bool, first: bool) -> Json:
        """The fields of a choice that hold what the model wrote."""
        raise NotImplementedError

    def opens_well(self, delta: Delta) -> bool:
        """Whether the delta, unchanged, can be the first of its choice in a stream."""
        return True

    def write_choice(self, delta: Delta, *, whole: bool, first: bool = False) -> Json:
        return {
            "index": delta.index,
            **self.text_of(delta, whole=whole, first=first),
            **without(delta.raw_json, _OURS_IN_CHOICE),
            "finish_reason": delta.finish,
        }

    def write(
        self, raw_json: Json, choices: list[Json], usage: Usage | None, *, whole: bool
    ) -> Json:
        kind = self.whole_object if whole else self.chunk_object
        document = raw_json | {"object": kind, "choices": choices}
        if usage is None:
            document.pop("usage", None)
        else:
            document["usage"] = usage.raw_json or {
                "prompt_tokens": usage.prompt,
                "completion_tokens": usage.completion,
                "total_tokens": usage.prompt + usage.completion,
            }
        return document

    def read_done(self, frame: bytes) -> tuple[Event, ...]:
        return ()  # The writer ends the stream itself.

    def is_error(self, document: Json) -> bool:
        return bool(document.get("error"))

    def carries_more(self, delta: Delta) -> bool:
        """Whether the delta holds something that we do not read, such as logprobs."""
        return any(without(delta.raw_json, _OURS_IN_CHOICE).values()) or any(
            without(message_in(delta.raw_json), OURS_IN_MESSAGE).values()
        )


def message_in(choice: Json) -> Json:
    return as_object(choice.get("delta") or choice.get("message"))


def without(fields: Json, names: frozenset[str]) -> Json:
    return {key: value for key, value in fields.items() if key not in names}
