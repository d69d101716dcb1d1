import pytest

from sampleguard.apis import CHAT
from sampleguard.backends import KINDS
from sampleguard.errors import ApiError
from sampleguard.policy import NO_POLICY
from sampleguard.sampling import Request, make_plan
from tests.support.callers import HI

POLICY = """
match: smol
defaults: {temperature: 0.7, top_p: 0.8, min_p: 0.05, presence_penalty: 1.5}
force: {top_k: 20}
clamp: {max_tokens: [1, 4096], top_p: [0.5, 0.9]}
"""


@pytest.fixture
def sent(pair):
    """What a server of this kind gets, less the model and the messages."""

    async def send(kind, policy=None, **fields):
        upstream, caller = await pair(kind, policy=policy)
        answer = await caller.chat(**fields)
        assert answer.status == 200, answer.body
        return {k: v for k, v in upstream.bodies[0].items() if k not in ("model", "messages")}

    return send


async def test_force_beats_the_caller_who_within_the_clamp_beats_the_defaults(sent):
    body = await sent("generic", POLICY, seed=1, top_k=5, temperature=1.2, top_p=1, min_p=None)
    assert body == {
        "seed": 1,
        "top_k": 20,
        "temperature": 1.2,
        "top_p": 0.9,
        "min_p": 0.05,
        "presence_penalty": 1.5,
        "max_tokens": 4096,
    }


@pytest.mark.parametrize("spelling", ["max_tokens", "max_completion_tokens", "n_predict"])
@pytest.mark.parametrize("limit", [-1, 9999])
@pytest.mark.parametrize("kind", ["generic", "openarc", "llama.cpp", "vllm"])
async def test_no_spelling_of_the_limit_gets_past_the_clamp(sent, kind, spelling, limit):
    body = await sent(kind, POLICY, **{spelling: limit})
    assert {body.get(name, 4096) for name in (spelling, "max_tokens")} == {4096}
    assert 4096 in body.values()


@pytest.mark.parametrize(
    "greedy",
    [
        {"temperature": 0},
        {"temperature": "0"},
        {"temperature": 9e-6},
        {"temperature": -1},
        {"top_k": 1},
        {"top_p": 0},
        {"top_p": 1e-46},
        {"do_sample": False},
    ],
)
@pytest.mark.parametrize(
    ("kind", "spelled"),
    [("openarc", {"temperature": 1, "top_k": 1}), ("ovms", {"temperature": 0})],
)
async def test_greedy_is_spelled_as_the_server_takes_it(sent, kind, spelled, greedy):
    body = await sent(kind, **greedy)
    assert spelled.items() <= body.items()
    assert "seed" not in body
    assert body.get("top_p", 1) == 1


async def test_a_forced_top_k_cannot_undo_temperature_0(sent):
    body = await sent("openarc", POLICY, temperature=0, frequency_penalty=0.5)
    assert body == {"temperature": 1, "top_k": 1, "frequency_penalty": 0.5, "max_tokens": 4096}


async def test_structured_output_gets_no_default_penalties(sent):
    body = await sent("vllm", POLICY, response_format={"type": "json_object"})
    assert "presence_penalty" not in body
    assert body["temperature"] == 0.7


async def test_a_default_that_the_server_ignores_or_rejects_is_not_sent(sent):
    assert "min_p" not in await sent("openarc", POLICY)
    assert "temperature" not in await sent("ovms", "match: smol\ndefaults: {temperature: 3}")


@pytest.mark.parametrize("seed", [{}, {"seed": None}, {"seed": -1}])
async def test_a_sampled_request_gets_a_fresh_seed_and_is_told_it(pair, seed):
    upstream, caller = await pair("openarc")
    told = [int((await caller.chat(**seed)).headers["X-Sampleguard-Seed"]) for _ in range(5)]
    assert [body["seed"] for body in upstream.bodies] == told
    assert len(set(told)) == 5
    assert all(0 < each < 2**31 for each in told)


async def test_a_seed_that_does_not_fit_is_hashed_the_same_way_for_ever(sent):
    seeds = [(await sent("openarc", seed=seed))["seed"] for seed in (7, 7 + 2**32, -7, 2**70)]
    assert seeds == [7, 1245776817, 889081144, 801360917]


async def test_vllm_gets_a_seed_only_if_the_policy_asks(sent):
    assert await sent("vllm") == {}
    assert "seed" in await sent("vllm", "match: smol\nrandom_seed: true")


@pytest.mark.parametrize(
    ("kind", "asked", "expected"),
    [
        ("openarc", {"top_k": -1}, {"top_k": 0}),
        ("ovms", {"top_k": 0}, {"top_k": -1}),
        ("openarc", {"max_tokens": -1}, {}),
        ("ovms", {"max_tokens": None, "stream": None}, {}),
        ("ovms", {"temperature": "0.7", "top_k": 40.0}, {"temperature": 0.7, "top_k": 40}),
        ("openarc", {"max_completion_tokens": 3, "max_tokens": 9}, {"max_tokens": 3}),
        ("ollama", {"max_completion_tokens": 3}, {"max_tokens": 3}),
        ("vllm", {"max_completion_tokens": 3}, {"max_completion_tokens": 3}),
        ("llama.cpp", {"repetition_penalty": 1.1}, {"repeat_penalty": 1.1}),
        ("vllm", {"repeat_penalty": 1.1}, {"repetition_penalty": 1.1}),
        ("openarc", {"temperature": 100, "top_p": 1e-9}, {"temperature": 100, "top_p": 1e-9}),
        ("generic", {"top_p": 1.5, "mirostat": [2]}, {"top_p": 1.5, "mirostat": [2]}),
    ],
)
async def test_values_are_respelled_only_where_the_server_needs_it(sent, kind, asked, expected):
    assert repr(await sent(kind, seed=1, **asked)) == repr({"seed": 1} | expected)


@pytest.mark.parametrize(
    "asked",
    [
        {"top_p": 1.5},
        {"top_k": 2**64},
        {"max_completion_tokens": 0},
        {"presence_penalty": 2.5},
        {"repetition_penalty": 1e-46},
        {"temperature": "hot"},
        {"temperature": "nan"},
        {"temperature": True},
        {"temperature": 10**400},
        {"seed": 1.5},
        {"stream": "perhaps"},
        {"stop": [1]},
        {"n": 0},
        {"model": 7},
        {"messages": "hi"},
        {"chat_template_kwargs": []},
    ],
)
async def test_what_cannot_be_respelled_is_refused_by_name(pair, asked):
    upstream, caller = await pair("openarc")
    answer, (field,) = await caller.chat(**asked), asked
    assert (answer.status, answer.error["param"], upstream.bodies) == (400, field, [])
    assert field in answer.error["message"]


async def test_each_change_shows_in_a_header_a_log_line_and_a_counter(pair, log):
    _, caller = await pair("openarc", "gemma-3-4b-it")
    answer = await caller.chat(
        top_k=-1, seed=1, min_p=0.1, logit_bias={"5": 1}, logprobs=False, n=1
    )
    changes = "temperature=1 (default), top_p=0.95 (default), top_k=0 (respelled)"
    assert answer.headers["X-Sampleguard-Changes"] == log[-1]["changes"] == changes
    assert answer.headers["X-Sampleguard-Policy"] == "gemma3; mode=non-thinking"
    assert answer.headers["X-Sampleguard-Ignored"] == "min_p, logit_bias"
    assert await caller.metric("changes_total", field="top_p", reason="default") == 1


async def test_strict_refuses_a_field_that_would_be_ignored_but_not_one_that_we_apply(pair):
    upstream, caller = await pair("openarc", strict=True)
    refused = await caller.chat(min_p=0.1)
    assert (refused.status, refused.error["param"], upstream.bodies) == (400, "min_p", [])
    assert (await caller.chat(stop="x", n=2, min_p=0, do_sample=False)).status == 200


@pytest.mark.parametrize("kind", KINDS)
def test_planning_leaves_the_callers_body_alone(kind):
    body = {"messages": HI, "temperature": 0, "think": False, "chat_template_kwargs": {"a": 1}}
    before = repr(body)
    make_plan(Request(CHAT, body, KINDS[kind](), NO_POLICY, "m"))
    assert repr(body) == before


def test_the_limit_on_stop_strings_holds_at_its_edge():
    def plan(stop):
        body = {"messages": HI, "stop": stop}
        return make_plan(Request(CHAT, body, KINDS["openarc"](), NO_POLICY, "m"))

    assert len(plan(["x" * 256] * 64).stops) == 64
    for stop in (["x"] * 65, "x" * 257):
        with pytest.raises(ApiError, match="at most 64 strings of 256"):
            plan(stop)
