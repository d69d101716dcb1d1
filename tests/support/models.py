"""Stand-in models that sample, each but one with a fault, for servers to run as their scripts."""

import random

from tests.support.servers import says

WORDS = ("sea", "boat", "rope", "gull", "salt", "wind", "mast", "tide", "net", "oar", "fog")
_SHARED = random.Random(0)


def is_greedy(body):
    return (
        body.get("temperature", 1) < 0.01
        or body.get("top_k") == 1
        or body.get("top_p", 1) < 0.01
        or body.get("min_p", 0) > 0.99
    )


def _writes(body, seed):
    rng = random.Random(f"{seed} {body.get('messages')}")
    words = [f" {rng.choice(WORDS)}{rng.randrange(100)}" for _ in range(50)]
    return says(words[0].strip(), *words[1:])(body)


def healthy(body):
    return _writes(body, "greedy" if is_greedy(body) else body.get("seed", _SHARED.random()))


def needs_a_seed(body):
    """As OpenVINO GenAI from 2026.2: with no seed, every reply is the same."""
    return healthy({"seed": 0} | body)


def always_greedy(body):
    return _writes(body, "greedy")


def fixed_seed(body):
    return healthy(body | {"seed": 0})


def ignores_seeds(body):
    return healthy(body | {"seed": _SHARED.random()})


def nan_logits(body):
    salad = random.Random(body.get("seed")).sample("$!.02A&8:41#%?" * 2, 24)
    return says(*([""] * 24 if is_greedy(body) else salad), finish="length")(body)


def sure_of_itself(body):
    """Healthy, but as in OCR, it has one answer at any ordinary temperature."""
    return healthy(body) if body.get("temperature", 1) > 1.5 else always_greedy(body)
