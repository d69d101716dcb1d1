"""Generated schemas on a real pipeline: python -m tests.bench.schemas [COUNT [FIRST_SEED]]

Each schema that the proxy passes is compiled by OpenVINO GenAI, and two tokens are generated.
"""

import faulthandler
import json
import random
import sys
import time
from collections import Counter

import openvino_genai

from sampleguard.demo.model import default_model
from sampleguard.errors import ApiError
from sampleguard.sampling.grammar import for_xgrammar
from tests.bench.tables import row, table
from tests.support.schemas import failure, generated


def main(count=2000, first=0):
    faulthandler.enable()
    pipeline, seen, slowest = openvino_genai.LLMPipeline(str(default_model()), "CPU"), Counter(), 0
    for seed in range(first, first + count):
        try:
            kept, left_out = for_xgrammar(generated(random.Random(seed)))
        except ApiError:
            seen["refused"] += 1
            continue
        seen["loosened" if left_out else "unchanged"] += 1
        began = time.monotonic()
        if cause := failure(pipeline, kept):
            seen["raised"] += 1
            print(seed, cause, json.dumps(kept), flush=True)
        slowest = max(slowest, time.monotonic() - began)
    kinds = ("refused", "unchanged", "loosened", "raised")
    table("Schemas", *map(str.capitalize, kinds), "Slowest, s")
    row(count, *(seen[kind] for kind in kinds), f"{slowest:.1f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
