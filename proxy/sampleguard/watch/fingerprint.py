"""One finished reply, reduced to the hashes and counts that passive detection keeps."""

import secrets

from msgspec import Struct
from xxhash import xxh3_64_intdigest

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


def fingerprint(plan: Plan, reply: Delta, tokens: int) -> Fingerprint:
    body = plan.body
    prompt = [plan.request.model, plan.route.name, *map(body.get, _PROMPT)]
    settings = [(name, body[name]) for name in sorted(body.keys() - _NOT_SETTINGS)]
    text = text_of(reply)
    return Fingerprint(
        prompt=_hash(encode(prompt)),
        settings=_hash(encode([settings, plan.stops])),
        seed=plan.sampling.seed,
        reply=_hash(text.encode()),
        head=_hash(text[:HEAD].encode()),
        tokens=tokens,
    )


def text_of(reply: Delta) -> str:
    """All that the model wrote. The ids of tool calls are the server's, so they are left out."""
    calls = "".join(call.name + call.arguments for call in reply.calls) if reply.calls else ""
    return reply.reasoning + reply.content + calls


def _hash(data: bytes) -> int:
    return xxh3_64_intdigest(data, _KEY)
