"""The dashboard's queries on series with a known history, through promtool."""

import json

import pytest

from tests.deploy.test_fleet import panel_queries
from tests.support.programs import output_of

pytestmark = pytest.mark.real

PROXY = 'job="llm", instance="a"'
INFO, UP = f"sampleguard_info{{{PROXY}}}", f"up{{{PROXY}}}"
STARTED = f"process_start_time_seconds{{{PROXY}}}"
ERRORS = f'sampleguard_errors_total{{{PROXY}, model="m", reason="new", code="502"}}'


def check(tmp_path, series, *expectations):
    """Samples are a minute apart. An expectation is a query, a minute and values by labels."""
    checks = [
        {
            "expr": query,
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": key, "value": value} for key, value in samples.items()],
        }
        for query, minute, samples in expectations
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    assert "SUCCESS" in output_of("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.parametrize(
    ("errors", "info", "started", "drawn"),
    [
        ("_x20 1x20", "1x40", "0x40", 1),
        ("_x20 1x20", "_x20 1x20", "_x20 1190x20", 1),
        ("1x40", "1x40", "0x19 1190x20", 1),
        ("9x9 stale _x9 9x20", "1x9 stale _x9 1x20", "0x9 stale _x9 0x20", 0),
    ],
    ids=["a first error", "before the first scrape", "after a restart", "a gap in scraping"],
)
def test_a_new_error_draws_once_and_an_old_one_does_not(tmp_path, errors, info, started, drawn):
    in_5_minutes = f"round(5 * {panel_queries()['Failures', 'A']})"
    check(
        tmp_path,
        {ERRORS: errors, INFO: info, STARTED: started},
        (in_5_minutes, 22, {'{reason="new"}': drawn}),
        (in_5_minutes, 30, {'{reason="new"}': 0}),
    )


def test_a_proxy_is_up_then_down_then_gone_whatever_its_job_is_called(tmp_path):
    queries, alive = panel_queries(), "1x9 stale"
    series = {INFO: alive, f"sampleguard_upstream_up{{{PROXY}}}": alive, UP: "1x9 0x9 stale"}
    series['up{job="printer", instance="b"}'] = "0x30"
    findings = " or ".join(f"({queries['Findings', name]})" for name in "ABC")
    servers = " or ".join(f"({queries['Servers', name]})" for name in "AB")
    check(
        tmp_path,
        series,
        (findings, 5, {}),
        (servers, 5, {f"sampleguard_upstream_up{{{PROXY}}}": 1}),
        *((tile, 15, {f"{{{PROXY}}}": 2}) for tile in (findings, servers)),
        *((tile, 25, {"{}": 2}) for tile in (findings, servers)),
    )
