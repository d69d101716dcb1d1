import json

import pytest

from tests.support.programs import command, sampleguard


@pytest.mark.parametrize("kind", ["openarc", "ovms", "ollama"])
async def test_it_shows_the_very_body_that_the_proxy_sends(pair, kind):
    upstream, caller = await pair(kind, "OpenVINO/Qwen3.5-4B-int4-ov")
    body = caller.body(seed=2**40, max_completion_tokens=9, reasoning_effort="none", top_k=-1)
    await caller.post("/v1/chat/completions", body)
    flags = ["--backend", kind, "--request", json.dumps(body), "--json"]
    shown = json.loads((await command("explain", caller.model, *flags)).stdout)
    assert (shown["policy"], shown["thinking"]) == ("qwen3.5", False)
    assert [shown["request"]] == upstream.bodies


def test_each_field_has_the_callers_value_the_value_sent_and_the_rule():
    asked = '{"temperature": 0, "logit_bias": {"1": 2}, "a\\u001b[2J": 1}'
    result = sampleguard("explain", "gemma4-31b", "--backend", "openarc", "--request", asked)
    rows = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert "Policy gemma4" in rows
    assert "temperature 0 1 greedy, as this server takes it" in rows
    assert 'logit_bias {"1": 2} {"1": 2} ignored: it has no effect here' in rows
    assert "\x1b" not in result.stdout


def test_a_name_with_no_policy_is_told_how_to_get_one():
    assert (
        'match: "document-parser"\nextends: NAME'
        in sampleguard("explain", "document-parser").stdout
    )


@pytest.mark.parametrize(("asked", "cause"), [("{", "not valid JSON"), ('{"top_p": 9}', "top_p")])
def test_a_request_that_would_be_refused_is_one_line(asked, cause):
    result = sampleguard("explain", "a", "--backend", "openarc", "--request", asked)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
