"""A model's own files, found in each way and laid under the policies."""

import gc
import json
import weakref

import pytest
from aiohttp import web

from sampleguard.models.chat_template import ChatTemplate
from sampleguard.models.template_facts import needs_of
from tests.support.callers import until
from tests.support.programs import command, sampleguard

TEMPLATE = "{% for m in messages %}{{ m.content }}{% endfor %}"
CONFIG = {"do_sample": True, "temperature": 0.4, "top_k": 30, "repetition_penalty": 1.1}


def write_model(folder, config=CONFIG, template=TEMPLATE):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "generation_config.json").write_text(json.dumps(config))
    (folder / "config.json").write_text('{"text_config": {"max_position_embeddings": 4096}}')
    (folder / "chat_template.jinja").write_text(template)
    return folder


async def sent(upstream, caller, *fields, **asked):
    assert (await caller.chat(**asked)).status == 200
    return [upstream.bodies[-1].get(field) for field in fields]


def warnings(log):
    return [line["event"] for line in log if line["log_level"] == "warning" and "model" in line]


@pytest.mark.parametrize("way", ["folder", "json", "yaml", "policy", "listed"])
async def test_an_unknown_fine_tune_gets_its_own_values(server, proxy, tmp_path, way):
    folder = write_model(tmp_path / ("coder" if way == "folder" else "acme-v2"))
    (tmp_path / "openarc_config.json").write_text(
        json.dumps({"models": {"coder": {"model_path": "acme-v2"}}}, indent="\t"), "utf-8-sig"
    )
    (tmp_path / "config.yaml").write_text("models: {coder: {load_config: {model_path: acme-v2}}}")
    upstream = await server("openarc", ["coder"])

    async def listing(_):
        return web.json_response({"models": [{"model_name": "coder", "path": str(folder)}]})

    if way == "listed":
        upstream.routes["/openarc/models"] = listing
    settings = {
        "folder": {"models": tmp_path},
        "json": {"models": tmp_path / "openarc_config.json"},
        "yaml": {"models": tmp_path / "config.yaml"},
        "policy": {"policy": f"match: coder\nmodel_folder: {folder}"},
        "listed": {},
    }
    caller = await proxy(upstream, **settings[way])
    assert await sent(upstream, caller, "temperature", "top_k") == [0.4, 30]


async def test_the_users_policy_comes_first_then_the_bundled_one_then_the_files(pair, tmp_path):
    write_model(tmp_path / "Qwen2.5-7B-Instruct")
    (config := tmp_path / "openarc.json").write_text(
        '{"models": {"default": {"model_path": "Qwen2.5-7B-Instruct"}}}'
    )
    mine = "match: default\ndefaults: {temperature: 0.2}"
    upstream, caller = await pair("openarc", "default", models=config, policy=mine)
    fields = ("temperature", "top_k", "repetition_penalty")
    assert await sent(upstream, caller, *fields) == [0.2, 20, 1.1]
    (model,) = (await caller.get("/sampleguard/status")).json["models"]
    facts = [tuple(fact.values()) for fact in model["facts"]]
    assert ("context", "4096 tokens", "config.json") in facts
    assert ("defaults", "temperature", "your policy mine") in facts
    assert ("defaults", "top_p, top_k", "the bundled policy qwen2.5") in facts
    assert b"generation_config.json" in (await caller.get("/sampleguard/")).body


async def test_the_files_are_read_again_when_the_model_is_loaded_again(pair, tmp_path):
    write_model(tmp_path / "smol")
    upstream, caller = await pair("openarc", models=tmp_path)
    await caller.chat()
    write_model(tmp_path / "smol", CONFIG | {"top_k": 7})
    assert await sent(upstream, caller, "top_k") == [30]
    upstream.openarc.reload("smol")

    async def renewed():
        return await sent(upstream, caller, "top_k") == [7]

    await until(renewed)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (None, None, "no such folder"),
        (
            "generation_config.json",
            '{"temperature": 0.',
            "generation_config.json is not valid JSON",
        ),
        ("config.json", "", "config.json is not valid JSON"),
        ("chat_template.jinja", "{% for m in messages %}", "does not compile"),
        (
            "chat_template.jinja",
            "version https://git-lfs.github.com/spec/v1",
            "Git LFS pointer, or is not UTF-8",
        ),
        ("chat_template.jinja", "\0".join(TEMPLATE), "Git LFS pointer, or is not UTF-8"),
    ],
)
async def test_damaged_files_give_one_warning_and_the_others_are_used(
    pair, tmp_path, log, name, text, cause
):
    if name:
        (write_model(tmp_path / "smol") / name).write_text(text)
    upstream, caller = await pair("openarc", models=tmp_path)
    top_k = None if name in (None, "", "generation_config.json") else 30
    for _ in range(2):
        assert await sent(upstream, caller, "top_k") == [top_k]
    assert sum(cause in warning for warning in warnings(log)) == 1
    assert cause in (await caller.get("/sampleguard/status")).json["models"][0]["advice"][0]


@pytest.mark.parametrize(("kind", "warned"), [("openarc", True), ("ovms", False)])
async def test_start_up_warns_where_do_sample_is_needed(pair, tmp_path, log, kind, warned):
    write_model(tmp_path / "smol", {"temperature": 0.4})
    await pair(kind, models=tmp_path)
    await until(lambda: any(line["event"] == "model" for line in log))
    assert any("do_sample" in warning for warning in warnings(log)) == warned


async def test_a_callers_name_cannot_lead_out_of_the_folder(server, proxy, tmp_path):
    write_model(tmp_path / "secret")
    (models := tmp_path / "models").mkdir()
    upstream = await server(models=[])
    caller = await proxy(upstream, models=models)
    for name in ("../secret", str(tmp_path / "secret"), "a\0b", "x" * 5000):
        assert await sent(upstream, caller, "top_k", model=name) == [None]


@pytest.mark.parametrize("text", [None, "{", "[]"])
def test_a_models_path_that_is_no_use_stops_start_up_with_one_line(tmp_path, text):
    if text:
        (tmp_path / "m.json").write_text(text)
    result = sampleguard("serve", "--upstream", "127.0.0.1:9", "--models", tmp_path / "m.json")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "--models" in result.stderr


async def test_explain_says_where_each_fact_came_from(tmp_path):
    write_model(tmp_path / "coder")
    shown = (await command("explain", "coder", "--models", tmp_path)).stdout
    rows = [" ".join(line.split()) for line in shown.splitlines()]
    assert "temperature default 0.4 always generation_config.json" in rows
    assert "thinks never the chat template" in rows
    assert "Give --models" in (await command("explain", "coder", "--backend", "openarc")).stdout


async def test_advice_fits_what_was_given(tmp_path):
    async def advice(models):
        shown = await command("explain", "coder", "--models", models, "--json")
        return " ".join(json.loads(shown.stdout)["advice"])

    folder = write_model(tmp_path / "coder", {"do_sample": True})
    assert "is one model's folder" in await advice(folder)
    assert "No sampling defaults" in (with_files := await advice(tmp_path))
    assert "--models" not in with_files


@pytest.mark.parametrize("way", ["flag", "policy", "import"])
def test_a_tilde_that_names_no_user_is_a_missing_folder(tmp_path, way):
    (tmp_path / "mine.yaml").write_text("match: coder\nmodel_folder: ~my-models/coder")
    line = {
        "flag": ["explain", "coder", "--models", "~my-models"],
        "policy": ["explain", "coder", "--policies", tmp_path, "--json"],
        "import": ["policy", "import", "~my-models/coder"],
    }
    result = sampleguard(*line[way])
    assert "there is no such" in result.stdout + result.stderr


def test_what_was_learnt_of_a_template_goes_with_it():
    template = ChatTemplate("{{ messages }}")
    assert needs_of(template) is needs_of(template)
    watched = weakref.ref(template)
    del template
    gc.collect()
    assert watched() is None
