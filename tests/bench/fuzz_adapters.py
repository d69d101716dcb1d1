"""Coverage-guided fuzzing of the translation to chat and back. It needs `pip install atheris`.

python -m tests.bench.fuzz_adapters {responses,messages} -max_total_time=300
"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["sampleguard"]):
    from sampleguard.apis import MESSAGES, RESPONSES
    from sampleguard.backends import KINDS
    from sampleguard.codec import decode_request, encode
    from sampleguard.errors import ApiError
    from sampleguard.events import Call, Delta, Event, Usage, gather
    from sampleguard.policy import Library
    from sampleguard.sampling import Request, make_plan

from tests.support.data import recordings

LIBRARY = Library()
MODELS = ["none", "qwen3.8-27b", "gemma-2-9b", "gpt-oss-20b"]
SERVERS = [kind() for kind in KINDS.values()]
BODIES = {
    api: [each["json"] for each in recordings("agent-requests") if api.path in each["path"]]
    for api in (RESPONSES, MESSAGES)
}
SEARCH = {"execution": "client", "call_id": "b"}
CUSTOM = {"type": "custom", "name": "run", "format": {"type": "grammar", "definition": "a: B"}}
ITEMS = [
    {"type": "additional_tools", "tools": [{"type": "namespace", "name": "a", "tools": [CUSTOM]}]},
    {"role": "user", "content": "Hi"},
    {"type": "custom_tool_call", "call_id": "a", "name": "run", "input": "a"},
    {"type": "custom_tool_call_output", "call_id": "a", "output": "a"},
    {"type": "tool_search_call", "arguments": {}, **SEARCH},
    {"type": "tool_search_output", "tools": [CUSTOM], **SEARCH},
]
BODIES[RESPONSES] += [{"input": ITEMS, "tools": [{"type": "tool_search", **SEARCH}]}] * 4
ODD = [None, True, 0, -1, 2, 0.5, 1e308, 2**64, "", "\ud800", [], [[]], {}, [{}], ["a"]]
WORDS = """
    type role content text name namespace tools tool_choice input output arguments call_id id mode
    summary format schema source data url media_type image_url file_data tool_use_id is_error stream
    thinking budget_tokens effort reasoning max_tokens max_output_tokens stop_sequences include seed
    user assistant system developer function custom message function_call function_call_output
    custom_tool_call custom_tool_call_output item_reference allowed_tools input_image input_file
    refusal json_schema json_object web_search tool any none required enabled disabled image base64
    document tool_use tool_result tool_reference output_config chat_template_kwargs stop grammar
    definition additional_tools
""".split()  # noqa: SIM905
TEXTS = ["", "a", " ", "\n\n", '"', "\\", "data: ", "é", "\u2028", "\0", "😀"]
ARGUMENTS = ["", "{}", "[]", "null", '{"a":', '{"input":"a"}', '{"input":1}', '{"a":1e999}']
ARGUMENTS += ['{"input":"\\ud800"}', '{"a":NaN}', '{"a":%s}' % ("9" * 5000), "[" * 5000]
FINISHES = ["stop", "length", "tool_calls", "content_filter", "other"]


def mutated(value, draw):
    """The value with one part of it replaced, or added to."""
    if isinstance(value, dict) and draw.ConsumeIntInRange(0, 15):
        key = draw.PickValueInList([*value, draw.PickValueInList(WORDS)])
        return value | {key: mutated(value.get(key), draw)}
    if isinstance(value, list) and value and draw.ConsumeIntInRange(0, 7):
        at = draw.ConsumeIntInRange(0, len(value) - 1)
        return [*value[:at], mutated(value[at], draw), *value[at + draw.ConsumeBool() :]]
    word = draw.PickValueInList(WORDS)
    return draw.PickValueInList(ODD if draw.ConsumeBool() else [word, {"type": word}])


def reply(draw, names):
    events = []
    for _ in range(draw.ConsumeIntInRange(0, 6)):
        calls = tuple(
            Call(at, f"c{at}", draw.PickValueInList(names), draw.PickValueInList(ARGUMENTS))
            for at in range(draw.PickValueInList([0, 0, 1, 2]))
        )
        events.append(Event((Delta(0, *map(draw.PickValueInList, (TEXTS, TEXTS)), calls),)))
    ending = {"stop_reason": draw.PickValueInList([None, 7, "END"])}
    last = Delta(finish=draw.PickValueInList(FINISHES), raw_json=ending)
    details = {"prompt_tokens_details": {"cached_tokens": draw.PickValueInList(ODD)}}
    return [*events, Event((last,), Usage(9, 3, details))]


def check_stream(writer, events, draw):
    """Each frame is JSON under its own name, and the text is all there, in order."""
    data = b""
    for event in events:
        data += (writer.empty_event() if draw.ConsumeBool() else b"") + writer.write(event)
    data += writer.fail(ApiError(502, "Cut.", code="cut")) if draw.ConsumeBool() else writer.close()
    text = ""
    for frame in data.removesuffix(b"\n\n").split(b"\n\n"):
        name, line = frame.split(b"\n")
        document = json.loads(line.removeprefix(b"data: "), parse_int=str)
        assert name.decode() == f"event: {document['type']}"
        if document["type"] == "response.output_text.delta":
            text += document["delta"]
        elif document["type"] == "content_block_delta":
            text += document["delta"].get("text", "")
    assert text == gather(events).deltas[0].content


def exchange(api, draw):
    """A request is refused with a 400, or it can be sent and any reply to it can be written."""
    body = draw.PickValueInList(BODIES[api])
    for _ in range(draw.ConsumeIntInRange(0, 4)):
        body = mutated(body, draw)
    server, model = map(draw.PickValueInList, (SERVERS, MODELS))
    try:
        body, policy = decode_request(json.dumps(body).encode()).body, LIBRARY.policy_for(model)
        plan = make_plan(Request(api, body, server, policy, model, always_translate=True))
    except ApiError as error:
        assert error.status == 400  # noqa: PT017
        encode(api.error_body(error))
        return
    encode(plan.body)
    names = ["other", *(tool["function"]["name"] for tool in plan.body.get("tools", ()))]
    events = reply(draw, names)
    check_stream(api.translated_writer(plan.request.translation), events, draw)
    json.loads(api.translated_writer(api.translate(body)).whole(gather(events)), parse_int=str)


if __name__ == "__main__":
    target = {api.name: api for api in BODIES}[sys.argv.pop(1)]
    atheris.Setup(sys.argv, lambda data: exchange(target, atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()
