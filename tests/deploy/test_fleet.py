"""Two proxies behind a real nginx, scraped by a real Prometheus, each with deploy/'s own file."""

import asyncio
import json
import re
import sys

import pytest
import yaml

from tests.support import models
from tests.support.callers import Caller, until
from tests.support.data import ROOT
from tests.support.programs import free_port, nginx_server, output_of, program, serving, started
from tests.support.servers import DONE, chunk, document, says, stream, usage_of

pytestmark = pytest.mark.real

DASHBOARD = ROOT / "grafana/dashboards/sampleguard.json"


def address(caller):
    return caller.url.removeprefix("http://")


@pytest.fixture
def nginx(stack, session, tmp_path):
    def start(*proxies):
        port = free_port()
        site = (ROOT / "deploy/nginx.conf").read_text().replace(":8080", f":{port}")
        for number, proxy in enumerate(proxies, 1):
            site = site.replace(f"192.0.2.{number}:8400", address(proxy))
        running = stack.enter_context(nginx_server(tmp_path, site, port))
        return Caller(session, running.url)

    return start


@pytest.fixture
def prometheus(stack, session, tmp_path):
    def start(*proxies):
        config = yaml.safe_load((ROOT / "deploy/prometheus/prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "250ms", "evaluation_interval": "250ms"}
        config["rule_files"] = [str(ROOT / "deploy/prometheus" / f) for f in config["rule_files"]]
        config["scrape_configs"][0]["static_configs"] = [{"targets": list(map(address, proxies))}]
        (tmp_path / "prometheus.yml").write_text(json.dumps(config))
        port = free_port()
        command = [program("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
        command += ["--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        api = Caller(
            session, stack.enter_context(started(command, port, "/-/ready", cwd=tmp_path)).url
        )

        async def query(expression):
            answer = await api.get("/api/v1/query", params={"query": expression})
            assert answer.status == 200, answer.body
            return [(r["metric"], float(r["value"][1])) for r in answer.json["data"]["result"]]

        return query

    return start


def panel_queries(seconds=300):
    values = {"instance": ".*", "model": ".*", "__rate_interval": f"{seconds}s"}
    values["__rate_interval_ms"] = f"{seconds}000"
    return {
        (panel["title"], target["refId"]): re.sub(
            r"\$(\w+)", lambda v: values[v[1]], target["expr"]
        )
        for panel in json.loads(DASHBOARD.read_text())["panels"]
        for target in panel.get("targets", ())
    }


async def test_a_stream_is_not_buffered_by_nginx(pair, nginx):
    gate = asyncio.Event()

    def script(_):
        return stream(chunk(content="Early"), gate, chunk("stop"), DONE)

    front = nginx(*[(await pair(script=script))[1] for _ in range(2)])
    async with asyncio.timeout(20), front.open() as response:
        assert b"Early" in await response.content.readline()
        gate.set()
        assert (await response.read()).endswith(DONE)


async def test_prometheus_points_at_the_frozen_one_and_fills_every_panel(pair, nginx, prometheus):
    def with_mishaps(model):
        mishaps = {"crash": lambda _: document({}, 500), "loop": says("the " * 99)}
        usage = usage_of(2) | {"prompt_tokens_details": {"cached_tokens": 8}}
        choice = {"message": {"content": "Again."}, "finish_reason": "stop"}
        reply = {"choices": [choice], "usage": usage, "timings": {"predicted_per_second": 20}}
        mishaps["cached"] = lambda _: document(reply)
        return lambda body: mishaps.get(body.get("messages", [{}])[0].get("content"), model)(body)

    retries = "match: '*'\nretries: 1"
    _, healthy = await pair(script=with_mishaps(models.healthy), no_canary=False, policy=retries)
    _, frozen = await pair(script=with_mishaps(models.always_greedy), no_canary=False)
    front, query, queries = nginx(healthy, frozen), prometheus(healthy, frozen), panel_queries()
    assert len(queries) == 30

    empty = set(queries) - {("Findings", "B"), ("Findings", "C"), ("Servers", "B")}  # None is dead.
    idle = ("Running and waiting", "Model reloads", "Wrong output, by model")

    async def all_have_data():
        for fields in ({}, {"stream": True}, {"top_p": "x"}):
            await front.chat(**fields)
        for mishap in ("crash", "loop", "cached", "cached"):
            await front.chat(messages=[{"role": "user", "content": mishap}])
        for key in list(empty):
            if any(value > 0 or key[0] in idle for _, value in await query(queries[key])):
                empty.remove(key)
        return not empty

    await until(all_have_data, timeout=90)
    assert len(await query('sum by (instance) (sampleguard_requests_total{code="200"})')) == 2
    ((alert, _),) = await until(lambda: query('ALERTS{alertstate="firing"}'), timeout=60)
    assert (alert["alertname"], alert["instance"]) == ("SampleguardFrozen", address(frozen))

    health = queries["Sampling, by model", "A"]
    for proxy, tile in ((healthy, 0), (frozen, 2)):
        chosen = health.replace('instance=~".*"', f'instance=~"{address(proxy)}"')
        assert await query(chosen) == [({"model": "smol"}, tile)]


async def test_one_error_draws_and_a_proxy_that_stops_shows_as_down(server, session, prometheus):
    upstream, queries = await server(script=lambda _: document({}, 500)), panel_queries(seconds=2)
    with serving(upstream.url, "--no-canary") as running:
        caller = Caller(session, running.url)
        query = prometheus(caller)
        await until(lambda: query("sampleguard_upstream_up offset 3s == 1"), timeout=60)
        assert await query(queries["Findings", "B"]) == []
        await caller.chat()
        await until(lambda: query(f"{queries['Failures', 'A']} > 0"))
    down = [({"instance": address(caller), "job": "sampleguard"}, 2)]
    assert await until(lambda: query(queries["Findings", "B"])) == down
    assert await query(queries["Servers", "A"]) == down


async def test_promtool_finds_nothing_wrong_with_the_metrics(pair):
    _, caller = await pair(model='a "quoted"\\ name\n', policy='match: "*"\nreproducible: pinned')
    for fields in ({"stream": True}, {"seed": 1}, {"top_k": "x"}):
        await caller.chat(**fields)
    text = (await caller.get("/metrics")).body.decode()
    assert r'model="a \"quoted\"\\ name\n"' in text
    assert output_of("promtool", "check", "metrics", input=text) == ""


def test_the_committed_dashboard_is_what_its_source_builds():
    assert output_of(sys.executable, ROOT / "grafana/dashboard.py") == DASHBOARD.read_text()
