"""Oddly shaped messages, sent through a running proxy to a real OpenArc.

python -m tests.bench.fuzz_messages URL [SECONDS [SEED]]

It prints each request that ends in a 5xx. Give the proxy --models, so that it reloads.
"""

import asyncio
import json
import random
import sys
import time
from collections import Counter

import aiohttp

from tests.bench.tables import row, table
from tests.support.conversations import EVERYDAY
from tests.support.images import data_url, image_bytes

KEYS = ["type", "text", "content", "message", "output", "result", "role", "name", "function", "id"]
KEYS += ["arguments", "tool_calls", "tool_call_id", "image_url", "url", "reasoning_content"]
KEYS += ["parameters", "properties", "description", "enum", "required", "items", "thinking"]
WORDS = ["text", "image_url", "tool_result", "tool_response", "function", "user", "assistant"]
WORDS += ["system", "tool", "object", "string", "", "Hi", "{}", "[1]", '{"a": NaN}', "\ud83d"]
WORDS += ["<|vision_start|><|image_pad|><|vision_end|>", "<|channel|>final<|message|>", "</think>"]
ATOMS = [*WORDS, None, True, 0, 1.5, 2**70, data_url(image_bytes(size=(8, 8)))]


def value(rng, depth=0):
    kind = rng.random() if depth < 3 else 0
    if kind < 0.5:
        return rng.choice(ATOMS)
    items = [value(rng, depth + 1) for _ in range(rng.randint(0, 3))]
    return items if kind < 0.7 else {rng.choice(KEYS[: rng.choice([6, 99])]): v for v in items}


def mutated(node, rng):
    if isinstance(node, dict) and rng.random() < 0.9:
        key = rng.choice([*node, *node, rng.choice(KEYS)])
        if rng.random() < 0.1:
            return {name: each for name, each in node.items() if name != key}
        return node | {key: mutated(node.get(key), rng)}
    if isinstance(node, list) and node and rng.random() < 0.95:
        at = rng.randrange(len(node))
        return [*node[:at], mutated(node[at], rng), *node[at + (rng.random() < 0.9) :]]
    return value(rng)


async def main(url, seconds=1200, seed=0):
    rng, statuses, end = random.Random(seed), Counter(), time.monotonic() + seconds
    async with aiohttp.ClientSession(url) as session:
        models = [each["id"] for each in (await (await session.get("/v1/models")).json())["data"]]
        while time.monotonic() < end:
            body = rng.choice(list(EVERYDAY.values()))
            for _ in range(rng.randint(1, 4)):
                field = rng.choice(["messages", "messages", *body])
                body = body | {field: mutated(body[field], rng)}
            body |= {"model": rng.choice(models), "max_tokens": 1}
            async with session.post("/v1/chat/completions", json=body) as reply:
                statuses[reply.status] += 1
                if reply.status >= 500:
                    print(json.dumps(body), await reply.text(), sep="\n", flush=True)
    table("Requests", *map(str, sorted(statuses)))
    row(statuses.total(), *(statuses[status] for status in sorted(statuses)))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], *map(int, sys.argv[2:])))
