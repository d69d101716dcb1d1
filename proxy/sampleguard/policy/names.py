"""How well a policy's `match` or `family` fits a served name."""

import re
from fnmatch import fnmatchcase
from functools import lru_cache

from sampleguard.policy.schema import PolicyFile

_LONGEST_NAME = 512

# A size keeps its unit, so that the 8B of Qwen3-8B is never the 8 of Qwen3.8.
_WORD = re.compile(r"\d+(?:bits?|bpw|[bmknt])(?![a-z])|\d+|[a-z]+|\*")
_FILE_ENDING = re.compile(r"(\.(gguf|safetensors|bin|xml)|:latest)$")
_NAMES_NO_MODEL = re.compile(
    r"|\.|snapshots|main|ov|openvino|gguf|\d+|[0-9a-f]{32,}|(openvino_|ggml-)?model([-_.].*)?"
    r"|(int|b?fp?|nf|i?q)\d+([-_].*)?"
)
_NOT_CHAT = frozenset(
    {"embed", "embedding", "embeddings", "rerank", "reranker", "asr", "tts", "guard", "base", "pt"}
)


def glob_fit(file: PolicyFile, name: str) -> tuple[int, int, str] | None:
    """The more of a name that a glob spells out, the better it fits."""
    name = name[-_LONGEST_NAME:].lower()
    spellings = {_one_separator(name), _one_separator(_leaf(name))}
    fits = [
        (len(re.sub(r"[*?]|\[.*?\]", "", glob)), -glob.count("*"), glob)
        for glob in (pattern.lower() for pattern in file.match)
        if fnmatchcase(name, glob)
        or any(fnmatchcase(spelling, _one_separator(glob)) for spelling in spellings)
    ]
    return max(fits, default=None)


def family_fit(file: PolicyFile, name: str) -> tuple[int, int, str] | None:
    """The family named first fits best, as in DeepSeek-R1-Distill-Qwen; then the longest."""
    words = _words(_leaf(name[-_LONGEST_NAME:].lower()))
    fits = [
        (-start, len(_words(pattern.replace("*", " "))), pattern)
        for pattern in file.family
        if (start := _find(pattern, words)) is not None
    ]
    if not fits or _NOT_CHAT.intersection(words):
        return None
    return None if any(_find(other, words) is not None for other in file.unless) else max(fits)


def _leaf(name: str) -> str:
    """The last part of a path that says something about the model, without its file ending."""
    parts = (_FILE_ENDING.sub("", part) for part in reversed(re.split(r"[/\\]", name)))
    return next((part for part in parts if not _NAMES_NO_MODEL.fullmatch(part)), name)


def _one_separator(name: str) -> str:
    return re.sub(r"(?<!\[.)[-_: ]", "-", name)


@lru_cache(maxsize=2048)
def _words(text: str) -> tuple[str, ...]:
    return tuple(_WORD.findall(text.lower()))


def _find(pattern: str, words: tuple[str, ...]) -> int | None:
    """Where the pattern's runs of words begin, if each comes somewhere after the one before."""
    first, at = None, 0
    for run in pattern.split("*"):
        spans = (
            (start, end)
            for start in range(at, len(words))
            if (end := _run_end(_words(run), words, start)) is not None
        )
        if (span := next(spans, None)) is None:
            return None
        first, at = span[0] if first is None else first, span[1]
    return first


def _run_end(run: tuple[str, ...], words: tuple[str, ...], at: int) -> int | None:
    joined = ""
    for word in run:
        joined += word
        if at < len(words) and words[at] == joined:
            at, joined = at + 1, ""
        elif not (word.isalpha() and at < len(words) and words[at].startswith(joined)):
            return None  # Otherwise two words are written as one, as in `gptoss`.
    numbers = [word.isdigit() for word in run[-2:]]
    goes_on = at < len(words) and len(words[at]) == 1 and words[at].isdigit()
    # `qwen3` is not the start of `qwen3.7`; but after `qwen2.5`, a digit begins the size.
    return None if joined or (numbers == [False, True] and goes_on) else at
