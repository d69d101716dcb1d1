"""How well a policy's `match` or `family` fits a served name."""

import re
import unicodedata
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import TypeAlias

from sampleguard.policy.schema import PolicyFile

Fit: TypeAlias = tuple[int, int, str]
"""A sort key: greater is better. The pattern breaks ties, so that file order does not matter."""

# A size keeps its unit, so that the 8B of Qwen3-8B is never the 8 of Qwen3.8. It keeps its point
# too, unless points may be what separates the words.
_WORD = re.compile(
    r"(?:(?<![\w.])|(?<=_))\d\.\d+b(?:pw)?(?![a-z])"
    r"|(?:\d+x)?\d+(?:bits?|bpw|[bmknt])(?![a-z])|\d+|[a-z]+"
)
_WRAPPING = re.compile(r"^models--.+?--|(\.(gguf|safetensors|bin|xml)|:latest)$", re.IGNORECASE)
_NAMES_NO_MODEL = re.compile(
    r"[0-9a-f]{32,}|([-_. \d]|(snapshots|main|checkpoint|openvino|ov|ggml|gguf|model|compressed"
    r"|weights|a?sym|int|bit|[bn]?f|fp|i?q|ud|of|x*[kmsl])(?![a-z]))*"
)
_NOT_CHAT = frozenset(
    {"embed", "embedding", "embeddings", "rerank", "reranker", "colbert", "asr", "tts"}
    | {"guard", "guardian", "reward", "rm", "prm", "base", "pt", "pretrain"}
)
_NARROW = re.compile(r"ocr(?![a-z])|ocrfor|guard|shield|moderat|docling|mineru|classif")
_DISTILLED = frozenset({"distill", "distil", "distilled"})
_THINKS = _DISTILLED | {"think", "thinking", "reasoning", "reasoner"}


def glob_fit(file: PolicyFile, name: str) -> Fit | None:
    """The more literal characters a matching glob has, the better it fits."""
    fits = [
        (len(re.sub(r"[*?]|\[.*?\]", "", glob)), -glob.count("*"), glob)
        for glob in (pattern.lower() for pattern in file.match)
        if glob == name.lower()
        or any(
            fnmatchcase(_one_separator(spelling), _one_separator(glob))
            for spelling in (name.lower(), leaf(name).lower())
        )
    ]
    return max(fits, default=None)


def family_fit(file: PolicyFile, name: str) -> Fit | None:
    """The family named first fits best, as in Hermes-4-Llama-3.1; then the longest."""
    text = _spaced(leaf(name))
    fits = [
        (-start, len(_spaced(pattern).split()), pattern)
        for pattern in file.family
        if (start := _find(pattern, text)) is not None and not _is_other(file, pattern, text, start)
    ]
    if not fits or any(_find(other, text) is not None for other in file.unless):
        return None
    return max(fits)


def is_for_chat(names: Iterable[str]) -> bool:
    """False if one of a model's names shows that it was trained for something else."""
    leaves = [leaf(name).lower() for name in names]
    return not any(
        _NARROW.search(it) or _NOT_CHAT.intersection(_spaced(it).split()) for it in leaves
    )


@lru_cache(maxsize=16)
def leaf(name: str) -> str:
    """The last part of a path that says something about the model, without its file ending."""
    parts = (_WRAPPING.sub("", part.strip()) for part in reversed(re.split(r"[/\\]", name)))
    return next((part for part in parts if not _NAMES_NO_MODEL.fullmatch(part.lower())), name)


def _is_other(file: PolicyFile, pattern: str, text: str, start: int) -> bool:
    """Whether the name's other words show a model that was only built on this family."""
    others = set(text.split()) - set(_spaced(pattern).split())
    return bool(
        others & _NOT_CHAT
        or (file.reasoning.when == "never" and others & _THINKS)
        or _DISTILLED.intersection(text[:start].split())
    )


def _one_separator(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)
    return re.sub(r"(\[.+?\])|[-_: \u2010-\u2014]", lambda found: found[1] or "-", name)


@lru_cache(maxsize=1024)
def _spaced(text: str) -> str:
    return " ".join(_WORD.findall(re.sub(r"(?<=\d)p(?=\d)", ".", text.lower())))  # Or `qwen2p5`.


def _find(pattern: str, text: str) -> int | None:
    """Where the pattern's runs of words begin, if each comes somewhere after the one before."""
    first, at = None, 0
    for run in filter(None, map(_spaced, pattern.split("*"))):
        if not (found := _expression(run).search(text, at)):
            return None
        first, at = found.start() if first is None else first, found.end()
    return first


@lru_cache(maxsize=1024)
def _expression(run: str) -> re.Pattern[str]:
    """Words may be run together or split, as in `gptoss`, `smol-lm` and `qwen35`."""
    spaced = re.sub(r"(?<=[a-z]) ?(?=[a-z])|(?<=\d) (?=\d\b(?!\.))", " ?", run)
    # `qwen3` is not the start of `qwen3.7`; but after `qwen2.5`, a number begins the size.
    no_minor = r"(?! \d\d?(?!\S))" if re.search(r"[a-z] \d+$", run) else ""
    return re.compile(rf"(?<!\S){spaced.replace('.', '[. ]')}(?!\S){no_minor}")
