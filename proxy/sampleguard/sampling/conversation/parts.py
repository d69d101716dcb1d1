"""What a part of a message's content holds, in any of the spellings that clients use."""

import re
from typing import Any

from sampleguard.codec import Json, as_object, as_text

_IMAGES = ("image_url", "input_image", "image")
_FILES = ("file", "input_file", "document")
_RECORDINGS = ("input_audio", "audio", "audio_url", "input_video", "video", "video_url")
_MEDIA = (*_IMAGES, *_FILES, *_RECORDINGS)
_SOURCES = ("image_url", "image", "file", "source", "url", "file_data", "file_url", "data")
_TEXTS = ("text", "content", "message", "output", "result", "refusal")
_TYPE_NAME = re.compile(r"[\w.-]{1,40}", re.ASCII)


def parts_of(message: Any) -> list[Any]:
    """The content as one flat list. A tool's result that holds parts is replaced by them."""
    content = as_object(message).get("content")
    return _flat(content) if isinstance(content, list | dict) else []


def _flat(node: Any) -> list[Any]:
    if isinstance(node, list):
        return [part for item in node for part in _flat(item)]
    if isinstance(node, dict) and not is_media(node):
        for key in _TEXTS:
            if isinstance(node.get(key), list | dict):
                return _flat(node[key])
    return [] if node is None else [node]


def text_in(part: Any) -> str | None:
    """None if it is not a part that holds text."""
    if not isinstance(part, dict):
        return str(part)
    if is_media(part):
        return None
    empty = "" if part.get("type") == "text" else None
    return next((as_text(part[key]) for key in _TEXTS if key in part), empty)


def is_thinking(part: Any) -> bool:
    return as_object(part).get("type") in ("thinking", "redacted_thinking", "reasoning")


def is_media(part: Any) -> bool:
    part = as_object(part)
    return part["type"] in _MEDIA if "type" in part else "image_url" in part or "image" in part


def is_image(part: Json) -> bool:
    """Whether it says so itself. A file may turn out to be one too."""
    return part.get("type", "image") in _IMAGES or source_of(part).startswith("data:image/")


def is_file(part: Json) -> bool:
    return part.get("type") in _FILES


def source_of(part: Json) -> str:
    """A media part's URL or base64. It is empty if the part only names an uploaded file."""
    value = next((part[key] for key in _SOURCES if part.get(key)), None)
    return source_of(value) if isinstance(value, dict) else as_text(value)


def describe(part: Json) -> str:
    name = as_text(part.get("type"))
    return f"a part of type '{name}'" if _TYPE_NAME.fullmatch(name) else "a part of no known type"


def has_media(body: Json) -> bool:
    messages = body.get("messages")
    return isinstance(messages, list) and any(
        is_media(part) for message in messages for part in parts_of(message)
    )
