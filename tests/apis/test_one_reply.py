"""One reply says the same in all three APIs, streamed or not, in the SDKs' own types."""

import json

import pytest
from anthropic.types import Message, RawMessageStreamEvent
from hypothesis import given
from hypothesis import strategies as st
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from sampleguard.apis import CHAT, MESSAGES, RESPONSES
from sampleguard.errors import ApiError
from sampleguard.events import Call, Delta, Event, Usage, gather
from tests.support.callers import HI, Answer

HEAD = {"id": "c1", "created": 1, "model": "m"}
RESPONSE_EVENT, MESSAGE_EVENT = TypeAdapter(ResponseStreamEvent), TypeAdapter(RawMessageStreamEvent)
TEXTS = st.text(min_size=1, max_size=5)
DELTAS = st.builds(Delta, content=TEXTS) | st.builds(Delta, reasoning=TEXTS)
ARGUMENTS = st.dictionaries(TEXTS, TEXTS | st.integers(-9, 9), max_size=2)


@st.composite
def replies(draw):
    """A reply's events, with None where the stream is silent."""
    given = draw(st.lists(ARGUMENTS, max_size=3))
    calls = tuple(Call(at, f"c{at}", f"tool{at}", json.dumps(a)) for at, a in enumerate(given))
    finish = "tool_calls" if calls else draw(st.sampled_from(["stop", "length"]))
    deltas = [*draw(st.lists(DELTAS | st.none(), max_size=8)), Delta(calls=calls, finish=finish)]
    events = [delta and Event((delta,), raw_json=HEAD) for delta in deltas]
    return [*events, Event(usage=Usage(9, len(deltas)), raw_json=HEAD)]


def writer_of(api):
    if api is CHAT:
        return api.writer({"model": "m", "stream_options": {"include_usage": True}})
    return api.translated_writer(api.translate({"model": "m", api.prompt_field: HI}))


def written(api, events):
    """The reply unstreamed, and streamed."""
    whole, writer = writer_of(api).whole(gather(list(filter(None, events)))), writer_of(api)
    frames = [writer.write(event) if event else writer.empty_event() for event in events]
    return Answer(200, {}, whole), Answer(200, {}, b"".join(frames) + writer.close())


def said_in_chat(answer):
    usage = answer.usage["prompt_tokens"], answer.usage["completion_tokens"]
    return *answer.parts(), answer.calls, usage


def said_in_response(response):
    texts = {"reasoning": "", "message": ""}
    calls = [[c.name, json.loads(c.arguments)] for c in response.output if c.type not in texts]
    for item in response.output:
        if item.type in texts:
            texts[item.type] += item.content[0].text
    finish = "length" if response.incomplete_details else "tool_calls" if calls else "stop"
    usage = response.usage.input_tokens, response.usage.output_tokens
    return texts["reasoning"], texts["message"], finish, calls, usage


def said_in_message(message):
    finishes = {"end_turn": "stop", "max_tokens": "length", "tool_use": "tool_calls"}
    return (
        "".join(block.thinking for block in message.content if block.type == "thinking"),
        "".join(block.text for block in message.content if block.type == "text"),
        finishes[message.stop_reason],
        [[block.name, block.input] for block in message.content if block.type == "tool_use"],
        (message.usage.input_tokens, message.usage.output_tokens),
    )


def response_from(documents):
    events = [RESPONSE_EVENT.validate_python(each) for each in documents]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[0].type == "response.created"
    final = events[-1].response
    assert [e.item for e in events if e.type == "response.output_item.done"] == final.output
    for at, item in enumerate(final.output):
        added, *between, _ = [e for e in events if getattr(e, "output_index", None) == at]
        assert (added.type, added.item.id) == ("response.output_item.added", item.id)
        assert {event.item_id for event in between} == {item.id}
        text = item.arguments if item.type == "function_call" else item.content[0].text
        assert "".join(event.delta for event in between if event.type.endswith("delta")) == text
    return final


def message_from(documents):
    events = [MESSAGE_EVENT.validate_python(each) for each in documents if each["type"] != "ping"]
    start, *blocks, ending, stop = events
    assert (documents[0]["type"], stop.type) == ("message_start", "message_stop")
    message, is_open = start.message, False
    for event in blocks:
        assert is_open == (event.type != "content_block_start")
        is_open = event.type != "content_block_stop"
        if event.type == "content_block_start":
            message.content.append(event.content_block)
        elif is_open and event.delta.type == "input_json_delta":
            message.content[-1].input = json.loads(event.delta.partial_json)
        elif is_open:
            block = message.content[-1]
            setattr(
                block, block.type, getattr(block, block.type) + getattr(event.delta, block.type)
            )
        assert event.index == len(message.content) - 1
    assert not is_open
    return message.model_copy(
        update={"stop_reason": ending.delta.stop_reason, "usage": ending.usage}
    )


@given(replies())
@pytest.mark.slow
def test_one_reply_says_the_same_everywhere(events):
    whole, streamed = written(CHAT, events)
    ChatCompletion.model_validate(whole.json)
    for chunk in streamed.events:
        ChatCompletionChunk.model_validate(chunk)
    said = said_in_chat(whole)
    assert said_in_chat(streamed) == said

    whole, streamed = written(RESPONSES, events)
    assert said_in_response(Response.model_validate(whole.json)) == said
    assert said_in_response(response_from(streamed.events)) == said

    whole, streamed = written(MESSAGES, events)
    assert said_in_message(Message.model_validate(whole.json)) == said
    assert said_in_message(message_from(streamed.events)) == said


def test_a_failed_response_ends_in_the_sdks_own_events():
    writer = writer_of(RESPONSES)
    frames = writer.write(Event((Delta(content="Half"),))) + writer.fail(ApiError(502, "Cut."))
    *_, error, failed = map(RESPONSE_EVENT.validate_python, Answer(200, {}, frames).events)
    assert (error.message, failed.response.error.message) == ("Cut.", "Cut.")
