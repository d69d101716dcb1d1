"""The bundled policy, then the user's "*" file, then the model's own."""

import pytest

from sampleguard.policy import Library

WIDE = 'match: "*"\nclamp: {max_tokens: [1, 100]}\ndefaults: {top_p: 0.5, top_k: 5}\n'
OWN = "match: gemma4-31b\ndefaults: {top_p: 0.9}\n"


def written(folder, **files):
    for name, text in files.items():
        (folder / f"{name}.yaml").write_text(text)
    return folder


@pytest.mark.parametrize("extends", ["", "extends: wide", "extends: gemma4", "extends: base"])
async def test_a_models_own_file_keeps_the_limits_of_the_star(pair, tmp_path, extends):
    written(tmp_path, wide=WIDE, own=OWN + extends, base="force: {seed: 1}")
    upstream, caller = await pair("llama.cpp", "gemma4-31b", policies=tmp_path)
    await caller.chat(max_tokens=50000)
    sent = [upstream.bodies[0][name] for name in ("max_tokens", "top_p", "top_k", "temperature")]
    assert sent == [100, 0.9, 5, 1]


@pytest.mark.parametrize(
    ("wide", "own", "layers"),
    [
        ("", "qwen3", "qwen3 wide own"),
        ("", "base", "gemma4 wide base own"),
        ("base", "", "gemma4 base wide own"),
        ("base", "base", "gemma4 base wide own"),
        ("base", "wide", "gemma4 base wide own"),
        ("own", "", "gemma4 wide own"),
        ("qwen3", "", "gemma4 wide own"),
        ("qwen3", "wide", "qwen3 wide own"),
    ],
)
def test_each_file_lies_once_over_what_it_extends(tmp_path, wide, own, layers):
    written(tmp_path, wide=f"{WIDE}extends: {wide}", own=f"{OWN}extends: {own}", base="retries: 1")
    assert Library.load(tmp_path).policy_for("gemma4-31b").layers[-len(layers.split()) :] == tuple(
        layers.split()
    )


def test_the_stars_aliases_and_folder_are_not_another_files(tmp_path):
    library = Library.load(written(tmp_path, wide=f"{WIDE}aliases: a\nmodel_folder: b", own=OWN))
    own, other = (library.policy_for(name).settings for name in ("gemma4-31b", "other"))
    assert (own.aliases, own.model_folder, own.clamp.max_tokens) == ([], None, (1, 100))
    assert (other.aliases, other.model_folder) == (["a"], "b")


def test_the_star_does_not_hide_a_file_for_the_models_real_name(tmp_path):
    library = Library.load(written(tmp_path, wide=WIDE, own=OWN))
    documents = library.documents_for("assistant", ["gemma4-31b", "assistant"])
    assert [each.name for each in documents][-3:] == ["gemma4", "wide", "own"]


async def test_the_stars_budget_does_no_harm_to_a_model_that_cannot_stop(pair, tmp_path):
    written(tmp_path, wide=WIDE + "reasoning: {budget: 9}", own="match: a\nextends: gpt-oss")
    upstream, caller = await pair("llama.cpp", "a", policies=tmp_path)
    assert (await caller.chat()).status == 200
    assert [body["max_tokens"] for body in upstream.bodies] == [100]
