"""The keys under which a request's pinned answer may be stored. A change here loses users' pins."""

from hashlib import sha256
from itertools import product

from sampleguard.codec import Json, encode
from sampleguard.policy.schema import Reasoning
from sampleguard.sampling import Plan
from sampleguard.sampling.fields import SPELLINGS
from sampleguard.store import Key

_PENALTIES = ("presence_penalty", "frequency_penalty")
_OF_CHAT = ("messages", "chat_template_kwargs", *SPELLINGS["seed"], *_PENALTIES)


def keys_of(plan: Plan, who: str) -> list[Key]:
    """Hashes all that can affect the answer. The first key is the one that is written.

    The others are from when less was known of a model: that it does not think, or nothing.
    """
    request, settings = plan.request, plan.request.policy.settings
    known = settings.reasoning, [plan.mode.thinks, plan.mode.prefilled]
    unknown = (
        Reasoning(deliver=known[0].deliver),
        [False if request.api.raw_prompt else None, False],
    )
    # The first must not depend on whether the model's files or its server could be asked.
    beliefs = [unknown if request.profile.thinking_was_found else known]
    beliefs += [(known[0], [False, False]), unknown]
    sent, kwargs = dict(plan.body), "chat_template_kwargs"
    if plan.mode.added:  # It only says what the model would do anyway.
        sent[kwargs] = {key: each for key, each in sent[kwargs].items() if key != plan.mode.added}
        if not sent[kwargs]:
            del sent[kwargs]
            sent |= {name: each for name, each in request.body.items() if name == kwargs}
    apis, defaults = request.backend.apis, request.policy.rules(thinks=plan.mode.thinks).defaults
    unsent = request.api.name == "responses" and "min_p" in apis["responses"] - apis["chat"]
    if unsent and defaults.min_p is not None and not plan.sampling.greedy:
        sent.setdefault("min_p", defaults.min_p)  # Stored keys hold it, as it was once sent.
    bodies, digests = [sent], []
    if plan.prompts and plan.sampling.greedy and not any(map(plan.sampling.values.get, _PENALTIES)):
        # Either route asks the same, so the key must not depend on whether the BOS is known.
        raw = {name: each for name, each in sent.items() if name not in _OF_CHAT}
        raw |= {name: each for name, each in request.body.items() if name in _OF_CHAT}
        bodies.insert(0, raw | {"prompt": plan.prompts[0]})
    for ending, (reasoning, mode) in product(map(_ending, bodies), beliefs):
        form = "think" if reasoning.format == "muse" else reasoning.format
        parts = [
            [who, request.backend.name, request.model, request.api.name, kept_as_stream(plan)],
            [
                plan.stops,
                plan.choices,
                plan.prompts,
                plan.budget,
                plan.unfence,
                settings.mend_tables,
            ],
            mode,
            [form, reasoning.delimiters, reasoning.deliver],
        ]
        digest = sha256(encode(parts)[:-1])
        digest.update(ending)
        digests.append(digest.hexdigest())
    return [Key(request.model[:512], each) for each in dict.fromkeys(digests)]


def _ending(sent: Json) -> bytes:
    """Only the top level is sorted: the order of a schema's keys reaches the model."""
    body = sorted(
        (name, int(value) if type(value) is float and value.is_integer() else value)
        for name, value in sent.items()
        if name not in ("stream", "stream_options")
    )
    return b"," + encode(body) + b"]"


def apart(key: Key, origin: object) -> Key:
    """For a request whose key already holds an answer from other weights."""
    return Key(key.model, sha256(encode([key.digest, origin])).hexdigest())


def kept_as_stream(plan: Plan) -> bool:
    """A relayed stream cannot be written again from its text, so it is pinned as it came."""
    return plan.stream and plan.relayed
