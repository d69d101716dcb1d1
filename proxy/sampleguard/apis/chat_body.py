"""What a chat request asks for, and the parts of which its messages are made."""

from typing import Any

from sampleguard.codec import Json, as_object, decode_object


def offers_tools(body: Json) -> bool:
    return bool(body.get("tools")) and body.get("tool_choice") != "none"


def forces_call(body: Json) -> bool:
    choice = body.get("tool_choice")
    return choice == "required" or isinstance(choice, dict)


def wants_json(body: Json) -> bool:
    return as_object(body.get("response_format")).get("type") in ("json_object", "json_schema")


def answer_schema(body: Json) -> Any:
    """The JSON Schema that the answer must follow. It is empty if the request gives none."""
    wanted = as_object(body.get("response_format"))
    given = wanted.get("json_schema") or wanted.get("schema") or {}
    # Servers also take a schema without OpenAI's wrapper, and one that is written as a string.
    if not as_object(given).keys() <= {"name", "description", "strict"} or isinstance(given, str):
        schema = as_object(given).get("schema", given)
        return (decode_object(schema) if isinstance(schema, str) else schema) or {}
    return {}


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


def file_part(data: str) -> Json:
    return {"type": "file", "file": {"file_data": data}}


def template_kwargs(body: Json) -> Json:
    return as_object(body.get("chat_template_kwargs"))
