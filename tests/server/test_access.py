"""Who gets in: a foreign Host, a foreign page's POST, and a stranger at the status page."""

import base64
import json
import socket

import pytest
from aiohttp import web

from sampleguard.cli.serve import app
from tests.support.callers import Caller

FOREIGN = {"Host": "page.example:8400"}
STATUS = ("/sampleguard", "/sampleguard/", "/sampleguard/status", "/sampleguard/status/")


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def basic(key):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{key}".encode()).decode()}


async def status(caller, headers=None):
    return (await caller.get("/sampleguard/status", headers=headers)).status


@pytest.mark.parametrize("observe", [False, True])
async def test_a_foreign_host_is_refused_on_every_route_in_front_of_ollama(pair, observe):
    upstream, caller = await pair("ollama", observe=observe)
    answers = [await caller.post("/api/pull", {}, headers=FOREIGN), await caller.chat(FOREIGN)]
    for path in ("/v1/models", "/api/tags", "/metrics", *STATUS):
        answers.append(await caller.get(path, headers=FOREIGN))
    assert {(each.status, each.error["code"]) for each in answers} == {(403, "host_not_allowed")}
    assert "--allow-host" in answers[0].error["message"]
    assert not upstream.bodies


async def test_local_names_pass_and_lookalikes_do_not(pair):
    _, caller = await pair("ollama")
    local = ["LocalHost:1", "127.0.0.2", "[::1]:1", "[::1]", "0.0.0.0:1", "192.168.1.4", "a.local"]
    local += ["a.localhost", "host.docker.internal:1", socket.gethostname().upper()]
    foreign = [
        "localhost.page.example",
        "127.0.0.1.page.example",
        "notlocal",
        "8.8.8.8:1",
        "[",
        "*",
    ]
    got = {host: (await caller.chat({"Host": host})).status for host in local + foreign}
    assert got == dict.fromkeys(local, 200) | dict.fromkeys(foreign, 403)


@pytest.mark.parametrize("typed", ["Page.Example", "https://page.example:443/", "a,*.example", "*"])
async def test_allow_host_lets_a_name_in(pair, typed):
    _, caller = await pair("ollama", allow_host=("other", typed))
    assert (await caller.chat(FOREIGN)).status == 200
    assert (await caller.chat({"Host": "page.test"})).status == (200 if typed == "*" else 403)


def test_allow_host_is_repeatable_and_a_variable(monkeypatch):
    def hosts(*flags):
        return app.parse_args(["--upstream", "x", *flags])[1].arguments["settings"].allow_host

    assert hosts("--allow-host", "a", "--allow-host", "b") == ("a", "b")
    monkeypatch.setenv("SAMPLEGUARD_ALLOW_HOST", "c d")
    assert hosts() == ("c", "d")


@pytest.mark.parametrize(("kind", "listen"), [("ollama", "0.0.0.0:0"), ("vllm", "127.0.0.1:0")])
async def test_any_host_passes_where_the_server_would_let_it(pair, kind, listen):
    _, caller = await pair(kind, listen=listen)
    caller.url = caller.url.replace("0.0.0.0", "127.0.0.1")
    assert (await caller.chat(FOREIGN)).status == await status(caller, FOREIGN) == 200


async def test_a_foreign_host_does_not_get_in_before_the_server_is_known(server, proxy):
    upstream = await server("ollama")
    await upstream.stop()
    caller = await proxy(upstream)
    assert (await caller.chat(FOREIGN)).status == 502
    assert (await caller.get("/sampleguard/healthz", headers=FOREIGN)).status == 200
    await upstream.start()
    assert (await caller.post("/api/pull", {}, headers=FOREIGN)).status == 403


async def test_the_admin_address_refuses_a_foreign_host_too(pair, session):
    _, caller = await pair("ollama", admin_listen="localhost:0")
    await caller.chat()
    admin = Caller(session, caller.proxy.admin_url)
    assert (await status(admin), await status(admin, FOREIGN)) == (200, 403)


@pytest.mark.parametrize("label", ["text/plain", None])
async def test_a_pages_post_is_never_relabelled_as_json(pair, label):
    upstream, caller = await pair()
    options = {"data": json.dumps(caller.body()), "skip_auto_headers": ["Content-Type"]}
    for origin in ({"Origin": "http://page.example"}, {}):
        headers = origin | ({"Content-Type": label} if label else {})
        await caller.send("POST", "/v1/chat/completions", headers=headers, **options)
    sent = [each.headers.get("Content-Type") for each in upstream.requests if each.method == "POST"]
    assert sent == [label, "application/json"]


@pytest.mark.parametrize("own_key", [None, "a:key"])
@pytest.mark.parametrize("kind", ["generic", "openarc", "llama.cpp", "vllm"])
async def test_the_status_wants_the_servers_key(server, proxy, kind, own_key):
    upstream = await server(kind)
    upstream.key = "a:key"
    caller = await proxy(upstream, upstream_key=own_key)
    for path in STATUS:
        refused = await caller.get(path)
        assert refused.status == 401
        assert refused.headers["WWW-Authenticate"].startswith("Basic ")
    assert await status(caller, bearer("a:key")) == await status(caller, basic("a:key")) == 200
    broken = {"Authorization": "Basic ="}, {"Authorization": "Basic é"}, basic("a\r\nb: c")
    for wrong in (bearer("a"), bearer("é"), basic("é"), basic(""), *broken):
        assert await status(caller, wrong) == 401
    for path in ("/metrics", "/sampleguard/healthz", "/sampleguard/readyz"):
        assert (await caller.get(path)).status == 200
    assert not upstream.bodies


@pytest.mark.parametrize("own_key", [None, "key"])
async def test_only_the_proxys_own_key_opens_it_while_the_server_is_down(server, proxy, own_key):
    upstream = await server()
    upstream.key = "key"
    caller = await proxy(upstream, upstream_key=own_key)
    await caller.chat(bearer("key"))
    await upstream.stop()
    got = [await status(caller, each) for each in (None, basic("wrong"), basic("key"))]
    assert got == ([401, 401, 200] if own_key else [401, 502, 502])


async def test_a_server_that_wants_its_key_only_to_generate_closes_the_status(pair):
    async def generate(request):
        if request.headers.get("Authorization") != "Bearer key":
            return web.json_response({"error": "No."}, status=401)
        body = await request.json()
        return web.json_response({"choices": []}, status=200 if body else 400)

    upstream, caller = await pair()
    upstream.routes["/v1/chat/completions"] = generate
    await caller.chat(bearer("key"))
    assert (await status(caller), await status(caller, basic("key"))) == (401, 200)
    await upstream.stop()
    assert await status(caller) == 401


async def test_a_key_that_the_server_does_not_need_leaves_the_status_open(pair, monkeypatch):
    monkeypatch.setattr("sampleguard.upstream.credentials.GOOD_FOR", 0)
    upstream, caller = await pair("llama.cpp", upstream_key="unused")
    await caller.chat(bearer("dummy"))
    assert await status(caller) == 200
    await upstream.stop()
    assert await status(caller) == 200


async def test_the_admin_address_wants_no_key(server, proxy, session):
    upstream = await server()
    upstream.key = "key"
    caller = await proxy(upstream, upstream_key="key", admin_listen="127.0.0.1:0")
    assert await status(Caller(session, caller.proxy.admin_url)) == 200
