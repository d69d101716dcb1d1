import json
import os

import pytest
import yaml
from aiohttp import web

from sampleguard.models.chat_template import ChatTemplate
from sampleguard.models.template_facts import facts_of
from tests.support.programs import command, sampleguard

TURN = "{% if add_generation_prompt %}<|im_start|>assistant\n"
SWITCHED = TURN + (
    "{% if enable_thinking is defined and enable_thinking is false %}<think>\n\n</think>"
    "{% else %}<think>\n{% endif %}{% endif %}"
)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "acme-tune[v2]").mkdir()
    config = {"do_sample": True, "temperature": 0.4, "top_k": 30, "max_new_tokens": 20}
    (folder / "generation_config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": SWITCHED}))
    return folder


@pytest.mark.parametrize("source", ["", "generation_config.json"])
def test_a_fine_tune_goes_from_import_to_check_to_explain(folder, tmp_path, source):
    imported = sampleguard("policy", "import", folder / source)
    assert imported.stderr == ""
    (tmp_path / "acme.yaml").write_text(imported.stdout)
    assert sampleguard("policy", "check", tmp_path).stdout == "No faults in 1 file.\n"
    shown = json.loads(sampleguard("explain", folder.name, "--policies", tmp_path, "--json").stdout)
    assert (shown["policy"], shown["thinking"]) == ("acme", True)
    assert (shown["request"]["temperature"], "max_tokens" in shown["request"]) == (0.4, False)
    listed = sampleguard("policy", "list", "--policies", tmp_path).stdout.splitlines()
    assert listed[1].split()[:3] == ["acme", "yours", "by_default"]


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        (TURN + "{% endif %}", {"when": "never"}),
        (SWITCHED, {"when": "by_default", "prefilled": True, "switch": "enable_thinking"}),
        (SWITCHED.replace("{% else %}<think>\n", ""), {"when": "by_default", "prefilled": False}),
        (TURN + "<think>\n{% endif %}", {"when": "always", "prefilled": True}),
        (
            TURN + "{% if thinking %}<think>{% endif %}{% endif %}",
            {"when": "on_request", "switch": "thinking"},
        ),
        (TURN + "{# no <think> here #}{% endif %}", {"when": "never"}),
    ],
)
def test_the_thinking_mode_is_read_from_the_chat_template(template, expected):
    assert expected.items() <= facts_of(ChatTemplate(template))["reasoning"].items()


ABOUT_FILE = {"X-Repo-Commit": "0" * 40, "ETag": "1" * 40}


async def import_from(start_server, config, home, token=""):
    """From a hub whose model has no file but the one that `config` answers for."""
    app = web.Application()
    app.router.add_get("/acme/tune/resolve/main/generation_config.json", config)
    hub = f"http://127.0.0.1:{(await start_server(app)).port}"
    env = os.environ | {"HF_ENDPOINT": hub, "HF_HOME": str(home), "HF_TOKEN": token}
    return await command("policy", "import", "acme/tune", env=env)


async def test_a_hub_id_is_fetched_and_a_model_that_cannot_sample_is_warned_of(
    aiohttp_server, tmp_path
):
    async def config(_):
        return web.json_response({"temperature": 0.6, "top_p": 7}, headers=ABOUT_FILE)

    result = await import_from(aiohttp_server, config, tmp_path)
    assert result.returncode == 0, result.stderr
    policy = yaml.safe_load(result.stdout)
    assert (policy["match"], policy["defaults"]) == ("tune", {"temperature": 0.6})
    assert "OpenArc can never sample" in result.stderr
    assert "top_p in generation_config.json is left out" in result.stderr


@pytest.mark.parametrize(
    ("status", "cause"), [(401, "set HF_TOKEN"), (403, "set HF_TOKEN"), (400, "answered 400")]
)
async def test_a_refusal_by_the_hub_is_one_line(aiohttp_server, tmp_path, status, cause):
    async def refuse(_):
        return web.Response(status=status)

    result = await import_from(aiohttp_server, refuse, tmp_path, "hf_secret")
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr
    assert "hf_secret" not in result.stderr


def test_a_source_that_cannot_be_read_is_one_line(folder, tmp_path):
    (folder / "generation_config.json").write_text("{")
    for source, cause in ((folder, "not valid JSON"), (tmp_path, "neither"), ("no", "no such")):
        result = sampleguard("policy", "import", source)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1)
        assert cause in result.stderr


def test_check_gives_every_fault_and_exits_with_1(tmp_path):
    (tmp_path / "a.yaml").write_text("mach: a\ndefaults: {top_p: 2}")
    result = sampleguard("policy", "check", tmp_path / "a.yaml", tmp_path / "absent.yaml")
    places = [line.removeprefix(f"{tmp_path}/").split()[0] for line in result.stderr.splitlines()]
    assert (result.returncode, places) == (1, ["a.yaml:1:", "a.yaml:2:", "absent.yaml:"])
