"""The doctor's checks of how a model is computed."""

import base64
import io
import json

import pytest
from PIL import Image

from tests.support import models
from tests.support.programs import command


async def checks_of(upstream, *flags):
    result = await command("doctor", "--upstream", upstream.url, "--json", *flags)
    assert "] recall\n" in result.stderr
    return result.returncode, {each["name"]: each for each in json.loads(result.stdout)["checks"]}


@pytest.mark.parametrize(
    ("script", "flags", "verdicts", "words"),
    [
        (models.healthy, [], ["works", "works"], "up to 4,0"),
        (models.miscomputed, [], ["broken", "inconclusive"], "does not pass"),
        (models.with_a_window(600), [], ["works", "broken"], "fails at 1,0"),
        (models.with_a_window(600), ["--recall-tokens", 590], ["works", "works"], "up to 5"),
    ],
)
async def test_recall_short_and_long(server, script, flags, verdicts, words):
    code, checks = await checks_of(await server(script=script), *flags)
    assert [checks[name]["guarded"] for name in ("recall", "long_recall")] == verdicts
    assert words in checks["long_recall"]["evidence"]
    assert (code, "sight" in checks) == ("broken" in verdicts, False)


@pytest.mark.parametrize(
    ("details", "limit"),
    [
        ({"device": "NPU"}, 1024),
        ({"device": "NPU", "runtime_config": {"MAX_PROMPT_LEN": 2000}}, 2000),
        ({"context_window": 700}, 700),
    ],
)
async def test_no_probe_passes_the_context_or_an_npus_limit(server, details, limit):
    upstream = await server("openarc", script=models.healthy)
    upstream.openarc.details = details
    _, checks = await checks_of(upstream)
    assert checks["long_recall"]["guarded"] == "works"
    assert limit - 100 < max(map(models.prompt_tokens, upstream.probes)) < limit - 24


@pytest.mark.parametrize("sees", [True, False])
async def test_a_vision_model_must_tell_images_apart(server, sees):
    def script(body):
        if "prompt" in body or isinstance(parts := body["messages"][0]["content"], str):
            return models.healthy(body)
        data = base64.b64decode(parts[0]["image_url"]["url"].partition(",")[2])
        lit = tuple(value > 99 for value in Image.open(io.BytesIO(data)).getpixel((0, 0)))
        names = {(1, 0, 0): "Red.", (0, 1, 0): "Green.", (0, 0, 1): "Blue.", (1, 1, 0): "Yellow."}
        return models.answers(body, names[lit] if sees else "Blue.")

    upstream = await server("openarc", script=script)
    upstream.openarc.details = {"model_type": "vlm"}
    code, checks = await checks_of(upstream)
    assert (code, checks["sight"]["guarded"]) == ((0, "works") if sees else (1, "broken"))
