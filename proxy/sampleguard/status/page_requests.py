"""The status page's list of requests. Each row opens to say what produced its reply."""

from functools import lru_cache

from sampleguard.codec import Json
from sampleguard.sampling.draft import show
from sampleguard.sampling.fields import FIELD_OF
from sampleguard.status.markup import Markup, badge, tag
from sampleguard.status.outcome import CALLER_LEFT

_MOST_LINKS = 6


def request_rows(requests: list[Json], *, observing: bool) -> list[Markup]:
    if not requests:
        return [tag("p.faint", "No request has ended yet.")]
    return [
        tag("details", _summary(each), _details(each, observing), id=each["id"])
        for each in requests
    ]


def _summary(request: Json) -> Markup:
    badges = [badge("warning", fault) for fault in request["faults"]]
    if request["error"] or request["status"] >= 400:
        word = "caller left" if request["status"] == CALLER_LEFT else f"status {request['status']}"
        badges += [
            badge("critical" if request["status"] >= 500 else "warning", request["error"] or word)
        ]
    if request["finish"] == "length":
        badges += [badge("faint", "length")]
    if request["retries"]:
        badges += [badge("faint", "retried")]
    if request["replay"] == "hit":
        badges += [badge("faint", "replayed")]
    if others := len(request["identical_to"]):
        badges += [badge("faint", f"{others + 1} identical")]
    return tag(
        "summary",
        tag("time.faint", request["time"][11:19]),
        tag("code", request["id"]),
        tag("span.about", tag("span", request["model"]), *badges),
        tag("span.took.faint", _duration(request["ms"])),
    )


def _details(request: Json, observing: bool) -> Markup:
    values = request["values"] | ({} if request["seed"] is None else {"seed": request["seed"]})
    reasons, changes = {}, []
    for each in request["changes"]:
        field = FIELD_OF.get(each["field"])  # A change names a field as the server spells it.
        if not observing and field in values and each["value"] == show(values[field]):
            reasons[field] = each["reason"]
        else:
            changes += [_row(each["field"], each["value"], each["reason"])]
    if request["retries"]:
        reasons["seed"] = "last try"
    sent = [_row(name, show(value), reasons.get(name, "caller")) for name, value in values.items()]
    if request["seed"] is None:
        sent += [_row("seed", "none", "")]
    parts = [
        ("Values sent, and why", sent if request["policy"] else []),
        ("Would have been changed" if observing else "Other changes", changes),
        ("Request", _request_facts(request)),
        ("Reply", _reply_facts(request)),
    ]
    tables = [tag("div", tag("h3", title), tag("table", *rows)) for title, rows in parts if rows]
    return tag("div.counts", *tables, *_identical(request["identical_to"]))


def _request_facts(request: Json) -> list[Markup]:
    return _facts(
        ("Received", request["time"][:19].replace("T", " ") + " UTC"),
        ("Client and API", f"{request['client']}, {request['api']}"),
        ("Policy", request["policy"]),
        ("With no effect", ", ".join(request["ignored"])),
        ("Queue wait", _duration(request["wait_ms"])),
    )


def _reply_facts(request: Json) -> list[Markup]:
    first = request["first_token_ms"]
    return _facts(
        ("Status", str(request["status"])),
        ("Error", ", ".join(filter(None, (request["error"], request["param"])))),
        ("Finish reason", request["finish"]),
        ("Tokens", f"{request['prompt_tokens']:,} in, {request['tokens']:,} out"),
        ("First token", None if first is None else _duration(first)),
        ("Faults", ", ".join(request["faults"])),
        ("Sampled again for", ", ".join(request["retries"])),
        ("Pinned answer", request["replay"]),
    )


def _identical(ids: list[str]) -> list[Markup]:
    links = [tag("a", tag("code", each), href=f"#{each}") for each in ids[:_MOST_LINKS]]
    if more := len(ids) - len(links):
        links += [tag("span.faint", f"and {more} more")]
    return [tag("div", tag("h3", "The same text as"), tag("p.links", *links))] if ids else []


def _facts(*facts: tuple[str, str | None]) -> list[Markup]:
    return [_fact(name, value) for name, value in facts if value]


@lru_cache(maxsize=512)  # Most table rows recur, and an open page is built every 3 seconds.
def _fact(name: str, value: str) -> Markup:
    return tag("tr", tag("th", name), tag("td.fact", value))


@lru_cache(maxsize=512)
def _row(field: str, value: str, reason: str) -> Markup:
    return tag("tr", tag("th", field), tag("td.fact", value), tag("td.source.reason", reason))


def _duration(ms: int) -> str:
    return f"{ms} ms" if ms < 1000 else f"{ms / 1000:,.1f} s"
