"""Makes image tags in a caller's text harmless: `<image>` becomes `< image>`.

The space is visible on purpose. A model would copy an invisible character into the user's files.
"""

import contextlib
import json
import re
from itertools import pairwise
from typing import Any

from sampleguard.backends import image_tags
from sampleguard.codec import as_object, as_objects, as_text, decode, encode, whole_characters
from sampleguard.sampling.draft import Draft

_REACH_THE_PROMPT = ("messages", "prompt", "tools", "tool_choice", "chat_template_kwargs")
_SPACED = "< "
_SLICE = 1 << 16


def neutralise(draft: Draft) -> None:
    if not draft.backend.decodes_images or draft.profile.sees_images is False:
        return
    tags = image_tags.openings(draft.profile.architecture)
    for field in _REACH_THE_PROMPT:
        if not (given := draft.body.get(field)):
            continue
        # JSON escapes no character of a tag, so one search covers every key and value.
        value = decode(spaced) if (spaced := _spaced(encode(given), tags)) else given
        if field == "messages" and isinstance(value, list):
            value = [_in_message(message, tags) for message in value]
        if value != given:
            draft.body[field] = value
            draft.note(f"{field}.image_tags", "spaced", "image_tag")


def _spaced(data: bytes, tags: re.Pattern[str]) -> bytes | None:
    """None if there is no tag. It takes bytes, since one emoji makes a string four times as big."""
    pattern, cuts = re.compile(tags.pattern.encode()), [0]
    # In slices, because a search lets no other thread run. No tag has a `<` inside it.
    while (cut := data.find(b"<", cuts[-1] + _SLICE)) > 0:
        cuts.append(cut)
    spans = list(pairwise([*cuts, len(data)]))
    if not any(pattern.search(data, *span) for span in spans):
        return None
    return b"".join(pattern.sub(_SPACED.encode(), data[start:end]) for start, end in spans)


def _in_message(message: Any, tags: re.Pattern[str]) -> Any:
    """The tags that appear only once the server has joined the parts and decoded the arguments."""
    if not isinstance(message, dict):
        return message
    if isinstance(parts := message.get("content"), list):
        texts = [as_text(as_object(part).get("text")) for part in parts]
        if tags.search("".join(texts)):
            pairs = zip(parts, texts, strict=True)
            apart = [part | {"text": f"{text} "} if text else part for part, text in pairs]
            message = message | {"content": apart}
    if (calls := message.get("tool_calls")) and calls == as_objects(calls):
        message = message | {"tool_calls": [_in_call(call, tags) for call in calls]}
    return message


def _in_call(call: dict[str, Any], tags: re.Pattern[str]) -> dict[str, Any]:
    if isinstance(function := call.get("function"), dict):
        call = call | {"function": _in_call(function, tags)}
    if "\\u00" in as_text(arguments := call.get("arguments", "")):
        # Arguments that do not decode reach the prompt as they are written.
        with contextlib.suppress(ValueError, RecursionError):
            text, found = tags.subn(_SPACED, json.dumps(json.loads(arguments), ensure_ascii=False))
            if found:
                return call | {"arguments": whole_characters(text)}
    return call
