import asyncio

import pytest
from aiohttp import web

from tests.support.callers import until
from tests.support.servers import CUT, Reply, Server, document, gated, says


async def found(caller):
    await caller.get("/sampleguard/readyz")
    server = (await caller.get("/sampleguard/status", headers=KEY)).json["server"]
    return server["backend"], server["version"]


@pytest.mark.parametrize(
    ("kind", "version"),
    [
        ("openarc", None),
        ("ovms", "2026.3.0"),
        ("llama.cpp", "b1-3c585b3"),
        ("vllm", "0.18.0"),
        ("ollama", "0.24.0"),
        ("generic", None),
    ],
)
async def test_each_kind_is_found_by_itself(pair, kind, version):
    _, caller = await pair(kind)
    assert await found(caller) == (kind, version)


async def test_start_up_says_what_was_found_and_which_policy_each_model_gets(server, proxy, log):
    await proxy(await server("openarc", ["gemma4-31b", "document-parser"]))
    await until(lambda: sum("model" in line for line in log) == 2)
    events = {line.get("model", line["event"]): line for line in log}
    assert events["server found"]["backend"] == "openarc"
    assert events["gemma4-31b"]["policy"] == "gemma4"
    assert "`match: document-parser` and `extends: " in events["document-parser"]["remedy"]


async def test_openarc_is_known_without_its_key_and_the_callers_key_is_never_borrowed(
    server, proxy
):
    upstream = await server("openarc")
    upstream.key = "secret"
    caller = await proxy(upstream)
    answer = await caller.chat(temperature=0, headers={"Authorization": "Bearer secret"})
    assert (answer.status, upstream.bodies[0]["top_k"]) == (200, 1)
    assert [r.method for r in upstream.requests if "Authorization" in r.headers] == ["POST"]
    assert await caller.metric("requests_total", model="smol") == 1


async def test_the_proxys_key_is_not_lent_to_callers(server, proxy):
    upstream = await server()
    upstream.key = "secret"
    caller = await proxy(upstream, upstream_key="secret")
    assert (await caller.chat()).status == (await caller.get("/v1/models")).status == 401
    status = await caller.get("/sampleguard/status", headers={"Authorization": "Bearer secret"})
    assert status.json["models"][0]["name"] == "smol"


async def test_a_server_that_is_down_is_named_and_identified_when_it_comes(server, proxy):
    upstream = await server("openarc")
    await upstream.stop()
    caller = await proxy(upstream)
    down = await caller.chat(temperature=0)
    assert down.status == 502
    assert upstream.url in down.error["message"]
    assert (await caller.get("/sampleguard/readyz")).status == 503
    assert (await caller.get("/sampleguard/healthz")).status == 200
    assert await caller.metric("upstream_up") == 0

    await upstream.start()
    assert (await caller.chat(temperature=0)).status == 200
    assert upstream.bodies[0]["temperature"] == 1
    assert (await caller.get("/sampleguard/readyz")).status == 200


@pytest.mark.parametrize("noticed", [True, False])
async def test_a_server_that_restarts_as_another_kind_is_identified_again(pair, stack, noticed):
    first, caller = await pair("generic")
    await caller.chat()
    await first.stop()
    if noticed:
        assert (await caller.chat()).status == 502
    second = Server("openarc")
    second.port = first.port
    stack.push_async_callback((await second.start()).stop)
    if not noticed:
        await asyncio.sleep(1.1)  # No real server restarts within a second.
    await caller.chat(temperature=0)
    assert second.bodies[0]["temperature"] == 1


async def test_a_gateway_with_nothing_behind_it_is_not_taken_for_a_generic_server(server, proxy):
    upstream = await server()

    async def bad_gateway(_):
        return web.Response(status=502)

    upstream.routes["/v1/models"] = bad_gateway
    answer = await (await proxy(upstream)).chat(temperature=0)
    assert (answer.status, upstream.bodies) == (503, [])


@pytest.mark.parametrize("ending", ["", "/", "/v1", "/v1/", "/v3", "/v1/chat/completions"])
async def test_the_url_may_be_typed_loosely(server, proxy, ending):
    upstream = await server("openarc")
    await (await proxy(f"127.0.0.1:{upstream.port}{ending}")).chat()
    assert [r.path for r in upstream.requests if r.method == "POST"] == ["/v1/chat/completions"]


async def test_ovms_gets_its_own_prefix(pair):
    upstream, caller = await pair("ovms")
    await caller.chat()
    assert [r.path for r in upstream.requests if r.method == "POST"] == ["/v3/chat/completions"]
    assert (await caller.get("/v1/models")).json["data"][0]["id"] == "smol"


async def test_genai_is_suggested_once_when_a_generic_server_fails_as_it_does(pair, log):
    failure = "When 'do_sample' is true, temperature must be a strictly positive float, but got 0"
    _, caller = await pair(script=lambda _: document({"detail": failure}, 500))
    await caller.chat(temperature=0)
    await caller.chat(temperature=0)
    assert sum("--backend genai" in line["event"] for line in log) == 1


async def test_a_server_that_answers_to_any_name_is_matched_by_its_own(pair):
    _, caller = await pair("llama.cpp", "gemma-3-4b-it-Q4_K_M.gguf")
    answer = await caller.chat(model="gpt-4o")
    assert answer.headers["X-Sampleguard-Policy"] == "gemma3; mode=non-thinking"
    assert await caller.metric("requests_total", model="gemma-3-4b-it-Q4_K_M.gguf") == 1


async def test_ollamas_implied_tag_names_the_same_model(pair):
    _, caller = await pair("ollama", "smol:latest")
    await caller.chat(model="smol")
    assert await caller.metric("requests_total", model="smol:latest") == 1


KEY = {"Authorization": "Bearer secret"}


def break_route(upstream, path, how):
    """Until the route is taken out of `upstream.routes`."""

    async def broken(request):
        if how == "cut":
            request.transport.close()
        return web.Response(status=500)

    upstream.routes[path] = broken


@pytest.mark.parametrize("how", ["500", "cut"])
@pytest.mark.parametrize("known_before", [False, True], ids=["at start-up", "later"])
async def test_a_keyed_openarc_whose_readyz_failed_gets_no_temperature_0(
    server, proxy, how, known_before
):
    upstream = await server("openarc")
    upstream.key = "secret"
    if not known_before:
        break_route(upstream, "/readyz", how)
    caller = await proxy(upstream)
    await found(caller)
    if known_before:
        break_route(upstream, "/readyz", how)
        upstream.requests.clear()

        async def has_looked():
            await caller.chat(KEY, model="unlisted")
            return "/readyz" in upstream.gets

        await until(has_looked)
    upstream.routes.clear()

    async def answered():
        answer = await caller.chat(KEY, temperature=0)
        assert upstream.openarc.loaded == ["smol"]
        return answer.status == 200

    await until(answered)
    assert await found(caller) == ("openarc", None)


@pytest.mark.parametrize("how", ["500", "cut"])
async def test_an_ollama_whose_version_route_failed_is_not_generic_for_good(server, proxy, how):
    upstream = await server("ollama")
    break_route(upstream, "/api/version", how)
    caller = await proxy(upstream)
    await found(caller)
    upstream.routes.clear()

    async def known():
        await caller.chat()
        return await found(caller) == ("ollama", "0.24.0")

    await until(known)


async def test_a_known_ollama_stays_ollama_while_its_version_route_fails(pair):
    upstream, caller = await pair("ollama", script=lambda _: Reply([b"{", CUT]))
    await found(caller)
    break_route(upstream, "/api/version", "500")
    await caller.chat()  # After a cut connection, the proxy looks at the server again.
    assert (await found(caller))[0] == "ollama"
    upstream.script = says("A")
    upstream.routes.clear()
    assert (await caller.chat(top_k=5)).headers["X-Sampleguard-Ignored"] == "top_k"


async def test_time_outs_still_work_after_a_malformed_readyz(server, proxy, log):
    upstream = await server("openarc", script=gated(asyncio.Event()))

    async def malformed(_):
        upstream.routes.clear()
        return web.json_response({"expected_models": ["smol"], "missing_models": 5})

    upstream.routes["/readyz"] = malformed
    caller = await proxy(upstream, max_timeout=0.1)
    await until(lambda: not upstream.routes)

    async def ready():
        return (await caller.get("/sampleguard/readyz")).status == 200

    await until(ready)
    answer = await asyncio.wait_for(caller.chat(), 20)
    assert (answer.status, answer.error["code"]) == (504, "stalled")
    log.clear()  # The proxy may log the malformed reply with a traceback.
