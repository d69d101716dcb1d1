"""The doctor on a terminal: its progress, then a table fit to paste into a bug report."""

import sys
from collections import defaultdict
from importlib.metadata import version
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from sampleguard.checks.subject import Result
from sampleguard.core import Core
from sampleguard.doctor.examine import Report, examine
from sampleguard.policy import Library
from sampleguard.settings import Settings

_COLOURS = {"works": "green", "broken": "bold red", "inconclusive": "yellow"}


async def run_doctor(settings: Settings, model: str | None, tokens: int, **options: Any) -> Report:
    """The options are those of `examine`."""
    async with Core(settings, Library.load(settings.policies)) as core:
        return await examine(core, model, tokens, say, **options)


def say(progress: str) -> None:
    print(progress, file=sys.stderr)


def plain_console() -> Console:
    """Where it is piped, a row stays on one line, so that it is still Markdown when pasted."""
    width = None if sys.stdout.isatty() else 140
    return Console(highlight=False, markup=False, emoji=False, width=width)


def show(report: Report) -> None:
    console = plain_console()
    server = f"{report.backend.name} {report.backend.version or ''}".strip()
    about = f"{report.model} on {server}, policy {report.policy or 'none'}"
    console.print(f"{about} (sampleguard {version('sampleguard')})")
    table = Table("Setting", "Bare", "Behind sampleguard", box=box.MARKDOWN)
    table.columns[0].no_wrap = True
    remedies = defaultdict(list)
    for check in report.checks:
        table.add_row(check.name, _cell(check.bare), _cell(check.guarded))
        if check.remedy:
            remedies[check.remedy].append(check.name)
    console.print(table)
    for remedy, names in remedies.items():
        console.print(f"- {', '.join(names)}: {remedy}", soft_wrap=True)


def _cell(result: Result) -> Text:
    return Text.assemble(
        (result.verdict, _COLOURS[result.verdict]), (f": {result.evidence}", "dim")
    )
