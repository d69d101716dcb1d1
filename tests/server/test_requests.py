import gzip
import json

import pytest
from yarl import URL

from tests.support.callers import HI
from tests.support.data import recordings
from tests.support.openarc import qwen3_5_template
from tests.support.servers import Reply, document, openarc_says, recorded

CHAT = "/v1/chat/completions"
GREEDY = json.dumps({"model": "smol", "messages": HI, "temperature": 0})


@pytest.mark.parametrize(
    "path",
    [
        "/chat/completions",
        "/v3/chat/completions",
        "/v1/chat/completions/",
        "/v1/chat/%63ompletions",
        "/v1/chat%2Fcompletions",
        "//v1//chat/./completions",
        "/v1/x/../chat/completions",
    ],
)
async def test_no_spelling_of_the_path_slips_past(pair, session, path):
    upstream, caller = await pair("openarc")
    async with session.post(URL(f"{caller.url}{path}?a=%20", encoded=True), data=GREEDY):
        assert upstream.bodies[0]["temperature"] == 1
    (request,) = (request for request in upstream.requests if request.method == "POST")
    assert (request.raw_path, request.content_type) == (f"{CHAT}?a=%20", "application/json")


@pytest.mark.parametrize(
    ("data", "headers"),
    [
        (gzip.compress(GREEDY.encode()), {"Content-Encoding": "gzip"}),
        (GREEDY.encode("utf-16"), {}),
        (GREEDY.encode("utf-8-sig"), {"Content-Type": "text/plain"}),
        (GREEDY.replace("temperature", "t\\u0065mperature"), {}),
        (GREEDY.replace("{", '{"temperature": 0.5,', 1), {}),
    ],
    ids=["gzip", "utf-16", "bom", "escaped key", "repeated key"],
)
async def test_no_spelling_of_the_body_slips_past(pair, data, headers):
    upstream, caller = await pair("openarc")
    await caller.send("POST", CHAT, data=data, headers=headers)
    assert upstream.bodies[0]["temperature"] == 1


@pytest.mark.parametrize(
    ("data", "param"),
    [
        (b"", None),
        (b"[]", None),
        (b'{"model": ', None),
        (b'{"model": "\xff"}', None),
        (b'{"temperature": NaN}', "temperature"),
        (b'{"top_p": 1e999}', "top_p"),
        (b'{"logit_bias": {"5": -Infinity}}', "logit_bias"),
    ],
)
async def test_a_body_that_is_no_json_object_is_refused(pair, data, param):
    upstream, caller = await pair()
    answer = await caller.send("POST", CHAT, data=data)
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, param, [])
    assert answer.error["type"] == "invalid_request_error"


async def test_half_an_emoji_is_replaced_and_a_whole_one_is_kept(pair):
    upstream, caller = await pair("openarc")
    answer = await caller.chat(messages=[{"role": "user", "content": "🧦 \ud83d"}], big=2**70)
    assert upstream.bodies[0]["messages"][0]["content"] == "🧦 \ufffd"
    assert upstream.bodies[0]["big"] == 2**70
    assert "messages=mended (half_character)" in answer.headers["X-Sampleguard-Changes"]


async def test_a_request_and_a_reply_that_need_no_change_keep_their_bytes(pair):
    reply = b'{ "choices": [{"message": {"content": " Hi ", "x": 1.50}, "finish_reason":"stop"}] }'
    upstream, caller = await pair(script=lambda _: Reply([reply]))
    body = b'{ "model": "smol", "seed":7, "messages": [], "z": 1.50 }'
    answer = await caller.send("POST", CHAT, data=body)
    assert (upstream.raw, answer.body) == (body, reply)


FATAL = [each for each in recordings("openarc") if each.get("model_loaded_afterwards") is False]
CLIENT_REQUESTS = recordings("client-requests")


@pytest.mark.parametrize("fatal", FATAL, ids=lambda each: each["about"])
async def test_nothing_that_unloaded_openarc_reaches_it(pair, fatal):
    asked = fatal["request"]["json"]
    upstream, caller = await pair("openarc", asked["model"])
    upstream.openarc.templates["qwen3.5-template"] = qwen3_5_template
    answer = await caller.post(fatal["request"]["path"], asked)
    assert upstream.openarc.loaded == [asked["model"]]
    if answer.status != 200:
        assert (answer.status, upstream.bodies) == (400, [])
        assert answer.error["param"] in asked


@pytest.mark.parametrize(("model", "template"), [("smol", None), ("qwen3.5-4b", qwen3_5_template)])
@pytest.mark.parametrize(
    "sent", CLIENT_REQUESTS, ids=lambda each: f"{each['client']}: {each['about']}"
)
async def test_what_client_libraries_send_is_answered_and_unloads_nothing(
    pair, sent, model, template
):
    upstream, caller = await pair("openarc", model, openarc_says("Six.", "</think>", "Twelve."))
    upstream.openarc.templates[model] = template
    headers = {"User-Agent": sent["user_agent"]}
    if sent["json"] is None:
        answer = await caller.get(sent["path"].replace("smol", model), headers=headers)
    else:
        answer = await caller.post(sent["path"], sent["json"] | {"model": model}, headers=headers)
    assert upstream.openarc.loaded == [model]
    wanted = (sent["json"] or {}).get("response_format") or {}
    if wanted.get("json_schema", {}).get("strict"):
        assert (answer.status, len(upstream.bodies)) == (422, 3)
        assert answer.error["message"].endswith("Twelve.")
    elif sent["path"].endswith("/completions"):
        assert answer.status == 200, answer.error
        assert answer.content.endswith("Twelve.")
    elif sent["json"]:
        assert answer.json["output"][-1]["content"][0]["text"].endswith("Twelve.")
    else:
        assert answer.status == 404  # OpenArc has no route for one model.


@pytest.mark.parametrize("name", ["return_tensors", "continue_final_message", "truncation", "self"])
async def test_arguments_of_apply_chat_template_are_refused_on_openarc(pair, name):
    _, caller = await pair("openarc")
    answer = await caller.chat(chat_template_kwargs={name: True})
    assert (answer.status, answer.error["param"]) == (400, "chat_template_kwargs")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("reply", "status", "message"),
    [
        (document({"detail": "It broke"}, 500), 500, "It broke"),
        (document({"detail": [{"loc": ["body", "x"], "msg": "bad"}]}, 422), 422, "x: bad"),
        (
            Reply([b'{"error": "It broke"}'], 400, {"Content-Type": "text/event-stream"}),
            400,
            "It broke",
        ),
        (document({"error": {"message": "It broke", "code": 429}}, 429), 429, "It broke"),
        (
            Reply([b"<h1>It broke</h1>"], 504, {"Content-Type": "text/html"}),
            504,
            "<h1>It broke</h1>",
        ),
        (document({"error": "It broke"}), 502, "It broke"),
        (Reply([b"It broke"]), 502, "The server's reply is not a JSON object."),
    ],
)
async def test_errors_have_openais_shape_whatever_the_server_sent(
    pair, stream, reply, status, message
):
    _, caller = await pair(script=lambda _: reply)
    answer = await caller.chat(stream=stream)
    assert (answer.status, answer.headers["Content-Type"]) == (status, "application/json")
    assert answer.error.keys() == {"message", "type", "param", "code"}
    assert answer.error["message"] == message


async def test_openarcs_empty_stream_becomes_an_error(pair):
    (empty,) = (
        each for each in recordings("openarc") if each["about"] == "unknown model, streamed"
    )
    _, caller = await pair("openarc", script=lambda _: recorded(empty))
    unknown, known = await caller.chat(model="nope", stream=True), await caller.chat(stream=True)
    assert (unknown.status, unknown.error["code"]) == (404, "model_not_found")
    assert (known.status, known.error["code"]) == (502, "empty_reply")
