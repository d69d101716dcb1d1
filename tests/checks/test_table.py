"""Every check is broken on a server that has just its fault, and works on one that has not."""

import asyncio
import base64
import io
import json
import random

import pytest
from PIL import Image

from sampleguard.checks.table import CHECKS
from sampleguard.doctor.display import run_doctor
from sampleguard.settings import Settings
from tests.support import models
from tests.support.servers import document

SHAPING = ("presence_penalty", "frequency_penalty", "repetition_penalty", "logit_bias")
COLOURS = {(1, 0, 0): "Red.", (0, 1, 0): "Green.", (0, 0, 1): "Blue.", (1, 1, 0): "Yellow."}


def colour_in(body):
    if isinstance(parts := body.get("messages", [{}])[0].get("content"), list):
        data = base64.b64decode(parts[0]["image_url"]["url"].partition(",")[2])
        return COLOURS[tuple(value > 99 for value in Image.open(io.BytesIO(data)).getpixel((0, 0)))]
    return None


def sound(body):
    """A model and a server on which every field has its effect."""
    if colour := colour_in(body):
        return models.answers(body, colour)
    if models.listed_words(body):
        return models.healthy(body)
    draw = "greedy" if models.is_greedy(body) else body.get("seed", random.random())
    rng = random.Random(str([draw, body["messages"], *map(body.get, SHAPING)]))
    tokens = [f"{rng.choice(models.WORDS)}{rng.randrange(100)} " for _ in range(50)]
    for stop in body.get("stop", ()):
        tokens = ["".join(tokens).partition(stop)[0]]
    reply = models.answers(body, *tokens)
    if body.get("n", 1) == 1:
        return reply
    whole = json.loads(reply.pieces[0])
    return document(whole | {"choices": [whole["choices"][0] | {"index": at} for at in (0, 1)]})


def ignoring(field):
    return lambda body: sound({name: value for name, value in body.items() if name != field})


def when(condition, faulty):
    return lambda body: (faulty if condition(body) else sound)(body)


def never_says_length(body):
    reply = sound(body)
    reply.pieces = [piece.replace(b'"length"', b'"stop"') for piece in reply.pieces]
    return reply


def drifts():
    running = []

    async def script(body):
        running.append(body)
        await asyncio.sleep(0.02 if body.get("top_k") == 1 else 0)
        batched = len(running) > 1
        running.pop()
        return sound(body | ({"logit_bias": random.random()} if batched else {}))

    return script


FAULTS = {
    "recall": when(models.listed_words, models.miscomputed),
    "long_recall": when(lambda body: models.prompt_tokens(body) > 600, models.miscomputed),
    "sight": when(colour_in, lambda body: models.answers(body, "Blue.")),
    "sane_output": when(lambda body: not models.listed_words(body), models.only_marks),
    "randomness": lambda body: sound({"seed": 0} | body),
    "seed": ignoring("seed"),
    "greedy": when(lambda body: body.get("temperature") == 0, ignoring("temperature")),
    "finish_reason": never_says_length,
    "streaming": when(lambda body: body.get("stream"), lambda b: sound(b | {"logit_bias": 1})),
    "drift": drifts(),
    **{name: ignoring(name) for name in ("temperature", "top_k", "top_p", "min_p", *SHAPING)},
    **{name: ignoring(name) for name in ("stop", "n", "max_tokens")},
}
NEED_A_FOLDER = ("export", "reference", "sampler")
"""tests/real/test_reference.py has their faults."""
SCRIPTED = [name for name in CHECKS if name not in NEED_A_FOLDER]
# A fault in the first leaves the others no way to pass.
FOLLOW = {"temperature": {"greedy"}, "sane_output": {"sight"}}


async def bare_verdicts(server, script):
    upstream = await server("llama.cpp", script=script)
    upstream.told = {"modalities": {"vision": True}}
    report = await run_doctor(Settings(upstream=upstream.url, no_canary=True), None, 1024)
    return {row.name: row.bare.verdict for row in report.checks}


async def test_every_check_works_on_a_sound_server(server):
    expected = dict.fromkeys(SCRIPTED, "works") | dict.fromkeys(NEED_A_FOLDER, "inconclusive")
    assert await bare_verdicts(server, sound) == expected


@pytest.mark.parametrize("name", SCRIPTED)
async def test_a_check_is_broken_by_its_own_fault_and_by_no_other(server, name):
    verdicts = await bare_verdicts(server, FAULTS[name])
    broken = {each for each, verdict in verdicts.items() if verdict == "broken"}
    assert broken - FOLLOW.get(name, set()) == {name}
