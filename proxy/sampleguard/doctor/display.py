"""The doctor on a terminal: a progress bar, then a table fit to paste into a bug report."""

import sys
from collections import defaultdict
from importlib.metadata import version

from rich import box
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.table import Table
from rich.text import Text

from sampleguard.core import Core
from sampleguard.doctor.checks import CHECKS
from sampleguard.doctor.examine import Report, examine
from sampleguard.doctor.subject import Result
from sampleguard.policy import Library
from sampleguard.settings import Settings

_COLOURS = {"works": "green", "broken": "bold red", "inconclusive": "yellow"}


async def consult(settings: Settings, model: str | None, *, spare: bool = True) -> Report:
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    console = Console(stderr=True)
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task = progress.add_task("", total=len(CHECKS))

    def begin(name: str) -> None:
        progress.update(task, description=name, completed=list(CHECKS).index(name))

    async with Core(settings, Library.load(settings.policies)) as core:
        progress.start()
        try:
            return await examine(core, model, begin, spare=spare)
        finally:
            progress.live.stop()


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
