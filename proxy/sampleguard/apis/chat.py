"""The chat and completions APIs."""

from sampleguard.apis.choices import OURS_IN_MESSAGE, ChoicesApi, message_in, without
from sampleguard.codec import Json, as_count, as_object, as_objects, as_text, encode
from sampleguard.events import Call, Delta, Event, Usage


class Chat(ChoicesApi):
    name = "chat"
    path = "chat/completions"
    prompt_field = "messages"
    takes_aliases = True
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        if not whole and (token := _one_token(document, raw)):
            return token
        deltas, keep_raw = [], True
        for choice in as_objects(document.get("choices")):
            message = message_in(choice)
            content = as_text(message.get("content"))
            reasoning = as_text(message.get("reasoning_content"))
            if not reasoning and (reasoning := as_text(message.get("reasoning"))):
                keep_raw = False
            calls: tuple[Call, ...] = ()
            if "tool_calls" in message and (listed := as_objects(message["tool_calls"])):
                calls = tuple(map(_read_call, listed, range(len(listed))))
                keep_raw = keep_raw and (whole or not content)
            index, finish = as_count(choice.get("index")), as_text(choice.get("finish_reason"))
            deltas.append(Delta(index, content, reasoning, calls, finish or None, choice))
        return Event(tuple(deltas), _usage(document), document, raw if keep_raw else None, whole)

    def opens_well(self, delta: Delta) -> bool:
        return bool(message_in(delta.raw_json).get("role"))

    def text_of(self, delta: Delta, *, whole: bool, first: bool) -> Json:
        message: Json = {"role": "assistant"} if whole or first else {}
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        if whole or delta.content:
            message["content"] = delta.content or (None if delta.calls else "")
        if delta.calls:
            message["tool_calls"] = [_write_call(call, whole=whole) for call in delta.calls]
        message |= without(message_in(delta.raw_json), OURS_IN_MESSAGE)
        return {"message" if whole else "delta": message}


class Completions(ChoicesApi):
    name = "completions"
    path = "completions"
    prompt_field = "prompt"
    raw_prompt = True
    whole_object = chunk_object = "text_completion"

    def read(self, document: Json, raw: bytes, *, whole: bool) -> Event:
        deltas = []
        for choice in as_objects(document.get("choices")):
            index, finish = as_count(choice.get("index")), as_text(choice.get("finish_reason"))
            deltas.append(Delta(index, as_text(choice.get("text")), "", (), finish or None, choice))
        return Event(tuple(deltas), _usage(document), document, raw, whole)

    def text_of(self, delta: Delta, *, whole: bool, first: bool) -> Json:
        return {"text": delta.content}


def _one_token(document: Json, raw: bytes) -> Event | None:
    """The fast path, for an event that holds only text for choice 0. None for any other event."""
    try:
        (choice,) = document["choices"]
        ((field, text),) = choice["delta"].items()
    except (KeyError, TypeError, ValueError, AttributeError):
        return None
    more = choice.get("index") or choice.get("finish_reason") or document.get("usage")
    if more or type(text) is not str:
        return None
    if field == "content":
        return Event((Delta(0, text, "", (), None, choice),), None, document, raw)
    if field == "reasoning_content":
        return Event((Delta(0, "", text, (), None, choice),), None, document, raw)
    return None


def _usage(document: Json) -> Usage | None:
    usage = document.get("usage")
    if not usage or not isinstance(usage, dict):
        return None
    prompt, completion = usage.get("prompt_tokens"), usage.get("completion_tokens")
    cached = as_object(usage.get("prompt_tokens_details")).get("cached_tokens")
    return Usage(as_count(prompt), as_count(completion), usage, as_count(cached))


def _read_call(call: Json, position: int) -> Call:
    function = as_object(call.get("function"))
    arguments = function.get("arguments")
    return Call(
        index=as_count(call.get("index", position)),
        id=as_text(call.get("id")),
        name=as_text(function.get("name")),
        arguments=encode(arguments).decode() if isinstance(arguments, dict) else as_text(arguments),
        raw_json=call,
    )


def _write_call(call: Call, *, whole: bool) -> Json:
    written: Json = {} if whole else {"index": call.index}
    if call.id:
        written |= {"id": call.id, "type": "function"}
    if "function" in call.raw_json or call.name:
        name = {"name": call.name} if call.name or whole else {}
        written["function"] = name | {"arguments": call.arguments}
    return written | without(call.raw_json, {"index", "id", "function"})
