"""The status, as one page that asks for nothing but itself."""

import base64
import hashlib
from datetime import datetime
from pathlib import Path

from sampleguard.codec import Json
from sampleguard.status.markup import Markup, badge, tag
from sampleguard.status.page_requests import request_rows

_FRAME = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
_SCRIPT = _FRAME.partition("<script>")[2].partition("</script>")[0]
_DIGEST = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
SECURITY_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_DIGEST}'; style-src 'unsafe-inline'; "
    "connect-src 'self'; img-src data:"
)

_TABLES = (
    ("requests", "Requests", "{api}, status {code}"),
    ("changes", "Changed", "{field} ({reason})"),
    ("repeats", "Repeated prompts", "{outcome} reply"),
    ("ignored", "Sent, with no effect", "{field}"),
    ("reply_faults", "Reply faults", "{kind}"),
    ("retries", "Sampled again", "{kind}"),
    ("reloads", "Reloads", "{outcome}"),
    ("errors", "Refused or failed", "{reason}"),
)


def page(status: Json) -> str:
    up = status["server"]["reachable"]
    worst_first = sorted(status["models"], key=lambda model: not model["findings"])
    models = [_model(model, up) for model in worst_first]
    if not models:
        models = [tag("section.faint", "The server has named no model yet.")]
    rows = request_rows(status["recent_requests"], observing=status["mode"] == "observe")
    text = _FRAME.replace("<!-- status -->", "".join([_server(status), *models]))
    return text.replace("<!-- requests -->", "".join(rows))


def _server(status: Json) -> Markup:
    server, queue = status["server"], status["queue"]
    name = " ".join(filter(None, (server["backend"] or "a server", server["version"])))
    about = f"In front of {name} at {server['url']}. "
    about += f"{queue['running']} running, {queue['waiting']} waiting."
    health = ("good", "server is up") if server["reachable"] else ("critical", "server is down")
    notices = []
    if status["mode"] == "observe":
        notices += [_notice("warning", "Observing", "The changes below were only worked out.")]
    if error := status["policies"]["error"]:
        notices += [_notice("critical", "Policies not reloaded", error, "The last good ones stay.")]
    heading = tag("header", tag("h1", "sampleguard"), badge(*health))
    return tag("div", heading, tag("p.faint", about), *notices)


def _model(model: Json, up: bool) -> Markup:
    findings = model["findings"]
    badges = [badge(finding["severity"], finding["kind"]) for finding in findings]
    if not findings and model["listed"] and up:
        badges = [badge("good", "no findings") if model["requests"] else badge("faint", "unused")]
    policy = f"policy {model['policy']}" if model["policy"] else "no policy"
    about = policy if model["listed"] else "requests for names that the server does not list"
    notices = (
        _notice(
            finding["severity"],
            f"{finding['kind']}, {finding['level']} since {_when(finding['since'])}",
            finding["evidence"],
            f"Remedy: {finding['remedy']}",
        )
        for finding in findings
    )
    tables = (_table(title, model[key], label) for key, title, label in _TABLES if model[key])
    heading = tag("header", tag("h2", model["name"]), *badges, tag("span.faint", about))
    advice = (tag("p.advice.faint", line) for line in model["advice"])
    counts = tag("div.counts", *_facts(model["facts"]), *tables)
    return tag("section", heading, *notices, *advice, counts)


def _facts(facts: list[Json]) -> list[Markup]:
    rows = [
        tag("tr", tag("td", f"{each['fact']}: {each['value']}"), tag("td.source", each["source"]))
        for each in facts
    ]
    return [tag("div", tag("h3", "Known, and from where"), tag("table", *rows))] if rows else []


def _when(moment: str) -> str:
    return f"{datetime.fromisoformat(moment):%Y-%m-%d %H:%M} UTC"


def _table(title: str, counts: list[Json], label: str) -> Markup:
    rows = (
        tag("tr", tag("td", label.format_map(each)), tag("td", f"{each['count']:,}"))
        for each in sorted(counts, key=lambda each: -each["count"])
    )
    return tag("div", tag("h3", title), tag("table", *rows))


def _notice(tone: str, title: str, *lines: str) -> Markup:
    return tag(f"div.notice.{tone}", tag("strong", title), *(tag("p", line) for line in lines))
