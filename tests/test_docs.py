"""The manual, held to the product."""

import re
import shlex
from dataclasses import fields

import pytest

from sampleguard.policy import Library
from sampleguard.policy.schema import PolicyFile, Reasoning, Template
from sampleguard.settings import Settings
from tests.support.data import ROOT
from tests.support.programs import sampleguard

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [block for page in PAGES for block in pattern.findall(page.read_text())]


def page(name):
    return (ROOT / "docs" / name).read_text()


def test_every_link_leads_to_a_file_and_a_heading():
    for source in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", source.read_text()):
            target = source.parent / path if path else source
            assert target.is_file(), (source.name, path)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [each.lower().replace(" ", "-") for each in headings], source.name


@pytest.mark.parametrize("text", blocks("yaml"))
def test_each_policy_shown_loads(tmp_path, text):
    (tmp_path / "shown.yaml").write_text(text)
    assert Library.load(tmp_path).user["shown"].file.match


@pytest.mark.parametrize("session", blocks("console"))
def test_each_output_shown_is_the_real_one(session):
    line, _, shown = session.partition("\n")
    assert sampleguard(*shlex.split(line)[2:]).stdout == shown


def test_every_flag_and_policy_key_is_described():
    flags = [f"`--{field.name.replace('_', '-')}`" for field in fields(Settings)]
    assert [flag for flag in flags if flag not in page("reference.md")] == []
    sections = {"": PolicyFile, "reasoning.": Reasoning, "template.": Template}
    keys = [f"`{prefix}{key}" for prefix, model in sections.items() for key in model.model_fields]
    assert [key for key in keys if key not in page("policies.md")] == []


async def test_every_metric_is_described(pair):
    _, caller = await pair()
    names = re.findall(r"# TYPE sampleguard_(\w+)", (await caller.get("/metrics")).body.decode())
    assert "finding" in names
    assert [name for name in names if f"`{name}`" not in page("monitoring.md")] == []
