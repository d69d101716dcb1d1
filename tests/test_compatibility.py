"""What users of the first release have on disk, or import, still works."""

import contextlib
import importlib
import inspect
import pkgutil
import sqlite3

import pytest

from sampleguard.apis import APIS, CHAT
from sampleguard.backends import KINDS, identify
from sampleguard.backends import Answer as ServerAnswer
from sampleguard.events import Delta
from sampleguard.policy import NO_POLICY, Library
from sampleguard.sampling import Request, make_plan
from tests.support.callers import HI, Answer
from tests.support.data import DATA, recordings

FOLDER = DATA / "format-1"
EXPORTS = {
    "apis": "APIS CHAT COMPLETIONS MESSAGES RESPONSES Api api_at plain_path",
    "backends": "KINDS Answer Answers Backend identify probes",
    "cli": "app main",
    "policy": "NO_POLICY Library Policy PolicyError",
    "reply": "Stage",
    "sampling": "Plan Request as_asked make_plan",
    "store": "Key Store StoreError store_at",
    **dict.fromkeys(["demo", "doctor", "generation", "server", "upstream", "watch"], ""),
}
PARAMETERS = {
    "apis.api_at": "raw_path",
    "apis.plain_path": "raw",
    "backends.Answer": "status body server",
    "backends.Backend": "answers",
    "backends.identify": "answers kind",
    "backends.probes": "kind",
    "policy.Library": "user_files",
    "policy.Policy": "layers settings plain thinking",
    "sampling.Plan": "request route body sampling mode changes ignored stream include_usage "
    "verbatim stops choices prompts budget unfence",
    "sampling.Request": "api body backend policy model",
    "sampling.as_asked": "request",
    "sampling.make_plan": "request fixed answer_now",
    "store.Key": "model digest",
    "store.store_at": "place days mib",
}


@pytest.mark.parametrize(
    "pinned", recordings("format-1/requests"), ids=lambda each: f"{each['kind']}: {each['about']}"
)
async def test_an_answer_that_the_first_release_pinned_is_replayed(pair, tmp_path, pinned):
    store, request = tmp_path / "answers.sqlite", pinned["request"]
    with contextlib.closing(sqlite3.connect(store)) as db:
        db.executescript((FOLDER / "answers.sql").read_text())
    upstream, caller = await pair(
        pinned["kind"],
        request["json"]["model"],
        policies=FOLDER / "policies",
        store=str(store),
        store_max_days=1_000_000,  # The answers keep the date on which they were stored.
    )
    answer = await caller.post(request["path"], request["json"], headers=request["headers"])
    assert (answer.headers.get("X-Sampleguard-Replay"), upstream.bodies) == ("hit", [])
    before = Answer(200, {}, pinned["answer"].encode())
    assert (answer.events or answer.json) == (before.events or before.json)


@pytest.mark.parametrize(("package", "names"), EXPORTS.items(), ids=list(EXPORTS))
def test_each_exported_name_still_imports(package, names):
    module = importlib.import_module(f"sampleguard.{package}")
    assert [name for name in names.split() if not hasattr(module, name)] == []


@pytest.mark.parametrize(("name", "released"), PARAMETERS.items(), ids=list(PARAMETERS))
def test_each_export_keeps_its_parameters_and_adds_only_optional_ones(name, released):
    names = released.split()
    parameters = inspect.signature(pkgutil.resolve_name(f"sampleguard.{name}")).parameters
    assert list(parameters)[: len(names)] == names
    assert all(each.default is not each.empty for each in list(parameters.values())[len(names) :])


def test_a_plan_says_whether_the_caller_wants_usage():
    def plan(**fields):
        body = {"messages": HI, "stream": True, **fields}
        return make_plan(Request(CHAT, body, KINDS["generic"](), NO_POLICY, "smol"))

    assert plan(stream_options={"include_usage": True}).include_usage
    assert not plan().include_usage


def test_a_request_can_be_planned_with_no_server():
    model = "qwen3.5-4b"
    body = {"model": model, "messages": HI, "temperature": 0}
    plan = make_plan(Request(CHAT, body, KINDS["openarc"](), Library().policy_for(model), model))
    assert (plan.body["temperature"], plan.body["top_k"]) == (1, 1)


def test_a_server_can_be_identified_from_its_answers():
    answers = {
        "/v1/models": ServerAnswer(200, {"data": [{"id": "smol", "owned_by": "vllm"}]}),
        "/version": ServerAnswer(200, {"version": "0.18.0"}),
    }
    found = identify(answers)
    assert (found.name, found.version, list(found.models)) == ("vllm", "0.18.0", ["smol"])


@pytest.mark.parametrize(
    ("kind", "released"),
    [
        ("generic", (False, False, True, True)),
        ("genai", (True, False, True, True)),
        ("openarc", (True, True, False, False)),
        ("vllm", (False, True, True, True)),
    ],
)
def test_attributes_that_the_proxy_no_longer_uses_keep_their_values(kind, released):
    backend = KINDS[kind]()
    with pytest.deprecated_call():
        names = ("fragile", "keys_gets", "keeps_connections", "streams_tool_calls")
        assert tuple(getattr(backend, name) for name in names) == released
        assert backend.needs_validation == KINDS[kind].fragile == released[0]
        assert backend.guesses_reasoning({}) == (kind == "openarc")
        assert not backend.guesses_reasoning({"tool_choice": "required"})
        stage = backend.unsplit({}, prefilled=False, sure=False, whole=True)
        assert [api.mended for api in APIS] == [True, True, False, False]
    forced = backend.thinks_unasked({"tool_choice": "required"})
    assert (forced, bool(stage)) == ((False, True) if kind == "openarc" else (None, False))
    if stage:
        assert stage.feed(Delta(reasoning="A", content="B"), last=True).content == "A</think>B"
