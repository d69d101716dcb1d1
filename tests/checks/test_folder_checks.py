"""The checks that read a model's folder, on odd folders and given fits. No model runs here."""

import json
import os
import shutil
import subprocess
import sys
from collections import deque

import numpy as np
import pytest

from sampleguard.checks import reference
from sampleguard.doctor.display import run_doctor
from sampleguard.models.export import faults_in
from sampleguard.models.vocabulary import Vocabulary
from sampleguard.reference.reading import Reader
from sampleguard.settings import Settings
from tests.support import models
from tests.support.programs import command

TOKENS = ["Ċ", "Ġ", "a", "b", "Ġa", "Ġb", "Ġthe", "<think>", "</think>"]


@pytest.fixture
def folder(tmp_path):
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    vocab = {name: at for at, name in enumerate(TOKENS)}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": vocab[name], "content": name} | flags for name in TOKENS[-2:]],
        "pre_tokenizer": level,
        "model": {"type": "BPE", "vocab": vocab, "merges": [["Ġ", "a"], ["Ġ", "b"]]},
    }
    files = {
        "tokenizer.json": json.dumps(tokenizer),
        "chat_template.jinja": "{{ messages[0].content }}",
        "generation_config.json": "{}",
        "config.json": '{"hidden_size": 8}',
        "openvino_model.xml": "",
    }
    (path := tmp_path / "models" / "smol").mkdir(parents=True)
    for name, text in files.items():
        (path / name).write_text(text, "utf-8")
    return path


class Recites:
    """A model that writes these tokens after a prompt of one, and is lost after any others."""

    def __init__(self, tokens):
        self.tokens = tokens

    def start(self, tokens, kept=1):
        self.seen = []
        return deque((self.feed([each])[0] for each in tokens), kept)

    def feed(self, tokens):
        self.seen += tokens
        said = self.seen[1:]
        follows = said == self.tokens[: len(said)] and self.tokens[len(said) :]
        return 9 * np.eye(len(TOKENS))[[follows[0] if follows else TOKENS.index("Ġthe")]]


@pytest.mark.parametrize("start", ["a", "Ġa", "Ċ Ċ a", "Ċ Ġa", "<think> Ċ </think> Ċ a"])
def test_what_a_server_strips_from_the_start_of_a_reply_is_put_back(folder, start):
    written, context = [TOKENS.index(each) for each in f"{start} Ġb Ġa".split()], [0]
    read = Reader(Recites(written), Vocabulary(folder)).read(context, "a b a", 0.25)
    assert [logits.max() - logits[token] for logits, token in read] == [0, 0]
    assert context[1:] == written


@pytest.mark.parametrize("module", ["reference.model", "demo.engine"])
def test_openvinos_usage_reporting_is_not_loaded(module):
    code = f"import sys, sampleguard.{module}; print(sys.modules.get('openvino_telemetry'))"
    silent = os.environ | {"CI": "true"}  # With this it sends nothing, should it be loaded.
    assert subprocess.check_output([sys.executable, "-c", code], env=silent).strip() == b"None"


@pytest.fixture
def sampler(server, folder, tmp_path, monkeypatch):
    """The doctor's report, where the reference agrees with all text and finds `fit`."""

    async def run(defaults="{}", **fit):
        plain = {"temperature": 0.7, "top_k": 1 << 31, "top_p": 1, "repetition_penalty": 1}

        async def child(_, request):
            asked = request.get("asked", {})
            found = {
                name: {
                    "value": it,
                    "range": [it, it],
                    "refutes": asked.get(name, it) not in (it, 0),
                }
                for name, it in (plain | fit).items()
            }
            return {"margins": [0] * 512, "fit": found}

        monkeypatch.setattr(reference, "ask_child", child)
        (policies := tmp_path / "policies").mkdir()
        (policies / "mine.yaml").write_text(f'match: "*"\ndefaults: {defaults}')
        upstream = await server("vllm", ["smol"], models.healthy)
        settings = Settings(upstream=upstream.url, models=folder.parent, policies=policies)
        return await run_doctor(settings, None, 256, only=["sampler"])

    return run


async def test_a_template_that_raises_is_named(sampler, folder):
    (folder / "chat_template.jinja").write_text("{{ messages | unheard_of if messages }}")
    row, _ = (await sampler()).checks
    assert (row.guarded.verdict, "unheard_of" in row.guarded.evidence) == ("inconclusive", True)


@pytest.mark.parametrize(
    ("top_k", "verdict", "words"),
    [(20, "broken", "top_k 20, which the sample rules out"), (0, "works", "top_k 0, no figure")],
)
async def test_a_top_k_that_is_off_is_not_put_down_to_too_few_tokens(
    sampler, top_k, verdict, words
):
    _, row = (await sampler(f"{{top_k: {top_k}}}")).checks
    assert (row.guarded.verdict, words in row.guarded.evidence) == (verdict, True)


async def test_greedy_text_is_no_fault_under_a_policy_with_a_tiny_top_p(sampler):
    _, row = (await sampler("{top_p: 0.01}", temperature=0.02, top_p=0.01)).checks
    assert row.guarded.verdict == "inconclusive"


async def test_a_server_that_does_not_sample_gets_the_remedy_for_that(sampler):
    _, row = (await sampler(temperature=0.02)).checks
    assert (row.guarded.verdict, row.guarded.finding.kind) == ("broken", "frozen")
    assert "No proxy can fix this" not in row.remedy


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("config.json", "8", "9", "another model"),
        ("config.json", '{"hidden_size": 8}', "[]", "another model"),
        ("config.json", "hidden_size", "text_config", "another model"),
        ("tokenizer.json", "the", "thy", "another vocabulary"),
    ],
)
async def test_another_models_folder_is_an_error(server, folder, tmp_path, name, old, new, cause):
    other = shutil.copytree(folder, tmp_path / "other")
    (other / name).write_text((folder / name).read_text().replace(old, new))
    upstream = await server("vllm", ["smol"], models.healthy)
    flags = ["--models", folder.parent, "--reference", other]
    result = await command("doctor", "--upstream", upstream.url, *flags)
    assert (result.returncode, cause in " ".join(result.stderr.split())) == (2, True)


async def test_the_json_report_has_the_figures(sampler):
    first, second = (await sampler()).as_json()["checks"]
    assert (first["measured"]["agreement"], second["measured"]["temperature"]) == (1, 0.7)


async def test_a_vision_export_may_bake_its_processors_template(folder):
    (folder / "chat_template.jinja").unlink()
    (folder / "tokenizer_config.json").write_text('{"chat_template": "of the tokenizer"}')
    (folder / "chat_template.json").write_text('{"chat_template": "of the processor"}')
    (folder / "openvino_tokenizer.xml").write_text('<chat_template value="of the processor" />')
    evidence, _ = await faults_in(folder, uses_baked_template=True)
    assert "template" not in evidence
