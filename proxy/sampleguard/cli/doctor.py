from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sampleguard.settings import Kind, Settings


def doctor(
    *,
    upstream: Annotated[str, Parameter(env_var="SAMPLEGUARD_UPSTREAM")],
    model: str | None = None,
    backend: Annotated[Kind, Parameter(env_var="SAMPLEGUARD_BACKEND")] = "auto",
    policies: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_POLICIES")] = None,
    models: Annotated[Path | None, Parameter(env_var="SAMPLEGUARD_MODELS")] = None,
    upstream_key: Annotated[str | None, Parameter(env_var="SAMPLEGUARD_UPSTREAM_KEY")] = None,
    json: bool = False,
) -> int:
    """Test which sampling settings really take effect, bare and behind the proxy.

    Exits with 1 if an essential one is broken behind the proxy, and 2 if it could not run.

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
        A folder of model folders, or OpenArc's config file.
    upstream_key
        The server's API key.
    json
        Print JSON in place of the table.
    """
    from json import dumps

    from sampleguard.doctor import display
    from sampleguard.server import process

    settings = Settings(
        upstream=upstream,
        backend=backend,
        policies=policies,
        models=models,
        upstream_key=upstream_key,
    )
    report = process.run(display.consult(settings, model), "critical")
    if json:
        print(dumps(report.as_json(), indent=2))
    else:
        display.show(report)
    return int(report.failed)
