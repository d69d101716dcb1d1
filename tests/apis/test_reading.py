import pytest
from hypothesis import given
from hypothesis import strategies as st

from sampleguard.apis import APIS, CHAT
from sampleguard.apis.reading import Reader
from sampleguard.codec import encode
from sampleguard.errors import ApiError
from sampleguard.events import gather

EVENTS = [
    ": ping",
    'data: {"choices": [{"delta": {"content": "十二"}}]}',
    'event: x\ndata:{"choices": [{"delta":\ndata: {"content": " 🧦"}, "finish_reason": "stop"}]}',
    "data: [DONE]",
]


def read(*chunks):
    reader = Reader(CHAT, streamed=True)
    return [event for chunk in chunks for event in reader.feed(chunk)] + list(reader.close())


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_stream_reads_the_same_cut_at_any_byte_and_keeps_its_bytes(newline):
    frames = [f"{event}\n\n".replace("\n", newline).encode() for event in EVENTS]
    data = b"".join(frames)
    cuts = [(data[:at], data[at:]) for at in range(len(data))] + [[bytes([b]) for b in data]]
    for chunks in cuts:
        events = read(*chunks)
        assert [event.raw for event in events] == frames[:-1]
        assert gather(events).deltas[0].content == "十二 🧦"


def test_a_stream_may_end_without_done_or_a_blank_line_once_every_choice_has_finished():
    assert gather(read("\n\n".join(EVENTS[:-1]).encode())).deltas[0].finish == "stop"


def test_an_event_that_fills_one_read_is_trimmed_as_any_other():
    data = b'data: {"choices": [{"delta": {"content": "A"}, "finish_reason": "stop"}]}\x0b\n\n'
    assert read(data) == read(data[:9], data[9:])


KEYS = (
    "choices delta message content tool_calls function arguments index usage type output "
    "finish_reason completion_tokens error response stop_reason"
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=2),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(KEYS.split()),
            inner,
            max_size=4,
        )
    ),
)


@given(JSON, st.booleans())
def test_whatever_json_a_server_sends_gives_events_or_an_api_error(document, streamed):
    for api in APIS:
        reader, data = Reader(api, streamed=streamed), encode(document)
        try:
            events = [
                *reader.feed(b"data: %s\n\ndata: [DONE]\n\n" % data if streamed else data),
                *reader.close(),
            ]
        except ApiError as error:
            status = error.status
        else:
            status = 200
            writer = api.writer({"stream_options": {"include_usage": True}})
            assert all(isinstance(writer.write(event), bytes) for event in events)
            assert isinstance(writer.whole(gather(events)), bytes)
        assert status in (200, 502)
