"""Each alert, through promtool: quiet a minute before it is due, and the only one to fire then."""

import json
import re

import pytest
import yaml

from sampleguard.checks.table import KINDS
from tests.support.data import ROOT
from tests.support.programs import output_of

pytestmark = pytest.mark.real

FILE = ROOT / "deploy/prometheus/alerts.yml"
RULES = [rule for group in yaml.safe_load(FILE.read_text())["groups"] for rule in group["rules"]]
RISES, FALLS = "0x9 1x30", "1x9 0x30"  # A sample a minute, with a change at minute 10.


def finding(kind, level="confirmed", values=RISES):
    return {f'sampleguard_finding{{model="m", kind="{kind}", level="{level}"}}': values}


def traffic(code, errors):
    return {
        'sampleguard_requests_total{model="m"}': "0+100x40",
        f'sampleguard_errors_total{{model="m", code="{code}"}}': errors,
    }


def counted(name, labels, values):
    requests = {'sampleguard_requests_total{model="m"}': "0+100x40"}
    return requests | {f'sampleguard_{name}_total{{model="m", {labels}}}': values}


FIRING = [
    ("SampleguardFrozen", "critical", 10, finding("frozen")),
    ("SampleguardSeedIgnored", "critical", 10, finding("seed_ignored")),
    ("SampleguardDegenerate", "critical", 10, finding("degenerate")),
    ("SampleguardMiscomputed", "critical", 10, finding("miscomputed")),
    ("SampleguardModelUnloaded", "critical", 10, finding("model_unloaded")),
    ("SampleguardStalled", "critical", 10, finding("stalled")),
    ("SampleguardGreedyDrift", "warning", 10, finding("greedy_drift")),
    ("SampleguardBadExport", "warning", 10, finding("bad_export")),
    ("SampleguardFailing", "critical", 11, {'sampleguard_model_failing{model="m"}': RISES}),
    ("SampleguardSilent", "warning", 11, {'sampleguard_model_overdue{model="m"}': RISES}),
    *(("SampleguardSuspicion", "warning", 25, finding(kind, "suspected")) for kind in KINDS),
    ("SampleguardServerDown", "critical", 12, {"sampleguard_upstream_up": FALLS}),
    ("SampleguardDown", "critical", 12, {'up{job="sampleguard"}': FALLS}),
    ("SampleguardDown", "critical", 12, {'up{job="default/sampleguard"}': FALLS}),
    ("SampleguardPolicyReloadFailed", "warning", 15, {"sampleguard_policy_reload_success": FALLS}),
    ("SampleguardLogLinesDropped", "warning", 10, {"sampleguard_log_lines_dropped_total": RISES}),
    ("SampleguardErrorRate", "warning", 15, traffic(502, "0x9 80+80x30")),
    (
        "SampleguardErrorRate",
        "warning",
        15,
        traffic(502, "_x10 80x30") | {"sampleguard_info": "1x40"},
    ),
    (
        "SampleguardReplyFaults",
        "warning",
        15,
        counted("reply_faults", 'kind="loop"', "0x9 150+99x30"),
    ),
    ("SampleguardRetryRate", "warning", 15, counted("retries", 'kind="loop"', "0x9 300+99x30")),
    (
        "SampleguardReloadsOften",
        "warning",
        30,
        counted("reloads", 'outcome="loaded"', "0x9 1x9 2x9 3x9"),
    ),
]


def expect(tmp_path, series, firing_by_minute):
    checks = [
        {
            "expr": 'count by (alertname, severity) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": labels, "value": 1} for labels in firing],
        }
        for minute, firing in firing_by_minute.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": checks}
    (tmp_path / "test.yml").write_text(json.dumps({"rule_files": [str(FILE)], "tests": [test]}))
    assert "SUCCESS" in output_of("promtool", "test", "rules", tmp_path / "test.yml")


@pytest.mark.parametrize(("alert", "severity", "minute", "series"), FIRING)
def test_an_alert_fires_when_it_is_due(tmp_path, alert, severity, minute, series):
    labels = f'{{alertname="{alert}", severity="{severity}"}}'
    expect(tmp_path, series, {minute - 1: [], minute: [labels]})


@pytest.mark.parametrize(
    "series",
    [
        finding("frozen", "suspected", "0x9 1x11 0x20"),
        traffic(502, "0+4x40"),
        traffic(400, "0+90x40"),
        counted("reply_faults", 'kind="loop"', "0+8x40"),
        counted("retries", 'kind="loop"', "0+20x40"),
        counted("reloads", 'outcome="loaded"', "0x9 1x30"),
        counted("reloads", 'outcome="failed"', RISES) | finding("model_unloaded", values="0x40"),
    ],
    ids=[
        "a suspicion that the canary clears",
        "4% failing",
        "callers' own mistakes",
        "8% faulty",
        "20% retried",
        "one reload",
        "a failed reload of a model that is back",
    ],
)
def test_nothing_fires_for(tmp_path, series):
    expect(tmp_path, series, {minute: [] for minute in range(40)})


def test_a_failed_reload_fires_while_its_model_is_out(tmp_path):
    names = ("SampleguardModelUnloaded", "SampleguardReloadFailed")
    out, failed = (f'{{alertname="{name}", severity="critical"}}' for name in names)
    series = counted("reloads", 'outcome="failed"', "0x11 1x28")
    series |= finding("model_unloaded", values="0x9 1x9 0x20")
    expect(tmp_path, series, {11: [out], 12: [out, failed], 20: []})


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_every_alert_is_tested_and_has_a_runbook(rule):
    page, _, anchor = rule["annotations"]["runbook"].partition("#")
    headings = re.findall(r"^#+ (.*)", (ROOT / page).read_text(), re.MULTILINE)
    assert anchor == rule["alert"].lower()
    assert rule["alert"] in headings
    assert rule["alert"] in ["SampleguardReloadFailed", *(case[0] for case in FIRING)]
