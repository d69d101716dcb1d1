"""The checks that read a model's folder, on SmolLM2 in a real pipeline."""

import json
import shutil
import sys

import pytest

from sampleguard.checks import reference
from sampleguard.doctor.cure import cure
from sampleguard.doctor.display import run_doctor
from sampleguard.settings import Settings
from tests.support import exports
from tests.support.callers import until
from tests.support.sick import SDPA

pytestmark = pytest.mark.real


@pytest.fixture(scope="session")
def sound(smollm2, tmp_path_factory):
    return exports.export(tmp_path_factory.mktemp("sound") / "smol")


@pytest.fixture(scope="session")
def damaged(smollm2, tmp_path_factory):
    def without_an_mlp(name, weights):
        return weights * 0 if name == "blk.10.ffn_down.weight" else weights

    return exports.export(tmp_path_factory.mktemp("damaged") / "smol", without_an_mlp)


@pytest.fixture
def copy(sound, tmp_path):
    return exports.copy_of(sound, tmp_path / "smol")


@pytest.fixture
def examine(stack, engine, monkeypatch):
    """The rows of the doctor's report, for a server that runs the sound weights."""
    monkeypatch.setattr(reference, "_LONG_PROMPT", 200)

    async def run(folder, *checks, alter=dict, **options):
        url = await stack.enter_async_context(exports.serve(engine, "smol", alter))
        settings = Settings(upstream=url, backend="genai", models=folder.parent)
        report = await run_doctor(settings, None, 256, only=checks, **options)
        return {row.name: row for row in report.checks}

    return run


def edit(file, change):
    data = json.loads(file.read_text())
    file.write_text(json.dumps(change(data) or data))


async def test_a_sound_model_passes_and_a_halved_temperature_is_measured(
    examine, sound, monkeypatch
):
    def halves(body):
        return body | {"temperature": body.get("temperature", 1) / 2, "repetition_penalty": 1}

    monkeypatch.setattr(reference, "_SAMPLED_TOKENS", 600)
    rows = await examine(sound, "export", "sampler", alter=halves)
    assert [rows[name].guarded.verdict for name in rows] == ["works", "broken", "works"]
    assert rows["reference"].guarded.measured["agreement"] > 0.95
    assert "asked for temperature 0.7" in rows["sampler"].guarded.evidence
    assert rows["sampler"].guarded.measured["asked"] == {"temperature": 0.7}


async def test_a_damaged_model_fails_the_doctor_and_the_cure_goes_by_that(
    sound, damaged, engine, sick, monkeypatch, tmp_path
):
    from sampleguard.demo.engine import Engine

    async def by(which, body):
        text = []
        usage = which.generate(body, lambda piece: text.append(piece) or True)
        return exports.as_reply(body, "".join(text), usage)

    monkeypatch.setattr(reference, "_LONG_PROMPT", 200)
    faulty, model = Engine(damaged), await sick(SDPA)
    model.upstream.script = lambda body: by(engine if model.loads else faulty, body)
    shutil.copytree(sound, model.folder, dirs_exist_ok=True)
    report = await cure(
        Settings(upstream=model.upstream.url, models=model.config), None, 64, write=False
    )
    as_loaded, with_sdpa = report.tried.values()
    assert as_loaded.evidence.startswith("reference: the server chose a clearly worse token")
    assert (as_loaded.verdict, with_sdpa.verdict, report.sound) == ("broken", "works", True)
    assert "reference:" in with_sdpa.evidence


async def test_another_export_is_compared_with_no_verdict(examine, sound, damaged, monkeypatch):
    monkeypatch.setattr(reference, "_TOKENS", 192)
    result = (await examine(sound, "reference", other_export=damaged))["reference"].guarded
    assert result.verdict == "inconclusive"
    assert 0.5 < result.measured["agreement"] < 0.95


@pytest.mark.parametrize("lack", ["prompt", "input", "memory", "extra", "crash"])
async def test_what_the_reference_lacks_is_named_and_blames_nothing(
    examine, copy, monkeypatch, lack
):
    monkeypatch.setattr(reference, "_TOKENS", 1)
    xml = copy / "openvino_model.xml"
    if lack == "prompt":
        (copy / "chat_template.jinja").write_text("{{ messages[0].content }}")
    elif lack == "input":
        xml.write_text(xml.read_text().replace('names="beam_idx"', 'names="mystery"'))
    elif lack == "memory":
        with (copy / "more.bin").open("wb") as sparse:
            sparse.truncate(1 << 42)
    elif lack == "extra":
        monkeypatch.setitem(sys.modules, "openvino", None)
    else:
        xml.write_text("<net")
    result = (await examine(copy, "reference"))["reference"].guarded
    words = {
        "prompt": "prompt differs",
        "input": "mystery",
        "extra": ".[reference]",
        "crash": "failed",
    }
    assert (result.verdict, words.get(lack, lack) in result.evidence) == ("inconclusive", True)


def cut_short(folder):
    (folder / "openvino_model.bin").unlink()
    (folder / "openvino_model.bin").write_bytes(b"0" * 99)


def split_words(tokenizer):
    tokenizer["pre_tokenizer"]["pretokenizers"].insert(
        0, {"type": "Split", "pattern": {"String": "e"}, "behavior": "Isolated", "invert": False}
    )


FAULTS = {
    "<|im_end|>, which is no eos_token_id": lambda it: edit(
        it / "generation_config.json", lambda config: config | {"eos_token_id": 0}
    ),
    "no generation_config.json": lambda it: (it / "generation_config.json").unlink(),
    "template in openvino_tokenizer.xml": lambda it: (it / "chat_template.jinja").write_text("New"),
    "openvino_model.bin is cut short": cut_short,
    "Its tokenizer splits up": lambda it: edit(it / "tokenizer.json", split_words),
}


@pytest.mark.parametrize("evidence", FAULTS)
async def test_serve_finds_a_bad_export_at_its_load_and_still_serves_it(pair, copy, evidence):
    FAULTS[evidence](copy)
    _, caller = await pair(backend="genai", models=copy.parent)
    await until(caller.findings, 60)
    (found,) = (await caller.get("/sampleguard/status")).json["models"][0]["findings"]
    assert (found["kind"], found["severity"]) == ("bad_export", "warning")
    assert evidence in found["evidence"]
    assert (await caller.chat()).status == 200


async def test_the_doctor_finds_a_server_that_splits_text_otherwise(examine, sound):
    def spaced(body):
        (message,) = body["messages"]
        return body | {
            "messages": [message | {"content": message["content"].replace("_", " _ _ ")}]
        }

    row = (await examine(sound, "export", alter=spaced))["export"]
    assert (row.guarded.verdict, "convert_tokenizer" in row.remedy) == ("broken", True)
