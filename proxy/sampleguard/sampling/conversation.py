"""Conversations that a chat template would refuse: repaired where the meaning is plain."""

import binascii
import json
import string
from itertools import groupby
from typing import Any

from sampleguard.codec import Json, as_object, as_objects, as_text, whole_characters
from sampleguard.errors import ApiError, refusal
from sampleguard.policy.schema import Template
from sampleguard.sampling.draft import Draft

_SYSTEM = ("system", "developer")
_BASE64 = f"{string.ascii_letters}{string.digits}+/".encode()
_IMAGE_MARKS = (
    b"\x89PNG",
    b"\xff\xd8\xff",
    b"GIF8",
    b"RIFF",
    b"BM",
    b"II*\0",
    b"MM\0*",
    b"P5",
    b"P6",
)


def text_of(message: Json) -> str:
    content = message.get("content")
    return as_text(content) or "\n".join(as_text(part.get("text")) for part in as_objects(content))


def instruct(draft: Draft, instruction: str, reason: str) -> None:
    """Add to the system message, or begin with one."""
    messages = list(draft.body.get("messages") or ())
    if not messages:
        return  # The request is at fault, and an instruction must not hide that.
    system = [at for at, each in enumerate(messages) if as_object(each).get("role") in _SYSTEM]
    if (
        system
        and draft.backend.needs_validation
        and draft.policy.settings.template.system == "first"
    ):
        # They will be merged in order, and the instruction belongs at the end.
        messages[system[-1]] = joined([messages[system[-1]], {"content": instruction}])
    elif 0 in system:
        messages[0] = joined([messages[0], {"content": instruction}])
    else:
        messages.insert(0, {"role": "system", "content": instruction})
    draft.put("messages", messages, reason, "instructed")


def joined(messages: list[Json]) -> Json:
    """One message that says what these say, in order."""
    if len(messages) == 1:
        return messages[0]
    contents = [content for message in messages if (content := message.get("content"))]
    if all(isinstance(content, str) for content in contents):
        return messages[0] | {"content": "\n\n".join(contents)}
    listed = (c if isinstance(c, list) else [{"type": "text", "text": c}] for c in contents)
    return messages[0] | {"content": [part for parts in listed for part in parts]}


def fit_template(draft: Draft) -> str | None:
    """Returns the prompt, where the template is at hand."""
    if not draft.backend.needs_validation:
        return None
    given, template = draft.body.get("messages"), draft.policy.settings.template
    if not given:
        raise _refuse("'messages' must hold at least one message")
    messages: list[Json] = []
    for at, message in enumerate(given):
        before = messages[-1]["role"] if messages else None
        messages.append(_fit_message(f"messages[{at}]", message, before, template))

    if template.system == "first":
        system = [message for message in messages if message["role"] == "system"]
        rest = [message for message in messages if message["role"] != "system"]
        messages = [joined(system), *rest] if system else rest
    if template.needs_user and not any(map(_is_question, messages)):
        raise _refuse("This model's chat template needs a user message")
    if template.alternate:
        messages = _alternating(messages)
    draft.put("messages", messages, "template", "mended")
    return None


def _fit_message(where: str, message: Any, before: str | None, template: Template) -> Json:
    if not isinstance(message, dict):
        raise _refuse(f"{where} must be an object")
    role = message.get("role")
    if role is None and "role" in message and before in ("user", "tool"):
        role = "assistant"  # An SDK builds this from a stream that never named the role.
    if not as_text(role):
        raise _refuse(f"{where} needs a role")
    if template.roles and role not in template.roles:
        if role not in _SYSTEM:
            roles = ", ".join(template.roles)
            raise _refuse(f"{where} has a role that this model's template lacks; it has {roles}")
        role = "system" if "system" in template.roles else "user"
    for part in as_objects(message.get("content")):
        _check_image(where, as_text(as_object(part.get("image_url")).get("url")))

    fitted: Json = message | {"role": role}
    if calls := message.get("tool_calls"):
        if calls != as_objects(calls):
            raise _refuse(f"{where}.tool_calls must be a list of objects")
        fitted["tool_calls"] = [_fit_call(where, call, template) for call in calls]
    return fitted


def _fit_call(where: str, call: Json, template: Template) -> Json:
    function = as_object(call.get("function"))
    if not as_text(function.get("name")):
        raise _refuse(f"A tool call in {where} needs a function with a name")
    arguments = parsed = function.get("arguments")
    if arguments is None or (isinstance(arguments, str) and arguments.strip() in ("", "null")):
        arguments = parsed = "{}"
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments)
            # The server decodes these too, and would find the half character that was escaped here.
            if (whole := whole_characters(parsed)) != parsed:
                arguments = json.dumps(whole)
        except RecursionError:
            raise _refuse(f"A tool call's arguments in {where} are nested too deeply") from None
        except ValueError as error:
            if not isinstance(error, json.JSONDecodeError):
                raise _refuse(f"A tool call in {where} has a number that is too long") from None
    if template.tool_arguments == "object" and not isinstance(parsed, dict):
        raise _refuse(f"The arguments of a tool call in {where} must be a JSON object")
    return call | {"function": function | {"arguments": arguments}}


def _check_image(where: str, url: str) -> None:
    if not url.startswith("data:image/"):
        return
    if not url.isascii():
        raise _refuse(f"An image in {where} is not valid base64")
    text = url.partition(",")[2].encode()
    # Text that is plainly base64 need not be decoded past its first bytes.
    plain = len(text) % 4 == 0 and len(text) > 64 and not text[:-4].translate(None, _BASE64)
    try:
        data = binascii.a2b_base64(text[:32] + text[-4:] if plain else text)
    except ValueError:
        raise _refuse(f"An image in {where} is not valid base64") from None
    if not data.startswith(_IMAGE_MARKS) and data[4:8] != b"ftyp":
        raise _refuse(f"An image in {where} is not a PNG, JPEG, GIF, WebP, BMP, TIFF or AVIF file")


def _is_question(message: Json) -> bool:
    """Templates take a user message that is only a tool's result for that tool's turn."""
    text = text_of(message).strip()
    is_result = text.startswith("<tool_response>") and text.endswith("</tool_response>")
    return bool(message["role"] == "user" and not is_result)


def _alternating(messages: list[Json]) -> list[Json]:
    turns = []
    for role, group in groupby(messages, lambda message: message["role"]):
        run = list(group)
        plain = role in ("user", "assistant") and not any(m.get("tool_calls") for m in run[1:])
        turns += [joined(run)] if plain else run
    first = next((at for at, turn in enumerate(turns) if turn["role"] != "system"), None)
    if first is not None and turns[first]["role"] == "assistant":
        turns.insert(first, {"role": "user", "content": ""})  # A greeting, as role-play opens.
    return turns


def _refuse(cause: str) -> ApiError:
    return refusal("messages", f"{cause}.")
