"""One module for each kind of server: how to know it, what it takes, and its quirks."""

from collections import defaultdict

from sampleguard.backends.base import Backend
from sampleguard.backends.genai import GenAI
from sampleguard.backends.llamacpp import LlamaCpp
from sampleguard.backends.ollama import Ollama
from sampleguard.backends.openarc import OpenArc
from sampleguard.backends.ovms import Ovms
from sampleguard.backends.snapshot import Answer, Answers
from sampleguard.backends.vllm import Vllm
from sampleguard.codec import Json, as_object

__all__ = ["KINDS", "Answer", "Answers", "Backend", "identify", "probes"]

KINDS: dict[str, type[Backend]] = {
    kind.name: kind for kind in (OpenArc, Ovms, LlamaCpp, Vllm, Ollama, GenAI, Backend)
}


def probes(kind: str) -> list[str]:
    """The paths to ask for, to identify a server that is of this kind or, with `auto`, of any."""
    kinds = KINDS.values() if kind == "auto" else [KINDS[kind]]
    return list(dict.fromkeys(path for each in kinds for path in each.probes))


def identify(answers: Answers, kind: str = "auto", prefix: str | None = None) -> Backend:
    answers = defaultdict(Answer, answers)
    if kind != "auto":
        return KINDS[kind](answers, prefix)
    found = next((each for each in KINDS.values() if each.recognises(answers)), Backend)
    return found(answers, prefix)


def speed_in(reply: Json) -> float | None:
    """The tokens written in a second, where OpenArc's or llama.cpp's reply gives that."""
    figures = as_object(reply.get("metrics") or reply.get("timings"))
    speed = figures.get("decode_throughput (tokens/s)") or figures.get("predicted_per_second")
    return speed if isinstance(speed, int | float) and 0 < speed < 1e6 else None
