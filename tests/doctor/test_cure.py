"""doctor --cure."""

import asyncio
import contextlib
import json
import os
import pty
import signal
import subprocess

import pytest

from sampleguard.models.folders import Folders
from tests.support import models
from tests.support.callers import until
from tests.support.programs import SAMPLEGUARD, command
from tests.support.sick import F16, F32, OWN, SDPA

DRAFT = {"draft_model_path": "/models/draft", "num_assistant_tokens": 3}
YAML = """\
# My models.
common: &common
    CACHE_MODE: OPTIMIZE_SPEED
models:
    smol:
        load_config:
            model_path: ${{HOME_OF_MODELS}}/smol  # On the fast disk.
            device: "GPU.1"
            runtime_config: {config}
    other:
        model_path: /models/other
        runtime_config: *common
"""


@contextlib.contextmanager
def doctor(model, **options):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits "ignore".
    line = list(map(str, [*SAMPLEGUARD, *model.doctor()]))
    with subprocess.Popen(line, text=True, **{"stdout": subprocess.PIPE} | options) as process:
        try:
            yield process
        finally:
            process.kill()


async def ended(process):
    shown, _ = await asyncio.to_thread(process.communicate, timeout=60)
    return process.returncode, shown


def stuck_in_first_trial(model):
    model.stick_in_first_trial(asyncio.Event())
    return until(lambda: model.loads and model.upstream.busy)


@pytest.mark.parametrize(
    ("needs", "fault", "loads"),
    [
        ({}, None, 0),
        (SDPA, models.miscomputed, 1),
        (F16, models.with_a_window(2000), 2),
        (F32, models.only_marks, 5),
    ],
)
async def test_it_stops_at_the_first_cure_and_writes_nothing(sick, needs, fault, loads):
    model = await sick(needs, fault)
    before = model.config.read_bytes()
    result = await command(*model.doctor())
    assert (result.returncode, len(model.loads)) == (0, loads)
    assert model.loaded == model.entry | {"runtime_config": OWN | needs}
    assert "callers will be interrupted" in result.stderr.splitlines()[0]
    assert model.config.read_bytes() == before
    assert ("It is cured" in result.stdout) == ("The cost:" in result.stdout) == bool(needs)
    for name, value in needs.items():
        assert f'+        "{name}": "{value}"' in result.stdout


async def test_after_a_fault_of_short_prompts_no_long_one_is_sent(sick):
    model = await sick(SDPA)
    await command(*model.doctor())
    assert max(map(models.prompt_tokens, model.upstream.probes)) < 100


@pytest.mark.parametrize("needs", [{}, SDPA])
async def test_write_leaves_files_that_recall_and_sample(sick, needs):
    model = await sick(needs, samples=False)
    before = {file: file.read_bytes() for file in (model.config, model.generation_config)}
    result = await command(*model.doctor("--write", "--json"))
    report = json.loads(result.stdout)
    assert (result.returncode, report["sound"]) == (0, True)
    written = json.loads(model.config.read_text())["models"]["smol"]
    assert model.loaded == written == model.entry | {"runtime_config": OWN | needs}
    assert json.loads(model.generation_config.read_text()) == {"eos_token_id": 2, "do_sample": True}
    assert len(report["changes"]) == 1 + len(needs)
    for file in (each for each in before if each.read_bytes() != before[each]):
        assert [each.read_bytes() for each in file.parent.glob("*.bak")] == [before[file]]


async def test_it_is_not_called_cured_while_it_cannot_sample(sick, state_home):
    model = await sick(SDPA, samples=False)
    state_home.write_text("A file, so that no folder of links can be made.")
    result = await command(*model.doctor())
    assert (result.returncode, "is cured" in result.stdout) == (1, False)
    assert '"do_sample": true' in result.stdout
    assert model.loaded["runtime_config"] == OWN | SDPA


@pytest.mark.parametrize("config", ["*common", "{CACHE_MODE: OPTIMIZE_SPEED}"])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
async def test_yaml_keeps_its_comments_variables_and_other_models(
    sick, tmp_path, monkeypatch, config, ending
):
    model, text = await sick(SDPA), YAML.format(config=config)
    monkeypatch.setenv("HOME_OF_MODELS", str(tmp_path))
    model.config = tmp_path / "config.yaml"
    model.config.write_text(text, newline=ending)
    assert (await command(*model.doctor("--write"))).returncode == 0
    after = model.config.read_bytes().decode().split(ending)
    assert [line for line in text.splitlines() if line not in after] == [
        f"            runtime_config: {config}"
    ]
    configs = [Folders(model.config).load_request(n)["runtime_config"] for n in ("smol", "other")]
    assert configs == [OWN | SDPA, OWN]


@pytest.mark.parametrize("answer", ["y", ""])
async def test_on_a_terminal_it_shows_the_change_and_asks(sick, answer):
    model, (ours, theirs), shown = await sick(SDPA), pty.openpty(), b""
    with doctor(model, stdin=theirs, stdout=theirs) as process:
        while b"[y/N]" not in shown:
            shown += await asyncio.wait_for(asyncio.to_thread(os.read, ours, 9999), 60)
        os.write(ours, f"{answer}\n".encode())
        assert (await ended(process))[0] == 0
    assert b'"ATTENTION_BACKEND": "SDPA"' in shown
    assert ("SDPA" in model.config.read_text()) == bool(answer)


async def test_a_cure_that_is_only_in_force_is_written(sick):
    model = await sick(SDPA)
    model.load(runtime_config=OWN | SDPA)
    assert (await command(*model.doctor("--write"))).returncode == 0
    assert json.loads(model.config.read_text())["models"]["smol"]["runtime_config"] == OWN | SDPA


async def test_several_cures_are_tried_together_and_a_failed_load_is_passed_over(sick):
    model = await sick(SDPA | F16)
    model.openarc.failing_loads = 1
    result = await command(*model.doctor())
    assert (result.returncode, "HTTP 500: Out of memory." in result.stdout) == (0, True)
    assert "INFERENCE_PRECISION_HINT" not in model.loaded["runtime_config"]


@pytest.mark.parametrize(
    ("needs", "keeps_draft"),
    [
        (SDPA, False),
        ({"draft_model_path": None}, False),
        (F16 | {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"}, True),
    ],
)
async def test_a_draft_model_goes_only_if_it_must(sick, needs, keeps_draft):
    model = await sick(needs, **DRAFT)
    result = await command(*model.doctor("--write"))
    assert (result.returncode, "load failed" in result.stdout) == (0, False)
    assert ("draft_model_path" in model.config.read_text()) == keeps_draft
    assert ("draft_model_path" in model.loaded) == keeps_draft


async def test_the_cpu_is_a_diagnosis_and_the_original_load_comes_back(sick):
    model = await sick({"device": "CPU"}, runtime_config={"MODEL_DISTRIBUTION_POLICY": "X"})
    result = await command(*model.doctor())
    assert (result.returncode, model.loaded) == (1, model.entry)
    assert "| on the CPU | works" in result.stdout
    assert "plugin or driver" in result.stdout


@pytest.mark.parametrize(
    ("path", "cause"), [("${NOT_SET_HERE}/smol", "${NOT_SET_HERE}"), ("elsewhere", "may not find")]
)
async def test_with_its_path_in_doubt_the_model_is_not_unloaded(sick, path, cause):
    model = await sick(SDPA)
    model.config.write_text(json.dumps({"models": {"smol": model.entry | {"model_path": path}}}))
    result = await command(*model.doctor())
    assert (result.returncode, model.openarc.operations) == (2, [])
    assert cause in result.stderr


async def test_it_stops_at_a_load_that_finds_no_model_and_gives_the_servers_reason(sick):
    model = await sick(SDPA)
    model.config.write_text(json.dumps({"models": {"smol": model.entry | {"model_path": "/m"}}}))
    result = await command(*model.doctor())
    assert (result.returncode, len(model.loads)) == (1, 2)
    assert "Could not find a model in the directory /m" in result.stdout
    assert "conversion" not in result.stdout


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
async def test_an_interrupted_cure_leaves_the_model_as_it_was(sick, sent):
    model = await sick(F16)
    with doctor(model) as process:
        await stuck_in_first_trial(model)
        process.send_signal(sent)
        code, shown = await ended(process)
    assert (code, "interrupted" in shown, model.loaded) == (1, True, model.entry)


async def test_a_terminal_that_closes_leaves_the_model_as_it_was(sick):
    model, (ours, theirs) = await sick(F16), pty.openpty()
    with doctor(model, stdout=theirs, stderr=theirs) as process:
        await stuck_in_first_trial(model)
        os.close(ours)  # Every write to the terminal now fails.
        process.send_signal(signal.SIGHUP)
        await ended(process)
    assert model.loaded == model.entry


async def test_a_file_that_cannot_be_written_does_not_hide_what_was_done(sick):
    model = await sick(SDPA)
    model.config = model.config.rename(model.config.with_stem("no room for a suffix" * 12))
    result = await command(*model.doctor("--write"))
    assert (result.returncode, model.loaded["runtime_config"]) == (1, OWN | SDPA)
    assert "SDPA | works" in result.stdout
    assert "cannot write" in result.stdout


# A terminal that closes sends SIGHUP twice: from the shell, and from the kernel.
@pytest.mark.parametrize("signals", [[signal.SIGINT], [signal.SIGHUP] * 2])
async def test_the_first_ctrl_c_or_a_hangup_does_not_interrupt_the_restore(sick, signals):
    def fault(body):
        if model.loaded["device"] == "CPU":
            model.upstream.load_gate = model.upstream.load_gate or asyncio.Event()
        return models.miscomputed(body)

    model = await sick({"nothing": "helps"}, fault)
    with doctor(model) as process:
        await until(lambda: model.upstream.load_gate and not model.openarc.listed)
        for each in signals:
            process.send_signal(each)
            await asyncio.sleep(0.3)  # Time for it to give up, if it would.
        model.upstream.load_gate.set()
        _, shown = await ended(process)
    assert (model.loaded, "It is loaded as it was" in shown) == (model.entry, True)


@pytest.mark.parametrize("shares_state", [True, False])
async def test_a_second_cure_does_not_take_a_trial_for_the_original(sick, tmp_path, shares_state):
    model, gate, first_probes = await sick({"nothing": "helps"}), asyncio.Event(), []

    async def fault(body):
        if model.loads and not first_probes:
            first_probes.append(body)
            await gate.wait()
        return models.miscomputed(body)

    model.fault = fault
    with doctor(model) as first:
        await until(lambda: first_probes)
        own = {} if shares_state else {"XDG_STATE_HOME": str(tmp_path / "another")}
        second = await command(*model.doctor(), env=os.environ | own)
        gate.set()
        await ended(first)
    assert (second.returncode, model.loaded) == (2 if shares_state else 1, model.entry)


async def test_if_it_cannot_restore_the_load_it_prints_the_command_that_does(sick):
    model = await sick(F16)
    model.openarc.failing_loads = 99
    result = await command(*model.doctor())
    assert (result.returncode, model.openarc.loaded) == (1, [])
    assert "Report this" not in result.stdout
    model.openarc.failing_loads = 0
    pasted = next(each for each in result.stderr.splitlines() if each.startswith("curl"))
    pasted = pasted.replace("sleep 5", "true")
    await asyncio.to_thread(subprocess.run, pasted, shell=True, capture_output=True)
    assert model.loaded == model.entry


async def test_without_a_load_request_it_changes_nothing(sick):
    model = await sick(SDPA)
    result = await command(*model.doctor()[:-2])
    assert (result.returncode, model.openarc.operations) == (2, [])
    assert "give --models" in result.stderr


@pytest.mark.parametrize(
    ("kind", "setting"),
    [
        ("ovms", "graph.pbtxt"),
        ("vllm", "--kv-cache-dtype bfloat16"),
        ("llama.cpp", "--flash-attn off"),
    ],
)
async def test_other_servers_get_the_settings_in_their_own_spelling(server, kind, setting):
    upstream = await server(kind, script=models.miscomputed)
    result = await command("doctor", "--cure", "--upstream", upstream.url)
    assert (result.returncode, setting in result.stdout) == (1, True)
    assert all("completions" in r.path for r in upstream.requests if r.method == "POST")
