"""Jinja's sandbox with the settings and names that transformers gives it, and limits on work."""

import contextlib
import json
import time
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import Template, TemplateError, nodes, pass_context
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace

from sampleguard import cpu


@dataclass(slots=True)
class Limits:
    cpu_time: float
    only_transformers: bool
    next_look: float = 0
    """By the wall clock, which is cheaper to read."""


limits: ContextVar[Limits] = ContextVar("limits")

_MOST_REPEATED = 1 << 20
_DICT_ATTRIBUTES = frozenset(dir(dict))
_HARMLESS = frozenset({(dict, "get"), (dict, "items"), (str, "strip"), (str, "split")})


class _Generation(Extension):
    """`{% generation %}` marks the text to train on, and has no effect on the prompt."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


class _Sandbox(ImmutableSandboxedEnvironment):
    """Every loop over a conversation looks something up, so lookups check the deadline."""

    intercepted_binops = frozenset({"*", "**"})

    def getattr(self, obj: Any, attribute: str) -> Any:
        _check_deadline()
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES and attribute in obj:
            return obj[attribute]  # Jinja gets the same, after a slow failed attribute lookup.
        if (type(obj), attribute) in _HARMLESS or (type(obj) is Namespace and attribute[0] != "_"):
            with contextlib.suppress(AttributeError):
                return getattr(obj, attribute)  # Jinja's checks are slow, and allow these.
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        _check_deadline()
        return super().getitem(obj, argument)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        for repeated, times in ((left, right), (right, left)):
            sized = isinstance(repeated, str | list | tuple) and isinstance(times, int)
            if sized and len(repeated) * times > _MOST_REPEATED:
                raise OverflowError("a value is repeated too many times")
        if operator == "**" and right > 64:
            raise OverflowError("a power is too large")
        return super().call_binop(context, operator, left, right)

    def make_globals(self, d: Any) -> dict[str, Any]:
        return self.globals | dict(d or {})  # Each render copies this, and a ChainMap is slow.

    def handle_exception(self, source: str | None = None) -> NoReturn:
        raise  # Jinja would rewrite the traceback, which is slow and is never shown.


def _check_deadline() -> None:
    if (now := time.monotonic()) > (limit := limits.get()).next_look:
        limit.next_look = now + 0.005
        cpu.check()
        if time.thread_time() > limit.cpu_time:
            raise TimeoutError("it takes too long to render")


def _raise_exception(message: str) -> NoReturn:
    raise TemplateError(message)


def _tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: bool = False,
) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


@pass_context  # Or Jinja may call it while it compiles.
def _from_json(_: Context, text: str) -> Any:
    """OVMS adds this filter."""
    if limits.get().only_transformers:
        raise TemplateError("No filter named 'from_json'")
    return json.loads(text)


_SANDBOX = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, loopcontrols])
_SANDBOX.filters["tojson"] = _tojson
_SANDBOX.filters["from_json"] = _from_json
_SANDBOX.globals["raise_exception"] = _raise_exception
_SANDBOX.globals["strftime_now"] = lambda form: datetime.now().astimezone().strftime(form)


@lru_cache(maxsize=64)
def compiled(source: str) -> Template:
    return _SANDBOX.from_string(source)
