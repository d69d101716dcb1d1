"""Images, for a server that fails on one that it cannot read.

Its vision pipeline reads `text` parts and `image_url` parts with a `data:image/` URL, and drops all
others. Its text pipeline writes any part without text into the prompt as JSON, base64 included.

A part that cannot be used is refused in the newest user message, where the user can replace it.
Anywhere else it becomes a short note, because the client will send it again with every turn.
"""

import contextlib
import re
from typing import Any

from sampleguard.apis.chat_body import image_part, text_part
from sampleguard.codec import Json, as_object, encode
from sampleguard.errors import refusal
from sampleguard.sampling.conversation import parts
from sampleguard.sampling.draft import Draft
from sampleguard.sampling.images import stray_tags
from sampleguard.sampling.images.decoding import Unusable, payload, usable_url

_REMOTE = re.compile(r"\s*(?!data:)[a-z][a-z0-9+.-]{0,20}:", re.IGNORECASE)
_TEXT_FILE = re.compile(r"data:(?:text/|application/json)[^,]{0,100};base64,")


def check(draft: Draft) -> None:
    """Repair or refuse the request's images, and make image tags in its text harmless."""
    if isinstance(messages := draft.body.get("messages"), list):
        users = (at for at, each in enumerate(messages) if as_object(each).get("role") == "user")
        newest = max(users, default=None)
        draft.body["messages"] = [
            _fit_message(draft, message, at, refuse=at == newest)
            for at, message in enumerate(messages)
        ]
    stray_tags.neutralise(draft)


def _fit_message(draft: Draft, message: Any, at: int, *, refuse: bool) -> Any:
    given, sees_images = parts.parts_of(message), draft.profile.sees_images
    if not given:
        return message
    # Both pipelines read content that is one object as the text pipeline does.
    read_as_text = sees_images is False or isinstance(message["content"], dict)
    if read_as_text and not any(map(parts.is_media, given)):
        return message

    fitted, left_out = [], False
    for part in given:
        if parts.is_thinking(part):
            continue  # As text, the model would take it for something that it had said aloud.
        try:
            fitted.append(_fit_part(part, sees_images))
        except Unusable as fault:
            if refuse:
                advice = "" if sees_images is False else " Send text, or an image as a data URL."
                raise refusal("messages", f"messages[{at}] has {fault}.{advice}") from None
            fitted.append(text_part(f"[Left out: {fault}.]"))
            left_out = True
    if left_out:
        draft.note("messages.unusable_parts", "placeholder", "image")
    elif fitted != message["content"]:
        draft.note("messages.parts", "rewritten", "image")
    return message | {"content": fitted}


def _fit_part(part: Any, sees_images: bool | None) -> Any:
    if parts.is_media(part):
        return _fit_media(part, sees_images)
    if (text := parts.text_in(part)) is not None:
        return part if as_object(part).get("type") == "text" else text_part(text)
    if sees_images and isinstance(part.get("type"), str):  # Anything else is data, and no part.
        raise Unusable(f"{parts.describe(part)}, which this server would drop")
    return text_part(encode(part).decode())


def _fit_media(part: Json, sees_images: bool | None) -> Json:
    source = parts.source_of(part)
    if parts.is_image(part):
        if sees_images is False:
            raise Unusable("an image, but this model is loaded for text only")
        return _image(part, source)
    if parts.is_file(part):
        with contextlib.suppress(Unusable, ValueError):
            if as_object(part.get("source")).get("type") == "text":
                return text_part(source)
            if _TEXT_FILE.match(source):
                return text_part(payload(source).decode())
            if sees_images is not False:
                return _image(part, source)
    raise Unusable(f"{parts.describe(part)}, whose content this server cannot read")


def _image(part: Json, source: str) -> Json:
    if not source:
        raise Unusable("an image part with no data")
    if _REMOTE.match(source):
        raise Unusable("an image given by its URL, which is never fetched")
    url = usable_url(source)
    if part.get("type") == "image_url" and as_object(part.get("image_url")).get("url") == url:
        return part
    return image_part(url)
