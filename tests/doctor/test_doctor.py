import json

import pytest

from tests.support import models
from tests.support.programs import command, free_port
from tests.support.servers import document

WORKS, BROKEN, UNSURE = ("works",) * 2, ("broken",) * 2, ("inconclusive",) * 2
FIXED = ("broken", "works")
ESSENTIAL = ("randomness", "seed", "greedy", "temperature", "top_k", "top_p", "stop", "max_tokens")


async def examine(upstream, *flags):
    result = await command("doctor", "--upstream", upstream.url, "--json", *flags)
    checks = json.loads(result.stdout)["checks"]
    return result.returncode, {check["name"]: (check["bare"], check["guarded"]) for check in checks}


@pytest.mark.parametrize(
    ("script", "status", "expected"),
    [
        (
            models.healthy,
            0,
            dict.fromkeys(ESSENTIAL, WORKS) | {"stop": FIXED, "logit_bias": BROKEN},
        ),
        (models.needs_a_seed, 0, {"randomness": FIXED, "seed": WORKS}),
        (models.fixed_seed, 1, {"randomness": BROKEN, "seed": BROKEN, "temperature": WORKS}),
        (models.ignores_seeds, 1, {"randomness": WORKS, "seed": BROKEN, "top_k": WORKS}),
        (
            models.always_greedy,
            1,
            {"randomness": BROKEN, "temperature": BROKEN, "greedy": WORKS}
            | dict.fromkeys(["seed", "top_k", "top_p", "min_p"], UNSURE),
        ),
        (models.nan_logits, 1, {"sane_output": BROKEN} | dict.fromkeys(ESSENTIAL, UNSURE)),
    ],
)
async def test_each_fault_shows_in_its_rows(server, script, status, expected):
    code, checks = await examine(await server(script=script))
    assert (code, {name: checks[name] for name in expected}) == (status, expected)


@pytest.mark.parametrize("field", ["top_k", "top_p", "min_p"])
async def test_one_dead_filter_is_told_from_the_others(server, field):
    def deaf(body):
        return models.healthy({name: value for name, value in body.items() if name != field})

    _, checks = await examine(await server(script=deaf))
    assert [name for name in ("top_k", "top_p", "min_p") if checks[name] != WORKS] == [field]
    assert checks[field] == BROKEN


async def test_a_value_that_the_policy_forces_cannot_be_judged(server, tmp_path):
    (tmp_path / "mine.yaml").write_text('match: "*"\nforce: {top_p: 0.9}')
    code, checks = await examine(await server(script=models.healthy), "--policies", tmp_path)
    assert (code, checks["top_p"]) == (0, ("works", "inconclusive"))


async def test_what_would_unload_openarc_is_reported_and_not_sent(server):
    upstream = await server("openarc", script=models.needs_a_seed)
    result = await command("doctor", "--upstream", upstream.url)
    shown = " ".join(result.stdout.split())
    assert "| greedy | broken: known to unload the model; not sent | works:" in shown
    assert "logit_bias: OpenArc ignores this." in shown
    assert all(probe.get("temperature", 1) > 0 for probe in upstream.probes)
    assert not upstream.bodies


async def test_it_exits_with_2_and_one_line_when_it_cannot_run(server):
    locked, empty = await server(), await server(models=[])
    locked.key = "right"
    lacking = await server(script=lambda _: document({"error": "No such\nmodel"}, 404))
    for flags, cause in (
        ([f"127.0.0.1:{free_port()}"], "connection refused"),
        ([locked.url, "--upstream-key", "wrong"], "refuses --upstream-key"),
        ([empty.url], "lists no model"),
        ([lacking.url, "--model", "other"], "No such model"),
    ):
        result = await command("doctor", "--upstream", *flags)
        assert (result.returncode, result.stderr.count("\n"), result.stdout) == (2, 1, "")
        assert cause in result.stderr


async def test_check_runs_only_those_named_and_what_they_need(server):
    upstream = await server(script=models.healthy)
    _, checks = await examine(upstream, "--check", "seed", "--check", "sampler")
    assert checks == {"temperature": WORKS, "seed": WORKS, "reference": UNSURE, "sampler": UNSURE}
    result = await command("doctor", "--upstream", upstream.url, "--check", "sampling")
    assert (result.returncode, "there is no check 'sampling'" in result.stderr) == (2, True)
