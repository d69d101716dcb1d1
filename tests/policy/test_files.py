"""Policy files as people save them, get them wrong, and lay them over each other."""

import json
import re

import jsonschema
import pytest
import yaml

from sampleguard.policy import Library, PolicyError, schema
from sampleguard.policy.library import BUNDLED
from sampleguard.policy.reading import MAX_BYTES
from tests.support.data import ROOT
from tests.support.programs import sampleguard

CLEAN = "# Für Rechnungen\nmatch: [mine]\ndefaults:\n  temperature: 0.05\n"


@pytest.fixture
def library(tmp_path):
    def load(**files):
        for name, text in files.items():
            (tmp_path / f"{name}.yaml").write_text(text)
        return Library.load(tmp_path)

    return load


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.yml", CLEAN.encode()),
        ("A.YAML", CLEAN.encode("utf-8-sig")),
        ("a.yaml", CLEAN.encode("utf-16")),
        ("a.yaml", CLEAN.encode("utf-16-be")),
        ("a.yaml", CLEAN.replace("\n", "\r\n").encode()),
        ("a.yaml", CLEAN.replace("[mine]", "mine").encode()),
        ("a.yaml", CLEAN.replace("0.05", "5e-2").encode()),
        ("a.yaml", CLEAN.replace("0.05", '".05"').encode()),
        ("a.yaml", f"---\n{CLEAN}...\n".encode()),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, name, data):
    (tmp_path / name).write_bytes(data)
    assert Library.load(tmp_path).policy_for("Mine").plain.defaults.given == {"temperature": 0.05}


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ("defaults:\n  temprature: 1", 3, "did you mean 'temperature'?"),
        ("temperature: 1", 2, "it belongs under 'defaults'"),
        ("force:\n  top_k: 1\n  top_k: 2", 4, "given twice; it is also on line 3"),
        ("defaults:\n  top_p: 1.5", 3, "less than or equal to 1"),
        ("defaults:\n  top_p: 0,9", 3, "not a comma"),
        ("defaults: {top_p: 0,9}", 2, "not a comma"),
        ("defaults: {temperature: .nan}", 2, "temperature"),
        ("clamp:\n  max_tokens: [9, 1]", 3, "lower bound must come first"),
        ("clamp: {max_tokens: 4096}", 2, "must be [lowest, highest]"),
        ("extends: qwen35", 2, "did you mean 'qwen3.5'?"),
        ("extends: mine", 2, "circle: mine -> mine"),
        ("extends: gpt-oss\nreasoning:\n  budget: 100", 4, "stop thinking"),
        ("reproducible: yes", 2, "'exclusive' or 'pinned'"),
        ("family: *", 2, 'needs quotes: "*"'),
        ("defaults:\n\ttop_k: 1", 3, "not tabs"),
        ("defaults: {max_tokens: 8,000}", 2, "thousands with no separator"),
        ("clamp: {max_tokens: [1, 8,000]}", 2, "no comma inside a number"),
        ("context: 8.00.000", 2, "valid integer"),
        ("aliases: “”", 2, "at least 1 character"),
        ("reasoning: {prefilled: maybe}", 2, "valid boolean"),
        ("source: !!python/object/apply:os.getpid []", 2, "tags"),
        ("source: " + "[" * 9 + "]" * 9, 2, "nested deeper"),
        ("source: " + "[" * 30_000, 2, "nest"),
        ("source: &a [*a]", 2, "expands"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_fault_is_given_with_its_file_line_and_cause(library, text, line, cause):
    with pytest.raises(PolicyError, match=f"mine.yaml:{line}: .*{re.escape(cause)}"):
        library(mine=f"match: a\n{text}\n")


@pytest.mark.parametrize(
    "typed",
    [
        "coder, writer-1",
        '"coder,writer-*"',
        "coder; writer-1;",
        "\n  - coder, writer-1",
        "|\n  coder\n  writer-1",
        "“coder”, “writer-1”",
        "[\u2018coder\u2019, „writer-*“]",
        "“coder, writer-1”",
        "\n  - coder\xa0\n  - writer-1\u200b",
        "\n\xa0\xa0-\xa0coder\xa0# Ours\n\xa0\xa0- 'writer-1\xa0'",
        "[\uff43oder, writer\u20131]",
        "[coder, 'writer[-,]1']",
    ],
)
def test_names_match_as_people_type_them(library, typed):
    loaded = library(mine=f"match: {typed}")
    names = [loaded.policy_for(model).name for model in ("coder", "writer-1", "writer")]
    assert names == ["mine", "mine", None]


@pytest.mark.parametrize("typed", ["8.000", "8,000", "8 000", "8\u202f000", "8'000", "8000.0"])
def test_a_count_of_tokens_may_have_its_thousands_marked(library, typed):
    text = f"match: a\ncontext: {typed}\nforce:\n  max_tokens: {typed}\n  temperature: 1.000"
    settings = library(mine=text + "\nclamp: {top_k: [1.000, 40.000]}").policy_for("a").settings
    assert (settings.context, settings.force.max_tokens) == (8000, 8000)
    assert (settings.force.temperature, settings.clamp.top_k) == (1, (1, 40))


def test_curly_quotes_go_only_where_they_stand_for_plain_ones(library):
    text = "match: a\nextends: “qwen3”\nmodel_folder: “b, c”\xa0\nsource: “A” and “B”\n"
    text += "reasoning: {delimiters: ['“a”', ' b']}"
    read = library(mine=text).user["mine"].file
    assert (read.extends, read.model_folder, read.source) == ("qwen3", "b, c", "“A” and “B”")
    assert read.reasoning.delimiters == ("“a”", " b")


def test_the_size_limit_holds_at_its_edge(library):
    assert library(mine="match: a\n".ljust(MAX_BYTES, "#")).policy_for("a").name == "mine"
    with pytest.raises(PolicyError, match="64 KiB at most"):
        library(mine="match: a\n".ljust(MAX_BYTES + 1, "#"))


def test_two_files_may_not_claim_one_name(library):
    with pytest.raises(PolicyError, match=r"'A' is also matched by .*one\.yaml"):
        library(one="match: a", two="match: A")


def test_a_star_adds_to_the_publishers_values_and_a_closer_match_adds_to_both(library):
    loaded = library(
        everything='match: "*"\ndefaults: {top_k: 5}',
        big='match: "gemma4-*"\ndefaults: {top_p: null}',
        alias="match: parser\nextends: gemma4",
    )
    assert {
        model: loaded.policy_for(model).plain.defaults.given
        for model in ("gemma-3-4b", "gemma4-31b", "parser")
    } == {
        "gemma-3-4b": {"temperature": 1, "top_p": 0.95, "top_k": 5, "min_p": 0},
        "gemma4-31b": {"temperature": 1, "top_k": 5},
        "parser": {"temperature": 1, "top_p": 0.95, "top_k": 5},
    }


def test_an_operators_default_holds_while_the_model_thinks_too(library):
    policy = library(mine="match: a\nextends: qwen3.5\ndefaults: {temperature: 0.3}").policy_for(
        "a"
    )
    assert (policy.thinking.defaults.temperature, policy.thinking.defaults.top_p) == (0.3, 0.95)


def test_every_bundled_file_is_sound_and_names_its_source():
    assert sampleguard("policy", "check", BUNDLED).stdout.startswith("No faults")
    schema, bundled = json.loads((ROOT / "docs/policy.schema.json").read_text()), Library()
    validator = jsonschema.Draft202012Validator(schema)
    validator.check_schema(schema)
    for document in bundled.bundled.values():
        validator.validate(yaml.safe_load(document.path.read_text()))
        assert bundled.policy_of(document).settings.source, document.name


@pytest.mark.parametrize(
    ("page", "arguments"),
    [("policy.schema.json", ["schema"]), ("bundled-policies.md", ["list", "--markdown"])],
)
def test_the_generated_docs_are_current(page, arguments):
    assert sampleguard("policy", *arguments).stdout == (ROOT / "docs" / page).read_text()


async def test_a_publishers_warning_against_greedy_is_logged_once_and_not_enforced(pair, log):
    upstream, caller = await pair("llama.cpp", "QwQ-32B")
    for _ in range(2):
        await caller.chat(temperature=0)
    assert upstream.bodies[1]["temperature"] == 0
    assert sum("loops under greedy" in line["event"] for line in log) == 1


async def test_a_publishers_wish_for_greedy_is_spelled_safely(pair):
    upstream, caller = await pair("openarc", "granite-4.0-h-micro")
    await caller.chat()
    assert upstream.bodies == [caller.body(temperature=1, top_k=1)]


def test_policies_share_no_section_that_a_thread_could_be_copying():
    """pydantic copies a default for each file, while reading a section adds to what it holds."""
    sections = [each for each in vars(schema).values() if isinstance(each, type(schema.Section))]
    defaults = [field.default for each in sections[1:] for field in each.model_fields.values()]
    assert len(defaults) > 50
    assert not any(isinstance(each, schema.Section) for each in defaults)
