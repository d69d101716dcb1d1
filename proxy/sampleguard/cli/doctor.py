from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sampleguard.errors import SetupError
from sampleguard.settings import RECALL_TOKENS, Kind, Settings


def doctor(
    *,
    upstream: Annotated[str, Parameter(env_var="SAMPLEGUARD_UPSTREAM")],
    model: str | None = None,
    backend: Annotated[Kind, Parameter(env_var="SAMPLEGUARD_BACKEND")] = "auto",
    policies: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_POLICIES")] = None,
    models: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_MODELS")] = None,
    upstream_key: Annotated[str | None, Parameter(env_var="SAMPLEGUARD_UPSTREAM_KEY")] = None,
    json: bool = False,
    recall_tokens: int = RECALL_TOKENS,
    check: list[str] = [],  # noqa: B006
    reference: Path | None = None,
    cure: bool = False,
    write: bool = False,
) -> int:
    """Test whether a model is computed rightly, and which sampling settings take effect.

    Exits with 1 if an essential check is broken behind the proxy, and 2 if it could not run.

    Parameters
    ----------
    upstream
        The inference server's URL.
    model
        The model to test. Unset: the first listed, preferring one that has a policy.
    backend
        The kind of server.
    policies
        A folder of policy files, laid over the bundled ones.
    models
        OpenArc's folder, its config file or OVMS's, or a folder of model folders.
    upstream_key
        The server's API key.
    json
        Print JSON in place of the table.
    recall_tokens
        The longest prompt with which the model's recall is tested.
    check
        Run only this check, and those that it needs. It may be given several times.
    reference
        Another export of the same model, such as the int8 one, to compare the server's text with.
    cure
        Look for the settings that cure wrong output. On OpenArc this loads the model again.
    write
        With --cure, write the cure into the server's config file and the model's, without asking.
    """
    from json import dumps

    from sampleguard.doctor import cure as curing
    from sampleguard.doctor import display
    from sampleguard.server import process

    if not 64 <= recall_tokens <= 1 << 20:
        raise SetupError(f"--recall-tokens must be from 64 to {1 << 20}, not {recall_tokens}")
    if write and not cure:
        raise SetupError("--write goes with --cure")
    if cure and (check or reference):
        raise SetupError("--cure chooses its own checks, so it takes no --check or --reference")
    settings = Settings(
        upstream=upstream,
        backend=backend,
        policies=policies,
        models=models,
        upstream_key=upstream_key,
    )
    if cure:
        cured = process.run(curing.cure(settings, model, recall_tokens, write=write), "critical")
        print(dumps(cured.as_json(), indent=2) if json else cured.as_text())
        return int(not cured.sound)
    run = display.run_doctor(settings, model, recall_tokens, only=check, other_export=reference)
    report = process.run(run, "critical")
    if json:
        print(dumps(report.as_json(), indent=2))
    else:
        display.show(report)
    return int(report.failed)
