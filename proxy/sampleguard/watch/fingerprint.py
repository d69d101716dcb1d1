"""One finished reply, reduced to hashes and counts."""

import secrets

from msgspec import Struct
from xxhash import xxh3_64, xxh3_64_intdigest

from sampleguard.codec import encode
from sampleguard.events import Delta
from sampleguard.sampling import Plan

HEAD = 24
"""Replies that differ within this many characters differ from their first tokens."""

_PROMPT = (
    *("messages", "prompt", "input", "system", "instructions", "suffix", "previous_response_id"),
    *("tools", "tool_choice", "response_format", "text", "chat_template_kwargs"),
)
_NOT_SETTINGS = frozenset(
    {*_PROMPT, "model", "seed", "stream", "stream_options", "user", "metadata", "cache_salt"}
)
# Keyed afresh at each start, so that a hash cannot be looked up or a collision prepared.
_KEY = secrets.randbits(64)


class Fingerprint(Struct, frozen=True, gc=False):
    prompt: int
    settings: int
    seed: int | None
    reply: int
    head: int
    tokens: int
    prompt_tokens: int
    """The server's count, or else an estimate. 0 if the prompt has an image and no count."""
    has_text: bool
    sound_tokens: int
    """About how many it wrote before any run of `!` at its end."""


def fingerprint(plan: Plan, reply: Delta, tokens: int, prompt_tokens: int) -> Fingerprint:
    body = plan.body
    prompt = encode([plan.request.model, plan.route.name, *map(body.get, _PROMPT)])
    settings = [(name, body[name]) for name in sorted(body.keys() - _NOT_SETTINGS)]
    text = reply.text
    return Fingerprint(
        prompt=_hash(prompt),
        settings=_hash(encode([settings, plan.stops])),
        seed=plan.sampling.seed,
        reply=_hash(text.encode()),
        head=_hash(text[:HEAD].encode()),
        tokens=tokens,
        prompt_tokens=prompt_tokens or (0 if b"base64" in prompt else len(prompt) // 4),
        has_text=bool(text.strip()),
        sound_tokens=len(text.rstrip("!")) // 4 if text.endswith("!") else 0,
    )


class ReplyHash:
    """Of the text that a caller got, as it goes by. It does not depend on how a stream was cut."""

    def __init__(self) -> None:
        self._choices: dict[int, xxh3_64] = {}

    def add(self, delta: Delta) -> None:
        if delta.index not in self._choices:
            self._choices[delta.index] = xxh3_64(seed=_KEY)
        self._choices[delta.index].update(delta.text.encode(errors="surrogatepass"))

    def value(self) -> int | None:
        """None for a reply with no text."""
        digests = frozenset((at, each.intdigest()) for at, each in self._choices.items())
        return hash(digests) if digests else None


def _hash(data: bytes) -> int:
    return xxh3_64_intdigest(data, _KEY)
