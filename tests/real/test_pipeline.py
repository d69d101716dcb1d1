"""The mission, on a real OpenVINO GenAI pipeline, through the openai SDK."""

import openai
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sampleguard.apis import CHAT
from sampleguard.backends import KINDS
from sampleguard.errors import ApiError
from sampleguard.policy import Library
from sampleguard.sampling import Request, make_plan
from sampleguard.sampling.fields import FIELD_OF
from tests.support.callers import HI, Caller, until
from tests.support.programs import sampleguard

pytestmark = pytest.mark.real

MODEL = "SmolLM2-135M-Instruct"
STORY = [{"role": "user", "content": "Tell me a story about a boat."}]
PINNED = 'match: "*"\nreproducible: pinned'


async def text(client, stream, **fields):
    reply = await client.chat.completions.create(
        model=MODEL, messages=STORY, max_tokens=24, stream=stream, **fields
    )
    if not stream:
        return reply.choices[0].message.content
    return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])


@pytest.fixture
async def clients(pipeline, proxy, session):
    guarded = await proxy(pipeline, backend="genai")
    async with Caller(session, pipeline).sdk() as bare, guarded.sdk() as sdk:
        await text(bare, False)  # A cold prompt cache gives other arithmetic than a warm one.
        yield bare, sdk


@pytest.mark.parametrize("stream", [False, True])
async def test_five_requests_give_one_text_bare_and_five_guarded(clients, stream):
    distinct = [len({await text(c, stream, temperature=1.2) for _ in range(5)}) for c in clients]
    assert distinct == [1, 5]


@pytest.mark.parametrize("stream", [False, True])
async def test_temperature_0_fails_bare_and_is_true_greedy_guarded(clients, stream):
    bare, guarded = clients
    with pytest.raises(
        openai.InternalServerError,
    ) as failure:
        await text(bare, stream, temperature=0)
    assert "strictly positive" in failure.value.response.text
    greedy = await text(bare, stream, extra_body={"do_sample": False})
    assert await text(guarded, stream, temperature=0) == greedy != ""


async def test_the_reported_seed_gives_the_same_reply(clients):
    _, guarded = clients
    first = await guarded.chat.completions.with_raw_response.create(
        model=MODEL, messages=STORY, max_tokens=24, temperature=1.2
    )
    again = await text(
        guarded, True, temperature=1.2, seed=int(first.headers["X-Sampleguard-Seed"])
    )
    assert again == first.parse().choices[0].message.content


LIBRARY = Library()
EDGES = [0, 1, -1, 2, -2, 1e-46, 1e-39, 1e-5, 0.99999999, 1.00000001, 1e39, 2**32, 2**64 - 1, 2**64]
NUMBERS = st.sampled_from(EDGES) | st.floats(-3, 3) | st.integers(-2, 100)
ANYTHING = st.one_of(
    *[NUMBERS] * 3,
    NUMBERS.map(str),
    st.floats(),
    st.integers(),
    st.none(),
    st.booleans(),
    st.text(max_size=3),
    st.just([]),
)


@settings(max_examples=3000)
@given(
    fields=st.dictionaries(st.sampled_from(sorted(FIELD_OF)), ANYTHING, max_size=4),
    model=st.sampled_from(["no-policy", "qwen3.8-27b", "gemma3"]),
    kind=st.sampled_from(["genai", "openarc"]),
)
def test_whatever_is_asked_is_refused_or_passes_the_real_validate(smollm2, fields, model, kind):
    from sampleguard.demo.engine import generation_config

    request = Request(
        CHAT, {"messages": HI, **fields}, KINDS[kind](), LIBRARY.policy_for(model), model
    )
    try:
        body = make_plan(request).body
    except ApiError as error:
        refused = error.param
    else:
        if kind == "openarc":  # It drops nulls, and these two fields.
            body = {
                k: v for k, v in body.items() if v is not None and k not in ("min_p", "do_sample")
            }
        generation_config(body)
        return
    assert refused in fields


def test_the_demo_shows_the_faults_and_their_cure(smollm2):
    result = sampleguard("demo", "--once")
    assert result.returncode == 0, result.stderr
    shown = " ".join(result.stdout.split())
    assert "randomness | broken: 1 distinct of 5 | works: 5 distinct of 5 |" in shown
    assert "seed | works: a seed repeats, and another differs | works: a seed repeats," in shown
    assert "| recall | works: " in shown
    assert "greedy | broken: HTTP 500: OpenVINO GenAI refused it | works" in shown


@pytest.mark.parametrize(
    ("fault", "kind"), [("always greedy", "frozen"), ("a seed ignored", "seed_ignored")]
)
async def test_the_canary_confirms_a_real_fault_after_one_request(engine, proxy, fault, kind):
    from tests.support import pipelines

    async with pipelines.serve(engine, fault) as url:
        caller = await proxy(url, backend="genai", no_canary=False)
        await caller.chat(max_tokens=1)
        assert await until(caller.findings, timeout=300) == {kind: "confirmed"}


async def test_real_nan_logits_are_refused_and_never_replayed(smollm2, proxy, tmp_path):
    from tests.support import pipelines

    async with pipelines.serve(pipelines.with_nan_logits(tmp_path)) as url:
        caller = await proxy(url, PINNED, backend="genai", no_canary=False)
        await caller.chat(max_tokens=12, temperature=0)
        assert await until(caller.findings, timeout=300) == {"degenerate": "confirmed"}
        for fields in ({"temperature": 0}, {"seed": 1, "top_k": 0}):
            refused = await caller.chat(max_tokens=12, **fields)
            assert (refused.status, refused.json["error"]["code"]) == (503, "model_broken")


async def test_a_pinned_seed_repeats_on_a_pipeline_that_ignores_seeds(engine, proxy):
    from tests.support import pipelines

    async with pipelines.serve(engine, "a seed ignored") as url:
        for policy, distinct in ((None, 3), (PINNED, 1)):
            async with (await proxy(url, policy, backend="genai")).sdk() as sdk:
                texts = {await text(sdk, at == 1, temperature=1.2, seed=7) for at in range(3)}
            assert len(texts) == distinct


async def test_a_real_model_that_is_computed_wrongly_is_confirmed(smollm2, proxy, tmp_path):
    from tests.support import pipelines

    async with pipelines.serve(pipelines.with_wrong_rotation(tmp_path)) as url:
        caller = await proxy(url, backend="genai", no_canary=False)
        assert (await caller.chat(max_tokens=12, temperature=0)).content.strip()
        assert await until(caller.findings, timeout=300) == {"miscomputed": "confirmed"}
