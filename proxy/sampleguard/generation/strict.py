"""Finds where a reply breaks a strict schema, and shows that to the model."""

from dataclasses import replace

from sampleguard.apis import CHAT
from sampleguard.apis.chat_body import answer_schema
from sampleguard.codec import Json, as_object, as_objects, as_text
from sampleguard.events import Delta
from sampleguard.reply.calls.arguments import offered_tools
from sampleguard.reply.schemas import mistake_in
from sampleguard.sampling import Request


def schemas_in(request: Request) -> Json:
    """Each strict tool's schema by its name, and the answer's under the empty name."""
    # Translation drops a tool's `strict`.
    asked = request.translation.asked if request.translation else request.body
    tools = [as_object(each.get("function", each)) for each in as_objects(asked.get("tools"))]
    names = {as_text(each.get("name")) for each in tools if each.get("strict")}
    schemas = {name: each for name, each in offered_tools(request.body).items() if name in names}
    of_responses = as_object(as_object(asked.get("text")).get("format"))
    of_messages = as_object(asked.get("output_config")).get("format") or asked.get("output_format")
    if as_object(as_object(asked.get("response_format")).get("json_schema")).get("strict"):
        schemas[""] = answer_schema(asked)
    elif wanted := as_object(of_responses if of_responses.get("strict") else of_messages):
        schemas[""] = wanted.get("schema", {})  # A format in Messages is always strict.
    return schemas


def mistake(reply: Delta, schemas: Json) -> str:
    """Empty if there is none, or the reply was cut."""
    texts = [(call.name or None, call.arguments) for call in reply.calls] or [("", reply.content)]
    found = (mistake_in(text, schemas[name]) for name, text in texts if name in schemas)
    return next(filter(None, found), "") if reply.finish in ("stop", "tool_calls") else ""


def corrected(request: Request, reply: Delta, mistake: str) -> Request:
    """The request, continued with the reply and what was wrong with it."""
    said = CHAT.text_of(Delta(content=reply.content, calls=reply.calls), whole=True, first=True)
    text = f"That was rejected. {mistake}. Write it again, with that value corrected."
    told = [{"role": "tool", "tool_call_id": call.id, "content": text} for call in reply.calls]
    turns = request.body.get(field := request.api.prompt_field)
    turns = turns if isinstance(turns, list) else [{"role": "user", "content": turns}]
    added = [said["message"], *(told or [{"role": "user", "content": text}])]
    return replace(request, body=request.body | {field: turns + added})
