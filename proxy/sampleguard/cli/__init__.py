"""The command line. Commands import what they need when they run, so that each starts quickly."""

import sys
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter

from sampleguard.cli import demo, doctor, explain, pins, policy, serve
from sampleguard.errors import SetupError

app = App(
    name="sampleguard",
    help="A reverse proxy that makes sampling work on local inference servers.",
    default_parameter=Parameter(negative=()),
)
app.command(serve.app)
app.command(demo.demo)
app.command(doctor.doctor)
app.command(explain.explain)
app.command(policy.app)
app.command(pins.app)


def main() -> NoReturn:
    try:
        status = app(print_error=False, exit_on_error=False, result_action="return_value")
    except (CycloptsError, SetupError) as error:
        print(f"sampleguard: {error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    sys.exit(status)
