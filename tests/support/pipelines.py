"""Real pipelines, each with a fault that users have reported."""

import json
import random

import numpy as np

from sampleguard.demo import model as smollm2
from sampleguard.demo.bare import BareServer
from sampleguard.demo.engine import Engine

_ONE_GENERATOR = random.Random(0)

# What a server does to a request on its way to the pipeline.
FAULTS = {
    "healthy": {},
    "always greedy": {"do_sample": lambda: False},
    "a fixed seed": {"seed": lambda: 0},
    "a seed ignored": {"seed": lambda: _ONE_GENERATOR.getrandbits(32)},
}


class Faulty:
    def __init__(self, engine, fault):
        self._engine, self._fields = engine, FAULTS[fault]

    def generate(self, body, write):
        fields = {name: value() for name, value in self._fields.items()}
        return self._engine.generate(body | fields, write)


def serve(engine, fault="healthy"):
    """A context that yields the URL of a bare server, whose model is `smol`."""
    return BareServer(Faulty(engine, fault), "smol").running()


def with_nan_logits(folder):
    def alter(name, weights):
        if name == "blk.3.ffn_down.weight":
            weights[0, 0] = np.inf
        return weights

    return _altered(folder / "nan.gguf", alter)


def with_one_token(folder, token):
    """Whatever the prompt, this token wins: the layers add nothing, and its vector is longest."""
    vocabulary = json.loads((smollm2.download() / "tokenizer.json").read_bytes())["model"]["vocab"]

    def alter(name, weights):
        if name in ("token_embd.weight", "output_norm.weight"):
            weights = np.ones_like(weights)
        if name == "token_embd.weight":
            weights[vocabulary[token]] = 2
        return weights * 0 if "attn_output" in name or "ffn_down" in name else weights

    return _altered(folder / f"token-{vocabulary[token]}.gguf", alter)


def with_wrong_rotation(folder):
    """The halves of each rotary head are not interleaved, as a careless converter leaves them."""

    def alter(name, weights):
        if not name.endswith(("attn_q.weight", "attn_k.weight")):
            return weights
        return weights.reshape(-1, 32, 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)

    return _altered(folder / "rotation.gguf", alter)


class DeadWhenLong:
    """Gives prompts of over 1,000 characters to the dead pipeline."""

    def __init__(self, healthy, dead):
        self._healthy, self._dead = healthy, dead

    def generate(self, body, write):
        long = len(str(body.get("prompt") or body["messages"])) > 1000
        return (self._dead if long else self._healthy).generate(body, write)


def with_sharp_logits(folder):
    """Healthy, and three times as sure of itself, as a larger or over-tuned model is."""
    return _altered(folder / "sharp.gguf", lambda name, w: w * 3 if "output_norm" in name else w)


def _altered(path, alter):
    smollm2.write_gguf(smollm2.download(), path, alter)
    return Engine(path)
