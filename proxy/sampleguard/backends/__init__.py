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
