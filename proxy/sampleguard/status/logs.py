"""The log: readable on a terminal, JSON elsewhere, and always on standard error."""

import atexit
import io
import logging
import sys
import traceback
from datetime import UTC, datetime

import msgspec
import structlog
from structlog.typing import EventDict, Processor

from sampleguard.status.log_writer import LogWriter

_encode = msgspec.json.Encoder(enc_hook=str).encode


def configure(level: str) -> LogWriter:
    """From here on, nothing that Python writes to standard error blocks or raises.

    That includes `logging`, warnings and tracebacks, which all write to `sys.stderr`.
    """
    writer = LogWriter(sys.stderr.fileno())
    atexit.register(writer.drain)
    sys.stderr = io.TextIOWrapper(
        writer, sys.stderr.encoding, "backslashreplace", line_buffering=True
    )
    factory: structlog.PrintLoggerFactory | structlog.BytesLoggerFactory
    processors: list[Processor]
    processors = [structlog.processors.format_exc_info if level == "debug" else _bare_traceback]
    if sys.stderr.isatty():
        processors += [
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper("%H:%M:%S", utc=False),
            _printable,
            structlog.dev.ConsoleRenderer(pad_event_to=8, sort_keys=False),
        ]
        factory = structlog.PrintLoggerFactory(sys.stderr)
    else:
        processors += [_as_json]
        factory = structlog.BytesLoggerFactory(sys.stderr.buffer)
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=factory,
        cache_logger_on_first_use=True,
    )
    # aiohttp quotes the malformed requests that it refuses, and with them their keys.
    logging.getLogger("aiohttp").setLevel(logging.DEBUG if level == "debug" else logging.CRITICAL)
    return writer


def lines_dropped() -> int:
    writer = getattr(sys.stderr, "buffer", None)
    return writer.dropped if isinstance(writer, LogWriter) else 0


def _as_json(_: object, level: str, line: EventDict) -> bytes:
    line["level"], line["timestamp"] = level, datetime.now(UTC)
    return _encode(line)


def _bare_traceback(_: object, __: str, line: EventDict) -> EventDict:
    """An exception's type and frames. Its message is left out, as it may quote a prompt."""
    if line.pop("exc_info", None) and (error := sys.exception()):
        frames = "".join(traceback.format_tb(error.__traceback__))
        line["exception"] = f"{frames}{type(error).__name__}"
    return line


def _printable(_: object, __: str, line: EventDict) -> EventDict:
    """Keep control characters in a model's name from driving the terminal."""
    for key, value in line.items():
        if key != "exception" and isinstance(value, str) and not value.isprintable():
            line[key] = ascii(value)
    return line
