"""The status, as one page that asks for nothing but itself."""

import base64
import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path

from sampleguard.codec import Json
from sampleguard.sampling.draft import show
from sampleguard.sampling.fields import FIELD_OF

_FOLDER = Path(__file__).with_name("templates")
_SCRIPT = (_FOLDER / "page.js").read_text(encoding="utf-8")
_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
SECURITY_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_DIGEST}'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:"
)
# Backticks mark something to paste. A backtick in a model's name stands within quotes there.
_PASTED = re.compile(r"""`((?:'[^']*'|"[^"]*"|[^`'"])++)`""")


def page(status: Json) -> str:
    return _renderer()(status, script=_SCRIPT)


@cache
def _renderer() -> Callable[..., str]:
    from jinja2 import Environment, FileSystemLoader, StrictUndefined
    from markupsafe import Markup

    jinja = Environment(
        loader=FileSystemLoader(_FOLDER),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )

    def breakable(name: str, after: str = "/") -> Markup:
        return Markup("<wbr>").join(re.split(f"(?<=[{after}])", name))

    jinja.globals["values_and_changes"] = _values_and_changes
    jinja.filters |= {
        "breakable": breakable,
        "pieces": _PASTED.split,
        "duration": lambda ms: f"{ms} ms" if ms < 1000 else f"{ms / 1000:,.1f} s",
        "moment": lambda iso: f"{iso[:10]} {iso[11:16]} UTC",
        "number": "{:,}".format,
    }
    return jinja.get_template("page.html").render


def _values_and_changes(request: Json, observing: bool) -> tuple[list[Json], list[Json]]:
    """Each sampling value that was sent, with the change that made it, and the other changes."""
    values = request["values"] | {"seed": "none" if request["seed"] is None else request["seed"]}
    sent = {
        name: {"field": name, "sent": show(value), "reason": "caller", "why": None}
        for name, value in values.items()
    }
    others = []
    for each in request["explained"]:
        name = FIELD_OF.get(each["field"])  # A change names a field as the server spells it.
        if not observing and name in sent and each["sent"] == sent[name]["sent"]:
            sent[name] = each | {"field": name}
        else:
            others.append(each)
    if request["retries"] or request["seed"] is None:
        sent["seed"] |= {"reason": "the last try's" if request["retries"] else "", "why": None}
    return list(sent.values()), others
