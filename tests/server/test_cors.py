"""A web page may read the proxy's own replies exactly if it may read the server's."""

import asyncio

import pytest
from aiohttp import web

from sampleguard.server import stream
from tests.support.servers import gated

CHAT, ALLOWED = "/v1/chat/completions", "Access-Control-Allow-Origin"
APP, STRANGER = {"Origin": "http://app"}, {"Origin": "http://stranger"}
PREFLIGHT = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-a"}


@pytest.fixture
async def allows_app(pair):
    async def preflight(request):
        if request.headers["Origin"] != APP["Origin"]:
            return web.Response(status=400)
        return web.Response(headers={ALLOWED: APP["Origin"], "Access-Control-Allow-Headers": "x-a"})

    upstream, caller = await pair("openarc", script=gated(asyncio.Event()))
    upstream.preflight = preflight
    return upstream, caller


@pytest.mark.parametrize(
    ("origin", "expected"), [(APP, "http://app"), (STRANGER, None), ({}, None)]
)
async def test_the_proxys_own_error(allows_app, origin, expected):
    _, caller = allows_app
    answer = await caller.chat(origin, top_p=7)
    assert (answer.status, answer.headers.get(ALLOWED)) == (400, expected)


@pytest.mark.parametrize(("origin", "expected"), [(APP, "http://app"), (STRANGER, None)])
async def test_a_stream_that_starts_before_the_server_answers(
    allows_app, session, monkeypatch, origin, expected
):
    monkeypatch.setattr(stream, "TICK", 0.02)
    _, caller = allows_app
    body = caller.body(stream=True)
    async with session.post(caller.url + CHAT, json=body, headers=origin) as response:
        assert response.headers.get(ALLOWED) == expected
        exposed = response.headers.get("Access-Control-Expose-Headers", "")
        assert ("X-Sampleguard-Seed" in exposed) == bool(expected)


async def test_a_page_can_read_that_the_server_is_down(allows_app):
    upstream, caller = allows_app
    for origin in (APP, STRANGER):
        await caller.send("OPTIONS", CHAT, headers=origin | PREFLIGHT)
    await upstream.stop()
    preflight = await caller.send("OPTIONS", CHAT, headers=APP | PREFLIGHT)
    assert (preflight.status, preflight.headers["Access-Control-Allow-Headers"]) == (204, "x-a")
    answer = await caller.chat(APP)
    assert (answer.status, answer.headers[ALLOWED]) == (502, "http://app")
    assert ALLOWED not in (await caller.send("OPTIONS", CHAT, headers=STRANGER | PREFLIGHT)).headers
