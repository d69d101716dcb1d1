"""Writes a chat reply in an API whose reply is a list of blocks: thinking, text and calls.

At most one block is open. Text of the other kind, a call or the end of the reply closes it. Calls
arrive whole. An unstreamed reply is built by the same steps, and their frames are thrown away.
"""

from typing import Literal, TypeAlias

from sampleguard.apis.base import Api, Writer
from sampleguard.codec import Json, encode
from sampleguard.events import Call, Delta, Event, Usage

Kind: TypeAlias = Literal["reasoning", "content"]


class BlockWriter(Writer):
    def __init__(self, api: Api, document: Json) -> None:
        super().__init__(api)
        self.document = document
        """The reply so far, as the API gives it unstreamed."""
        self.usage = Usage()
        self.last = Delta()
        """The delta that has the finish reason."""
        self._begun = False
        self._open: Kind | None = None
        self._text: list[str] = []

    def whole(self, event: Event) -> bytes:
        self.write(event)
        self.close()
        return encode(self.document)

    def write(self, event: Event) -> bytes:
        frames = b"" if self._begun else self.begin()
        self._begun = True
        self.usage = event.usage or self.usage
        for delta in event.deltas:
            if delta.finish:
                self.last = delta
            if delta.reasoning:
                frames += self._add("reasoning", delta.reasoning)
            if delta.content:
                frames += self._add("content", delta.content)
            for call in delta.calls:
                frames += self.close_block() + self.call(call)
        return frames

    def empty_event(self) -> bytes:
        return self.idle() if self._begun else self.write(Event())

    def close(self) -> bytes:
        return self.write(Event()) + self.close_block() + self.end()

    def close_block(self) -> bytes:
        kind, text = self._open, "".join(self._text)
        self._open, self._text = None, []
        return self.end_block(kind, text) if kind else b""

    def _add(self, kind: Kind, text: str) -> bytes:
        frames = b""
        if self._open != kind:
            frames = self.close_block() + self.begin_block(kind)
            self._open = kind
        self._text.append(text)
        return frames + self.add_text(kind, text)

    # Each of these returns its frames.

    def begin(self) -> bytes:
        raise NotImplementedError

    def idle(self) -> bytes:
        raise NotImplementedError

    def begin_block(self, kind: Kind) -> bytes:
        raise NotImplementedError

    def add_text(self, kind: Kind, text: str) -> bytes:
        raise NotImplementedError

    def end_block(self, kind: Kind, text: str) -> bytes:
        raise NotImplementedError

    def call(self, call: Call) -> bytes:
        raise NotImplementedError

    def end(self) -> bytes:
        raise NotImplementedError
