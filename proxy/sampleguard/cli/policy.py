import sys
from pathlib import Path
from typing import Annotated

from cyclopts import App, Parameter

app = App(name="policy", help="List, check and write policy files.")


@app.command(name="list")
def list_(
    *,
    policies: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_POLICIES")] = None,
    markdown: bool = False,
) -> None:
    """List the policies, and the names that each matches.

    Parameters
    ----------
    policies
        A folder of your own policy files.
    markdown
        Print the manual's page of bundled policies, with their values and sources.
    """
    from sampleguard.policy import Library, catalogue

    write = catalogue.as_markdown if markdown else catalogue.as_text
    print(write(Library.load(policies)))


@app.command
def check(paths: list[Path], /) -> int:
    """Check policy files. Exits with 1 if one has a fault.

    Parameters
    ----------
    paths
        Files, or folders of them.
    """
    from sampleguard.policy import checking

    verdict = checking.check(paths)
    for line in [*(f"warning: {warning}" for warning in verdict.warnings), *verdict.faults]:
        print(line, file=sys.stderr)
    if not verdict.faults:
        print(f"No faults in {verdict.files} {'file' if verdict.files == 1 else 'files'}.")
    return 1 if verdict.faults else 0


@app.command(name="import")
def import_(source: str, /) -> None:
    """Print a policy made from a model's own files.

    Parameters
    ----------
    source
        A model folder, a generation_config.json, or a hub id (HF_ENDPOINT and HF_TOKEN apply).
    """
    from sampleguard.models import importing
    from sampleguard.upstream import hub

    text, warnings = importing.write_policy(hub.load(source))
    print(text, end="")
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)


@app.command
def schema() -> None:
    """Print the JSON Schema of a policy file, for editors."""
    from sampleguard.policy import catalogue

    print(catalogue.json_schema())
