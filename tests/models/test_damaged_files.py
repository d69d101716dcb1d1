"""Each of a model's files stands alone."""

import pytest

from tests.support.conversations import talk
from tests.support.templates import renderer, write_model


@pytest.mark.parametrize(
    "name",
    ["generation_config.json", "config.json", "tokenizer_config.json", "special_tokens_map.json"],
)
@pytest.mark.parametrize("template", ["gemma", "llama3"])  # Llama's adds to `bos_token`.
@pytest.mark.slow
async def test_the_template_outlives_another_files_damage(pair, tmp_path, name, template):
    (write_model(tmp_path / "smol", template) / name).write_text('{"do_sample": true,}')
    upstream, caller = await pair("openarc", models=tmp_path)
    upstream.openarc.templates["smol"] = renderer(template)
    answer = await caller.chat(messages=talk("system:Be brief.", "user:Hi"), temperature=0.7)
    assert (answer.status, answer.headers.get("X-Sampleguard-Ignored")) == (200, None)
    (advice, *_) = (await caller.get("/sampleguard/status")).json["models"][0]["advice"]
    assert f"{name} is not valid JSON" in advice


async def test_the_values_and_the_context_outlive_a_damaged_template(pair, tmp_path):
    (folder := tmp_path / "smol").mkdir()
    (folder / "chat_template.jinja").write_text("{% if %}")
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 7}')
    (folder / "config.json").write_text('{"max_position_embeddings": 100}')
    upstream, caller = await pair("openarc", models=tmp_path)
    await caller.chat()
    assert upstream.bodies[0]["top_k"] == 7
    assert (await caller.complete(prompt="sea " * 200)).status == 400
