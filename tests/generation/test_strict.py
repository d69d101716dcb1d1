"""A strict schema or tool, on default settings and in each API."""

import json

import pytest

from tests.generation.test_retries import in_turn
from tests.support.callers import HI
from tests.support.servers import DONE, chunk, document, event, says, stream, whole

EVERY_API = pytest.mark.parametrize("api", ["chat/completions", "responses", "messages"])
BOTH_WAYS = pytest.mark.parametrize("streamed", [False, True])
SCHEMA = {
    "type": "object",
    "properties": {"priority": {"enum": ["low", "high"]}, "amount": {"type": "integer"}},
}
BAD, GOOD = '{"priority": "medium"}', '{"priority": "low"}'


def answer_in(api, strict=True, schema=SCHEMA):
    wanted = {"name": "ticket", "schema": schema, "strict": strict}
    return {
        "chat/completions": {"response_format": {"type": "json_schema", "json_schema": wanted}},
        "responses": {"text": {"format": {"type": "json_schema", **wanted}}},
        "messages": {"output_config": {"format": {"type": "json_schema", "schema": schema}}},
    }[api]


def tool_in(api, strict=True):
    tool = {"name": "pay", "strict": strict}
    forms = {
        "chat/completions": {"type": "function", "function": tool | {"parameters": SCHEMA}},
        "responses": tool | {"type": "function", "parameters": SCHEMA},
        "messages": tool | {"input_schema": SCHEMA},
    }
    return {"tools": [forms[api]]}


async def ask(caller, api, streamed=False, turns=HI, **fields):
    prompt = {"input": turns} if api == "responses" else {"messages": turns, "max_tokens": 9000}
    body = {"model": caller.model, "stream": streamed} | prompt | fields
    return await caller.post(f"/v1/{api}", body)


def calls(*amounts):
    made = [
        {
            "index": at,
            "id": f"c{at}",
            "function": {"name": "pay", "arguments": f'{{"amount": {n}}}'},
        }
        for at, n in enumerate(amounts)
    ]
    pieces = [chunk(tool_calls=[each]) for each in made]
    return lambda body: (
        stream(*pieces, chunk("tool_calls"), DONE)
        if body.get("stream")
        else whole("tool_calls", tool_calls=made)
    )


def error_of(answer):
    found = next(
        each for each in answer.events or [answer.json] if "error" in (*each, each.get("type"))
    )
    return found.get("error", found)


@EVERY_API
@pytest.mark.parametrize("temperature", [0, 1])
async def test_the_model_is_shown_its_answer_and_what_was_wrong(pair, api, temperature):
    upstream, caller = await pair(script=in_turn(says(BAD), says(GOOD)), translate=True)
    answer = await ask(caller, api, temperature=temperature, **answer_in(api))
    assert (answer.status, b"medium" in answer.body, b"low" in answer.body) == (200, False, True)
    assert answer.headers["X-Sampleguard-Retries"] == "1"
    assert "X-Sampleguard-Faults" not in answer.headers
    *asked, said, told = upstream.bodies[1]["messages"]
    assert (asked, said) == (HI, {"role": "assistant", "content": BAD})
    assert "$.priority: 'medium' is not one of ['low', 'high']" in told["content"]


@EVERY_API
@BOTH_WAYS
async def test_an_answer_that_still_fails_is_an_error(pair, log, api, streamed):
    upstream, caller = await pair(script=says(BAD[:9], BAD[9:]), translate=True)
    answer = await ask(caller, api, streamed, **answer_in(api))
    assert (answer.status, len(upstream.bodies)) == ((200, 1) if streamed else (422, 3))
    error = error_of(answer)
    assert error["code"] == "invalid_output"
    assert "$.priority" in error["message"]
    assert error["message"].endswith(BAD)
    for success in (b'"stop"', b"[DONE]", b"response.completed", b"end_turn"):
        assert success not in answer.body
    assert answer.headers.get("X-Sampleguard-Faults") == (None if streamed else "invalid_json")
    assert "medium" not in str(log) + (await caller.get("/sampleguard/status")).body.decode()


@EVERY_API
@BOTH_WAYS
@pytest.mark.parametrize("second", ["7", '"lots"'])
async def test_a_bad_call_is_asked_for_again_and_at_last_delivered(pair, api, streamed, second):
    upstream, caller = await pair(script=in_turn(calls('"lots"'), calls(second)), translate=True)
    answer, saved = await ask(caller, api, streamed, **tool_in(api)), second == "7"
    assert (answer.status, len(upstream.bodies)) == (200, 2 if saved else 3)
    assert (b"lots" in answer.body, b"invalid_output" in answer.body) == (not saved, False)
    assert answer.headers.get("X-Sampleguard-Faults") == (None if saved else "invalid_call")
    *_, said, told = upstream.bodies[1]["messages"]
    assert said["tool_calls"][0]["id"] == told["tool_call_id"]
    assert "$.amount: 'lots' is not of type 'integer'" in told["content"]


@pytest.mark.parametrize(
    ("policy", "script", "fields", "fault"),
    [
        (None, says(BAD), answer_in("chat/completions", strict=False), "invalid_json"),
        (None, calls('"lots"'), tool_in("chat/completions", strict=False), "invalid_call"),
        ("retries: 0", says(BAD), answer_in("chat/completions"), "invalid_json"),
        ("retries: 0", calls('"lots"'), tool_in("chat/completions"), "invalid_call"),
        (None, says(BAD[:9], finish="length"), answer_in("chat/completions"), "invalid_json"),
        (None, says(""), tool_in("chat/completions"), "empty"),
        (None, says(BAD), answer_in("chat/completions", schema={"$ref": "#"}), None),
    ],
)
async def test_what_is_delivered_at_once(pair, policy, script, fields, fault):
    upstream, caller = await pair(script=script, policy=policy and f"match: smol\n{policy}")
    answer = await caller.chat(**fields)
    assert (answer.status, len(upstream.bodies)) == (200, 1)
    assert answer.headers.get("X-Sampleguard-Faults") == fault


async def test_a_check_that_runs_out_of_time_is_no_failure(pair, monkeypatch):
    monkeypatch.setattr("sampleguard.reply.schemas._SECONDS", -1)
    _, caller = await pair(script=says(BAD))
    assert (await caller.chat(**answer_in("chat/completions"))).content == BAD


@BOTH_WAYS
async def test_a_failed_answer_is_not_pinned_and_a_corrected_one_is(pair, streamed):
    script = in_turn(*[says(BAD)] * 3, says(GOOD))
    upstream, caller = await pair(
        script=script, policy="match: smol\nreproducible: pinned\nretries: 1"
    )
    fields = {"seed": 1, "stream": streamed, **answer_in("chat/completions")}
    answers = [await caller.chat(**fields) for _ in range(3)]
    assert [each.status for each in answers] == [422, 200, 200]
    assert (answers[2].content, len(upstream.bodies)) == (GOOD, 4)


async def test_a_retry_that_the_server_refuses_does_not_let_the_bad_answer_through(pair):
    _, caller = await pair(script=in_turn(says("No."), lambda _: document({"error": "Long"}, 400)))
    answer = await caller.chat(**answer_in("chat/completions"))
    assert (answer.status, answer.error["code"]) == (422, "invalid_output")


def relayed(api, text):
    part = {"type": "text", "text": text}
    usage = {"input_tokens": 9, "output_tokens": 5}
    if api == "messages":
        reply = {"content": [part], "stop_reason": "end_turn", "usage": usage}
        frames = [
            {"type": "content_block_delta", "delta": part},
            {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
            {"type": "message_stop"},
        ]
    else:
        output = [{"type": "message", "content": [part]}]
        reply = {"status": "completed", "output": output, "usage": usage}
        frames = [
            {"type": "response.output_text.delta", "delta": text},
            {"type": "response.completed", "response": reply},
        ]
    return lambda body: stream(*map(event, frames)) if body["stream"] else document(reply)


@pytest.mark.parametrize("api", ["responses", "messages"])
async def test_a_relayed_answer_is_held_to_its_schema_too(pair, api):
    texts = (BAD, GOOD, GOOD, BAD)
    upstream, caller = await pair("vllm", script=in_turn(*(relayed(api, each) for each in texts)))
    saved, sound, broken, failed = [
        await ask(caller, api, streamed, **answer_in(api))
        for streamed in (False, True, True, False)
    ]
    assert saved.body == relayed(api, GOOD)({"stream": False}).pieces[0]
    assert "$.priority" in json.dumps(upstream.bodies[1])
    assert sound.body == b"".join(relayed(api, GOOD)({"stream": True}).pieces)
    assert error_of(broken)["code"] == error_of(failed)["code"] == "invalid_output"
    assert not any(each in broken.body for each in (b"response.completed", b"end_turn"))
    assert (failed.status, failed.headers["X-Sampleguard-Faults"]) == (422, "invalid_json")
