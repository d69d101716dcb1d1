import pytest

from tests.support.servers import document, says

CLAMP = 'match: "*"\nclamp: {max_tokens: [1, 8192]}'


def with_small_context(body):
    if body.get("max_tokens", 0) > 4000:
        cause = "Number of prompt tokens: 9 + max tokens value: 8192 exceeds model max length: 4096"
        return document({"error": cause}, 400)
    return says("Twelve")(body)


@pytest.mark.parametrize("kind", ["ovms", "vllm"])
@pytest.mark.parametrize("streamed", [False, True])
async def test_a_limit_that_the_proxy_adds_fails_no_request(pair, kind, streamed):
    _, caller = await pair(kind, script=with_small_context, policy=CLAMP)
    answer = await caller.chat(stream=streamed)
    assert answer.content == "Twelve"
    assert "max_tokens=removed (context)" in answer.headers["X-Sampleguard-Changes"]


async def test_other_errors_are_not_sent_again(pair):
    upstream, caller = await pair("ovms", policy=CLAMP)
    upstream.script = lambda _: document({"error": "No such role"}, 400)
    assert (await caller.chat()).status == 400
    assert len(upstream.bodies) == 1
