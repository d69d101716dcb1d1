"""Coverage-guided fuzzing of the parsers that we wrote. It needs `pip install atheris`.

python -m tests.bench.fuzz {sse,reasoning,calls,request} -max_total_time=120
"""

import json
import sys

import atheris

with atheris.instrument_imports(include=["sampleguard"]):
    from sampleguard.apis import APIS
    from sampleguard.apis.reading import Reader
    from sampleguard.backends import KINDS
    from sampleguard.codec import decode_request, encode
    from sampleguard.errors import ApiError
    from sampleguard.events import Delta, gather, join
    from sampleguard.policy import Library
    from sampleguard.reply.calls.formats import CALL_FORMATS
    from sampleguard.reply.formats import FORMATS
    from sampleguard.reply.reasoning import Split
    from sampleguard.reply.stop import Stop
    from sampleguard.reply.tables import Dividers
    from sampleguard.sampling import Request, make_plan
    from tests.support import calls as tool_calls

from tests.support.data import recordings

LIBRARY = Library()
MODELS = ["none", "qwen3.5-4b", "qwen3-8b", "gemma-2-9b", "gpt-oss-20b", "seed-oss-36b", "smollm2"]
SERVERS = [kind() for kind in KINDS.values()]
EXCHANGES = [each for name in ("openarc-thinking", "llama.cpp") for each in recordings(name)]
FRAMES = [f for each in EXCHANGES for f in each["response"]["body"].encode().split(b"\n\n")]
BODIES = [each["request"]["json"] for each in recordings("openarc") if "json" in each["request"]]
ODD = [None, True, 0, -1, 2, 0.5, 1e308, 2**64, "", "1", "none", "\ud800", [], [[]], {}, [{}]]
KEYS = ["thinking", "reasoning", "effort", "enable_thinking", "reasoning_effort", "tool_choice"]
KEYS += ["tools", "tool_calls", "function", "name", "arguments", "role", "content", "text", "type"]
KEYS += ["stream", "n", "stop", "prompt", "response_format", "image_url", "url", "index", "usage"]


def mutated(value, draw):
    """The value with one part of it replaced, or added to."""
    if isinstance(value, dict) and draw.ConsumeIntInRange(0, 7):
        key = draw.PickValueInList([*value, draw.PickValueInList(KEYS)])
        return value | {key: mutated(value.get(key), draw)}
    if isinstance(value, list) and value and draw.ConsumeIntInRange(0, 7):
        at = draw.ConsumeIntInRange(0, len(value) - 1)
        return [*value[:at], mutated(value[at], draw), *value[at + draw.ConsumeBool() :]]
    return draw.PickValueInList([*ODD, draw.ConsumeUnicodeNoSurrogates(4)])


def pieces(whole, draw):
    size = draw.ConsumeIntInRange(1, 40)
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def sse(draw):
    """However a stream is cut, it gives the same events, which can be written, or one error."""
    api, data = draw.PickValueInList([*APIS]), b""
    for _ in range(draw.ConsumeIntInRange(1, 6)):
        frame = draw.PickValueInList(FRAMES)
        if frame.startswith(b"data: {") and draw.ConsumeBool():
            frame = b"data: " + json.dumps(mutated(json.loads(frame[6:]), draw)).encode()
        data += frame + draw.ConsumeBytes(draw.ConsumeIntInRange(0, 2))
        data += draw.PickValueInList([b"\n\n", b"\n\n", b"\r\n\r\n", b"\r\r", b"\n"])

    def read(chunks):
        reader, events = Reader(api, streamed=True), []
        try:
            for chunk in chunks:
                events.extend(reader.feed(chunk))
            events.extend(reader.close())
        except ApiError as error:
            api.error_frame(error)
            return events, error.code
        return events, None

    events, failure = read([data])
    for chunks in (pieces(data, draw), data.replace(b"\n\n", b"\n\n\0\0\0").split(b"\0\0\0")):
        if b"".join(chunks) == data:
            assert repr(read(chunks)) == repr((events, failure)), chunks
    writer = api.writer({"stream_options": {"include_usage": True}})
    b"".join([*map(writer.write, events), writer.close()])
    writer.whole(gather(events))


def reasoning(draw):
    """However a text is cut, the stages give the same reply."""
    form = draw.PickValueInList(list(FORMATS.values()))
    words = sorted({marker for state in form.table.values() for marker in state.markers})
    words += [" ", "\n", "a", "END", "| a | b |\n", "|---|---| c |", "```"]
    prefilled, text = draw.ConsumeBool(), ""
    for _ in range(draw.ConsumeIntInRange(1, 12)):
        text += draw.PickValueInList(words)[: draw.ConsumeIntInRange(1, 40)]

    def run(parts):
        split = Split(form, prefilled=prefilled, thinks=True, whole=False)
        stages, out = [split, Stop(["END", " a"]), Dividers(lambda: None)], []
        for delta in [*(Delta(content=part) for part in parts), Delta(finish="length")]:
            for stage in stages:
                delta = stage.feed(delta, last=delta.finish is not None)
            out.append(delta)
            if delta.finish:
                break
        reply = join(out)
        # A stream that has met a stop string never sees the reasoning that Mistral may write later.
        return reply.content if reply.finish == "stop" else reply

    assert run([text]) == run(pieces(text, draw)) == run(text), text


def calls(draw):
    """However a text is cut, it gives the same calls. If it has none, none of it is lost."""
    finish, form = map(draw.PickValueInList, (["stop", "length"], ["think", "harmony"]))
    text, style = "", draw.PickValueInList([None, *CALL_FORMATS])
    for _ in range(draw.ConsumeIntInRange(1, 16)):
        word = draw.PickValueInList([*tool_calls.WORDS, None])
        text += word or draw.ConsumeUnicodeNoSurrogates(3)
    reply = tool_calls.read([text], finish, form, style=style)
    for parts in (text, pieces(text, draw)):
        assert tool_calls.read(parts, finish, form, style=style) == reply, (text, form, style)
    plain = finish == "stop" and form == "think" and "<think>" not in text
    if plain and not reply.calls and "control_token" not in reply.faults:
        assert reply.content == text, text


def request(draw):
    """A body is refused with a 4xx, or planned into one that can be sent."""
    body = draw.PickValueInList(BODIES)
    for _ in range(draw.ConsumeIntInRange(1, 5)):
        body = mutated(body, draw)
    data = json.dumps(body).encode()
    if not draw.ConsumeIntInRange(0, 7):
        at = draw.ConsumeIntInRange(0, len(data))
        data = data[:at] + draw.ConsumeBytes(3) + data[at + 1 :]
    api, server, model = map(draw.PickValueInList, ([*APIS], SERVERS, MODELS))
    try:
        asked = Request(api, decode_request(data).body, server, LIBRARY.policy_for(model), model)
        encode(make_plan(asked).body)
    except ApiError as error:
        assert 400 <= error.status < 500  # noqa: PT017
        encode(api.error_body(error))


if __name__ == "__main__":
    target = {each.__name__: each for each in (sse, reasoning, calls, request)}[sys.argv.pop(1)]
    atheris.Setup(sys.argv, lambda data: target(atheris.FuzzedDataProvider(data)))
    atheris.Fuzz()
