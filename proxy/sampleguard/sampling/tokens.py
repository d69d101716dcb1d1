"""How many tokens a request's prompt has: counted with the model's tokenizer, or estimated."""

import re
from pathlib import Path
from typing import NamedTuple

from sampleguard.codec import Json, as_objects, as_text, encode
from sampleguard.models.tokenizer import load
from sampleguard.sampling.conversation import parts

_MOST_TOKENIZED = 2 << 20
"""In characters. Tokenizing takes time and memory, so any more text is estimated."""
_SLICE = 1 << 15
_BYTES_A_TOKEN = 4
_TOKENS_A_MESSAGE = 4
_TOKENS_AN_IMAGE = 1000
_CJK = "\u3040-\u30ff\u4e00-\u9fff"
# Tokenizers split at least this often. Spaces and punctuation count as nothing, because one
# token can hold a long run of them.
_PIECE = re.compile(rf"[{_CJK}]{{1,6}}|\d{{1,3}}|[^\W\d_][^\s!-&(-@\[-`{{-~{_CJK}]{{0,31}}")
_IMAGE_DATA = re.compile(r'data:image/[^",]{0,100},[^"]*')


class Count(NamedTuple):
    tokens: int
    """The best figure that there is."""
    at_least: int
    exact: bool


def count(body: Json, prompt: str | None, tokenizer: Path | None) -> Count:
    """Count a chat or completions body. `prompt` is the rendered conversation, if there is one.

    This may read the tokenizer's file and take a second, so call it off the event loop.
    """
    messages = as_objects(body.get("messages"))
    images = sum(parts.is_media(part) for each in messages for part in parts.parts_of(each))
    uncertain = images * _TOKENS_AN_IMAGE
    if prompt is not None:
        text = _IMAGE_DATA.sub("", prompt) if images else prompt
    elif messages:
        # Some templates leave out tools and calls, so these are no part of the lower bound.
        text = "\n".join(map(_kept_text, messages))
        optional = [body.get("tools"), *(each.get("tool_calls") for each in messages)]
        uncertain += sum(len(encode(each)) for each in optional if each) // _BYTES_A_TOKEN
        uncertain += len(messages) * _TOKENS_A_MESSAGE
    elif isinstance(given := body.get("prompt"), list):
        text = "".join(map(as_text, given))
        uncertain += sum(len(each) if type(each) is list else type(each) is int for each in given)
    else:
        text = as_text(given)

    counted = 0
    if tokenizer and (loaded := load(tokenizer)):
        encoding = loaded.encode(text[:_MOST_TOKENIZED], add_special_tokens=False)
        counted, text = len(encoding.ids), text[_MOST_TOKENIZED:]
    fewest = _fewest_tokens(text)
    likely = max(fewest, len(text.encode()) // _BYTES_A_TOKEN)
    return Count(counted + likely + uncertain, counted + fewest, not (text or uncertain))


def _kept_text(message: Json) -> str:
    texts = (
        parts.text_in(part) or "" for part in parts.parts_of(message) if not parts.is_thinking(part)
    )
    text = as_text(message.get("content")) or " ".join(texts)
    # Templates drop the thinking of past turns.
    return text.rpartition("</think>")[2] if message.get("role") == "assistant" else text


def _fewest_tokens(text: str) -> int:
    # In slices, because a search lets no other thread run.
    pieces = sum(len(_PIECE.findall(text, at, at + _SLICE)) for at in range(0, len(text), _SLICE))
    return pieces * 9 // 10  # A few tokens do span two words.
