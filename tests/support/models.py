"""Stand-in models that sample, each but one with a fault, for servers to run as their scripts."""

import json
import random
import re

from tests.support.servers import document, says

WORDS = ("sea", "boat", "rope", "gull", "salt", "wind", "mast", "tide", "net", "oar", "fog")
_SHARED = random.Random(0)


def is_greedy(body):
    return (
        body.get("temperature", 1) < 0.01
        or body.get("top_k") == 1
        or body.get("top_p", 1) < 0.01
        or body.get("min_p", 0) > 0.99
    )


def listed_words(body):
    """The words that a model should write next, if this is the recall test."""
    prompt = body.get("prompt") or str(body["messages"][0]["content"])
    found = re.search(r"The list: ([a-z ]+)\.", prompt)
    return found[1].split()[4:] if found else []


def answers(body, *tokens, finish="stop"):
    """By whichever route was asked, with a count of the prompt's words and marks."""
    if "prompt" not in body and body.get("stream"):
        return says(*tokens, finish=finish)(body)
    reply = json.loads(says(*tokens, finish=finish)(body).pieces[0])
    reply["usage"]["prompt_tokens"] = prompt_tokens(body)
    if "prompt" in body:
        reply["choices"][0]["text"] = reply["choices"][0].pop("message")["content"]
    return document(reply)


def prompt_tokens(body):
    return len(
        re.findall(r"\w+|[^\w ]", body.get("prompt") or str(body["messages"][-1]["content"]))
    )


def _writes(body, seed):
    if words := listed_words(body):
        return answers(body, *(f" {word}" for word in words))
    return _rambles(body, seed)


def _rambles(body, seed):
    rng = random.Random(f"{seed} {body.get('messages')}")
    words = [f" {rng.choice(WORDS)}{rng.randrange(100)}" for _ in range(50)]
    return answers(body, words[0].strip(), *words[1:])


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
    return answers(body, *([""] * 24 if is_greedy(body) else salad), finish="length")


def sure_of_itself(body):
    """Healthy, but as in OCR, it has one answer at any ordinary temperature."""
    return healthy(body) if body.get("temperature", 1) > 1.5 else always_greedy(body)


def miscomputed(body):
    """It writes words, and takes no notice of its prompt."""
    return _rambles(body, "greedy" if is_greedy(body) else body.get("seed", _SHARED.random()))


def with_a_window(tokens, beyond=miscomputed):
    return lambda body: (beyond if prompt_tokens(body) > tokens else healthy)(body)


def only_marks(body):
    return answers(body, *"!" * 99)
