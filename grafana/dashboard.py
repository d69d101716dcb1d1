"""Prints the dashboard: python grafana/dashboard.py > grafana/dashboards/sampleguard.json"""

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models import dashboard as kinds

SOURCE = options.DataSourceRef("prometheus", "${datasource}")
INSTANCE = 'instance=~"$instance"'
MODEL = f'{INSTANCE}, model=~"$model"'
INFO = f"sampleguard_info{{{INSTANCE}}}"
SAME_PROXY = "on (job, instance)"
# 0 for each proxy that cannot be scraped. It is known by its job's name, or by what it once said.
DEAD = (
    f'(up{{{INSTANCE}, job=~"(.*/)?sampleguard"}} '
    f"or up{{{INSTANCE}}} and {SAME_PROXY} last_over_time({INFO}[1d])) == 0"
)
# 1 if no proxy is left to scrape, as when the only pod is gone.
NO_PROXY = f"absent({INFO} or {DEAD})"


def series(name, *matchers):
    return f"sampleguard_{name}{{{', '.join([MODEL, *matchers])}}}"


def rate(name, by, *matchers):
    """`rate()` misses the count that a series begins with, so a new series counts in full.

    A series is new if its proxy started within the window, or was scraped without it at the
    window's start. One that only comes back after a gap in scraping is not new.
    """
    now, window, seconds = (
        series(name, *matchers),
        "$__rate_interval",
        "($__rate_interval_ms / 1000)",
    )
    started = f"time() - process_start_time_seconds{{{INSTANCE}}} < {seconds}"
    appeared = f"({now} unless {now} offset {window}) and {SAME_PROXY} {INFO} offset {window}"
    new = f"({now} and {SAME_PROXY} ({started})) or ({appeared})"
    return f"sum by ({by}) (({new}) / {seconds} or rate({now}[{window}]))"


def a_minute(name, by, *matchers):
    return f"60 * {rate(name, by, *matchers)}"


def quantiles(name):
    buckets = rate(f"{name}_bucket", "model, le")
    return {f"{{{{model}}}} p{p}": f"histogram_quantile({p / 100}, {buckets})" for p in (50, 95)}


def panel(kind, title, description, queries, *, span, instant=False):
    """`queries` are by legend."""
    made = kind.Panel().title(title).description(description).datasource(SOURCE).span(span)
    for name, (legend, expression) in zip("ABC", queries.items(), strict=False):
        query = prometheus.Dataquery().ref_id(name).expr(expression).legend_format(legend)
        made.with_target(query.instant() if instant else query.range())
    return made


def tiles(title, description, queries, states, *, span):
    """A coloured tile for each series. `states` has the word and colour for 0, 1 and so on."""
    words = {str(at): kinds.ValueMappingResult(*state) for at, state in enumerate(states)}
    return (
        panel(stat, title, description, queries, span=span, instant=True)
        .height(6)
        .unit("none")
        .mappings([kinds.ValueMap(words)])
        .color_mode(options.BigValueColorMode.BACKGROUND)
        .graph_mode(options.BigValueGraphMode.NONE)
        .text_mode(options.BigValueTextMode.VALUE_AND_NAME)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_scheme(dashboard.FieldColor().mode(kinds.FieldColorModeId.FIXED).fixed_color("gray"))
    )


def chart(title, description, unit, queries, span=12):
    return (
        panel(timeseries, title, description, queries, span=span)
        .height(8)
        .unit(unit)
        .min(0)
        .fill_opacity(10)
        .no_value("None in this period")
        .legend(common.VizLegendOptions().show_legend(True))
        .tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI))
    )


def variable(name, query):
    return (
        dashboard.QueryVariable(name)
        .label(name.title())
        .datasource(SOURCE)
        .query(query)
        .refresh(kinds.VariableRefresh.ON_TIME_RANGE_CHANGED)
        .multi(True)
        .include_all(True)
        .all_value(".*")
        .current(kinds.VariableOption(True, "All", "$__all"))
    )


GRAVE = series("finding", 'level="confirmed"', 'kind!~"greedy_drift|bad_export"')
TROUBLE = f"2 * ({series('model_failing')} > 0) or {series('model_overdue')}"
WRONG = 'kind=~"miscomputed|degenerate"'
SURELY_WRONG = series("finding", 'level="confirmed"', WRONG)
ROWS = {
    "Is sampling healthy?": [
        tiles(
            "Sampling, by model",
            "Broken: a confirmed finding, or failures. Warning: a lesser finding, or silence.",
            {"{{model}}": f"max by (model) (2 * {GRAVE} or {series('finding')} or {TROUBLE})"},
            [("Healthy", "green"), ("Warning", "orange"), ("Broken", "red")],
            span=6,
        ),
        tiles(
            "Wrong output, by model",
            "The model is miscomputed, or its output is dead. `sampleguard doctor --cure` looks "
            "for the settings that cure it.",
            {"{{model}}": f"max by (model) (2 * {SURELY_WRONG} or {series('finding', WRONG)})"},
            [("None found", "green"), ("Suspected", "orange"), ("Confirmed", "red")],
            span=6,
        ),
        tiles(
            "Findings",
            "What is wrong, and where. That proxy's /sampleguard/ page has evidence and remedy.",
            {
                "{{model}} {{instance}}: {{kind}}": f"2 * ({GRAVE} > 0) or {series('finding')} > 0",
                "{{instance}}: proxy is down": f"2 + ({DEAD})",
                "No proxy is scraped": f"2 * {NO_PROXY}",
            },
            [("None", "green"), ("Warning", "orange"), ("Critical", "red")],
            span=8,
        ).no_value("None"),
        tiles(
            "Servers",
            "Whether each proxy answers, and can reach its server.",
            {
                "{{instance}}": f"sampleguard_upstream_up{{{INSTANCE}}} or 2 + ({DEAD})",
                "No proxy is scraped": f"2 * {NO_PROXY}",
            },
            [("Server down", "red"), ("Up", "green"), ("Proxy down", "red")],
            span=4,
        ),
    ],
    "Replies": [
        chart(
            "Repeated prompts: identical against different",
            "A sampled prompt came again with no seed or another one. Short and cold replies "
            "repeat on healthy models; long ones that never differ mean frozen sampling.",
            "cpm",
            {"{{model}} {{outcome}}": a_minute("repeats_total", "model, outcome")},
        ),
        chart(
            "What was changed, and why",
            "Request fields that the proxy set, respelled or removed.",
            "cpm",
            {"{{field}} ({{reason}})": a_minute("changes_total", "field, reason")},
        ),
        chart(
            "Reply faults",
            "Replies that reached their callers with a visible fault, by its kind.",
            "cpm",
            {"{{model}} {{kind}}": a_minute("reply_faults_total", "model, kind")},
        ),
        chart(
            "Retries",
            "Faulty replies that were thrown away and sampled again, by their fault.",
            "cpm",
            {"{{model}} {{kind}}": a_minute("retries_total", "model, kind")},
        ),
        chart(
            "Refusals",
            "Requests that the proxy or the server turned down as the caller's mistake.",
            "cpm",
            {"{{reason}}": a_minute("errors_total", "reason", 'code=~"4.."', 'code!="499"')},
            span=8,
        ),
        chart(
            "Failures",
            "Requests that the server or the proxy failed, in mid-stream too.",
            "cpm",
            {"{{reason}}": a_minute("errors_total", "reason", 'code=~"5.."')},
            span=8,
        ),
        chart(
            "Model reloads",
            "Attempts to load a dropped or hung model again, and searches for a cure.",
            "cpm",
            {
                "{{model}} {{outcome}}": a_minute("reloads_total", "model, outcome"),
                "{{model}} cure: {{outcome}}": a_minute("cures_total", "model, outcome"),
            },
            span=8,
        ),
    ],
    "Traffic": [
        chart(
            "Requests",
            "Generation requests by HTTP status. 499 is a caller who left.",
            "reqpm",
            {"{{model}} {{code}}": a_minute("requests_total", "model, code")},
        ),
        chart(
            "Running and waiting",
            "Requests at the server, and in the proxy's queue, for all models.",
            "short",
            {s: f"sum(sampleguard_requests_{s}{{{INSTANCE}}})" for s in ("running", "waiting")},
        ),
        chart(
            "Time to first token",
            "From a streamed request's arrival to its first text, with any wait in the queue.",
            "s",
            quantiles("time_to_first_token_seconds"),
        ),
        chart(
            "Tokens a second",
            "Tokens written for all callers together, counted when each reply ends.",
            "suffix: tokens/s",
            {"{{model}}": rate("tokens_total", "model", 'kind="completion"')},
        ),
        chart(
            "Time for each output token",
            "By the server's own figure, or else from a stream's first text to its end.",
            "s",
            quantiles("time_per_output_token_seconds"),
        ),
        chart(
            "Finish reasons",
            "Why replies ended. Many with `length` mean low limits, or loops.",
            "cpm",
            {"{{reason}}": a_minute("finishes_total", "reason")},
        ),
        chart("Prompt length", "In tokens.", "short", quantiles("request_prompt_tokens"), span=8),
        chart(
            "Reply length", "In tokens.", "short", quantiles("request_generation_tokens"), span=8
        ),
        chart(
            "Cached tokens",
            "Prompt tokens read, and those of them that the server says it had in its cache.",
            "suffix: tokens/s",
            {
                "{{model}} read": rate("tokens_total", "model", 'kind="prompt"'),
                "{{model}} cached": rate("cached_tokens_total", "model"),
            },
            span=8,
        ),
    ],
}


def build():
    board = (
        dashboard.Dashboard("sampleguard")
        .uid("sampleguard")
        .description("Whether each model's sampling works, and what the proxy did about it.")
        .tags(["llm", "sampleguard"])
        .refresh("30s")
        .time("now-6h", "now")
        .tooltip(kinds.DashboardCursorSync.CROSSHAIR)
        .with_variable(
            dashboard.DatasourceVariable("datasource").label("Data source").type("prometheus")
        )
        .with_variable(variable("instance", "label_values(sampleguard_info, instance)"))
        .with_variable(variable("model", f"label_values(sampleguard_finding{{{INSTANCE}}}, model)"))
    )
    for title, panels in ROWS.items():
        board.with_row(dashboard.Row(title))
        for each in panels:
            board.with_panel(each)
    built = board.build()
    for number, each in enumerate(built.panels, 1):
        each.id_val = number
    return built


if __name__ == "__main__":
    print(JSONEncoder(sort_keys=True, indent=2).encode(build()))
