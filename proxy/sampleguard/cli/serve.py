from typing import Annotated

from cyclopts import App, Parameter
from cyclopts.config import Env

from sampleguard.settings import Settings

app = App(name="serve", config=Env("SAMPLEGUARD_", command=False))


@app.default
def serve(*, settings: Annotated[Settings, Parameter(name="*")]) -> None:
    """Run the proxy in front of an inference server."""
    from sampleguard.server import process

    process.run(process.serve(settings), settings.log_level)
