"""The command line. Commands import what they need when they run, so that each starts quickly."""

import contextlib
import errno
import os
import sys
from typing import NoReturn

from cyclopts import App, CycloptsError, Parameter, UnknownOptionError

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
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # Closed, as by `2>&-`. A socket must not get its number.
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
    try:
        status = _run()
        sys.stdout.flush()
    except BrokenPipeError:
        status = 141  # The reader has left, as `head` does. Shells report SIGPIPE with this.
        _discard_output()
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        status = 2
        with contextlib.suppress(OSError):
            print(f"sampleguard: {error.strerror}", file=sys.stderr)
        _discard_output()
    sys.exit(status)


def _run() -> int | None:
    status: int | None
    try:
        status = app(print_error=False, exit_on_error=False, result_action="return_value")
    except (CycloptsError, SetupError) as error:
        print(f"sampleguard: {_address_hint(error) or error}", file=sys.stderr)
        status = 2
    except KeyboardInterrupt:
        status = 130
    return status


def _address_hint(error: Exception) -> str | None:
    """Inference servers take --host and --port, and the flag spelled most alike is no help."""
    if isinstance(error, UnknownOptionError):
        given = (error.token.keyword or error.token.value).partition("=")[0]
        flags = {name for argument in error.argument_collection for name in argument.names}
        for flag, whose in (("--listen", "proxy"), ("--upstream", "server")):
            if given in ("--host", "--port") and flag in flags:
                return f"Unknown option: {given}. Give the {whose}'s address as {flag} HOST:PORT."
    return None


def _discard_output() -> None:
    """Python writes what is still buffered as it exits, and would report the same failure."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
