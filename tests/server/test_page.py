"""The status page, in headless Chromium."""

import asyncio
import json
import re

import pytest
from playwright.async_api import async_playwright, expect

from sampleguard.watch import service
from tests.support import models
from tests.support.callers import until
from tests.support.programs import command, program
from tests.support.servers import document, gated, says
from tests.support.sick import SDPA
from tests.support.templates import write_model

pytestmark = pytest.mark.real

ID = "X-Sampleguard-Request-Id"
HOSTILE = '<img src=x onerror="document.title=1"></main>{0}'
QWEN, GREEN = "qwen3.8-27b", "rgb(23, 112, 58)"
BROKEN_WORDS = """() => {
  const broken = [], texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  for (let node; node = texts.nextNode(); ) {
    if (node.parentElement.closest(".advice code")) continue;
    for (const word of node.data.matchAll(/\\w+/g)) {
      const range = new Range();
      range.setStart(node, word.index);
      range.setEnd(node, word.index + word[0].length);
      if (range.getClientRects().length > 1) broken.push(word[0]);
    }
  }
  return broken;
}"""


@pytest.fixture(params=[360, 1280])
async def page(stack, request):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(executable_path=chromium, timeout=120_000)
    stack.push_async_callback(browser.close)
    expect.set_options(timeout=30_000)
    return await browser.new_page(viewport={"width": request.param, "height": 800})


async def test_a_finding_appears_by_itself_and_a_name_stays_text(pair, page):
    upstream, caller = await pair("openarc", HOSTILE, models.always_greedy, no_canary=False)
    asked, complaints = set(), []
    page.on("request", lambda request: asked.add(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    await page.goto(f"{caller.url}/sampleguard/")
    await expect(page.locator("#status h2")).to_have_text(HOSTILE)

    await caller.chat()
    for text in ("frozen, confirmed", "gave one reply", '"do_sample": true', "seed (random)"):
        await expect(page.locator("#status section")).to_contain_text(text)
    assert (await page.title(), await page.locator("img").count()) == ("sampleguard", 0)
    assert (asked, complaints) == ({f"{caller.url}/sampleguard/"}, [])

    await upstream.stop()
    await caller.chat()
    await expect(page.locator("header").first).to_contain_text("server is down")
    await page.context.set_offline(True)
    await expect(page.get_by_role("alert")).to_be_visible()


async def test_an_id_opens_its_row_and_no_refresh_closes_or_moves_it(pair, page):
    _, caller = await pair(policy="match: '*'\ndefaults: {top_p: 0.9}")
    answer = await caller.chat(temperature=0.35)
    await page.goto(f"{caller.url}/sampleguard/#{answer.headers[ID]}")
    row = page.locator(f'[id="{answer.headers[ID]}"]')
    seed = answer.headers["X-Sampleguard-Seed"]
    for name in ("temperature 0.35 caller", "top_p 0.9 default", f"seed {seed} a fresh"):
        await expect(row.get_by_role("row", name=name)).to_be_visible()

    for _ in range(101):
        last = (await caller.chat()).headers[ID]
    await expect(page.locator("details").first).to_have_id(last)
    await expect(page.locator("details")).to_have_count(101)
    await expect(row.get_by_role("row", name=f"seed {seed}")).to_be_in_viewport()

    for text, missing, opened in (("<b>nothing", 1, 1), (f" {last} ", 0, 2)):
        await page.get_by_role("searchbox").fill(text)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("status")).to_have_count(missing)
        await expect(page.locator("details[open]")).to_have_count(opened)


async def test_it_follows_the_colour_scheme_and_fits_a_phone(pair, page):
    _, caller = await pair(model="a-very-long-name-" * 8)
    answer = await caller.chat()
    await page.goto(f"{caller.url}/sampleguard#{answer.headers[ID]}")
    for scheme, colour in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(17, 20, 24)")):
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator("body")).to_have_css("background-color", colour)
    await assert_that_it_fits(page)


async def assert_that_it_fits(page):
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert await page.evaluate(BROKEN_WORDS) == []


async def test_green_means_tested_and_working(pair, page):
    script = gated(gate := asyncio.Event(), models.healthy)
    upstream, caller = await pair("openarc", script=script, no_canary=False)
    await page.goto(f"{caller.url}/sampleguard/")
    card = page.locator("#status section")
    await expect(card).to_contain_text("Recall: untested")
    await expect(card.locator(".badge")).to_have_text("testing")
    await expect(card.locator(".good")).to_have_count(0)

    gate.set()
    for text in ("tested and working", "Sampling: works at", "Seed: works at", "Recall: works at"):
        await expect(card).to_contain_text(text)
    await expect(card.locator(".badge")).to_have_css("color", GREEN)

    await page.context.set_offline(True)
    await expect(page.get_by_role("alert")).to_contain_text(re.compile(r"\d s ago"))
    for badge in await page.locator(".badge").all():
        await expect(badge).not_to_have_css("color", GREEN)
    await page.context.set_offline(False)

    upstream.openarc.unload("smol")
    await caller.proxy.core.monitor.look_afresh()
    await expect(card.locator(".badge")).to_have_text("unloaded")
    await expect(card.locator("> *")).to_have_count(1)
    await expect(card.locator(".good")).to_have_count(0)


async def test_a_card_has_the_settings_that_explain_gives(pair, page, tmp_path):
    (write_model(tmp_path / QWEN, "qwen3_8") / "generation_config.json").write_text("{}")
    policy = f"match: {QWEN}\nforce: {{top_k: 7}}\nclamp: {{max_tokens: [1, 4096]}}"
    _, caller = await pair("openarc", QWEN, policy=policy, models=tmp_path)
    await caller.chat(think=False)
    await page.goto(f"{caller.url}/sampleguard/")
    await expect(page.locator("#status section .badge")).to_have_text("does not sample")
    rows = [" ".join(r.split()) for r in await page.locator(".settings tr").all_inner_texts()]
    for row in (
        "temperature 0.7 default, not thinking the bundled policy qwen3.5",
        "temperature 1 default, thinking the bundled policy qwen3.5",
        "top_k 7 forced your policy mine",
        "max_tokens 1 to 4096 clamped your policy mine",
    ):
        assert row in rows
    flags = ("--backend", "openarc", "--policies", caller.proxy.core.settings.policies, "--json")
    explained = await command("explain", QWEN, "--models", tmp_path, *flags)
    (model,) = (await caller.get("/sampleguard/status")).json["models"]
    assert json.loads(explained.stdout)["settings"] == model["settings"]
    assert len(rows) == len(model["settings"])
    await assert_that_it_fits(page)


async def test_a_request_explains_itself(pair, page):
    gate = asyncio.Event()
    script = gated(gate, says("A", "B"))
    upstream, caller = await pair("openarc", "granite-4.0-350m", script)
    first = asyncio.create_task(caller.chat())
    await until(lambda: upstream.busy)
    second = asyncio.create_task(caller.chat(temperature=0))
    await until(lambda: caller.proxy.core.queue.waiting)
    gate.set()
    ids = [(await each).headers[ID] for each in (first, second)]
    await page.goto(f"{caller.url}/sampleguard/#{ids[1]}")
    by_policy, by_caller = (page.locator(f'[id="{each}"]') for each in ids)
    await expect(by_policy).to_contain_text("temperature 0, from the bundled policy granite4.0")
    for text in (
        "greedy, as this server takes it. The caller sent 0.",
        "The caller asked for greedy decoding",
        f"It waited behind {ids[0]}",
    ):
        await expect(by_caller).to_contain_text(text, use_inner_text=True)
    await expect(by_policy).to_contain_text("Tokens a second")
    await assert_that_it_fits(page)


async def test_search_takes_the_start_of_an_id_twice_and_a_selection_holds_one_part(pair, page):
    _, caller = await pair()
    wanted = (await caller.chat()).headers[ID]
    await page.goto(f"{caller.url}/sampleguard/")
    await page.get_by_role("searchbox").fill(f"< {ID}: {wanted[:6].upper()} ")
    for _ in range(2):
        await page.get_by_role("searchbox").press("Enter")
        await expect(page.locator("details[open]")).to_have_id(wanted)
        await page.locator("summary").click()
        await expect(page.locator("details[open]")).to_have_count(0)

    await page.locator("#status h2").select_text()
    await caller.chat()
    await expect(page.locator("details")).to_have_count(2)
    await expect(page.locator("#paused")).to_be_visible()
    assert (await page.evaluate("getSelection().toString()")).strip() == "smol"


@pytest.mark.parametrize("page", [1280], indirect=True)
async def test_a_browser_logs_in_with_the_servers_key_and_keeps_refreshing(server, proxy, page):
    upstream = await server()
    upstream.key = "key"
    caller = await proxy(upstream)
    statuses = []
    page.on("response", lambda response: statuses.append(response.status))
    assert (await caller.get("/sampleguard/")).status == 401
    # Chromium sends a password from the address only after a challenge.
    await page.goto(caller.url.replace("//", "//anyone:key@") + "/sampleguard/")
    answer = await caller.chat({"Authorization": "Bearer key"})
    await expect(page.locator("#requests")).to_contain_text(answer.headers[ID][:8], timeout=9000)
    assert statuses[-1] == 200


wide = pytest.mark.parametrize("page", [1280], indirect=True)


async def green_card(caller, page):
    await page.goto(f"{caller.url}/sampleguard/")
    await expect(page.locator("#status .badge")).to_have_text(
        ["server is up", "tested and working"]
    )
    return page.locator("#status section")


@wide
@pytest.mark.parametrize("observe", [False, True])
async def test_a_silent_request_turns_the_page_amber_and_is_not_ended(
    pair, page, monkeypatch, observe
):
    monkeypatch.setattr(service, "_LEAST_SILENCE", 1)
    upstream, caller = await pair(
        "openarc", script=models.healthy, no_canary=False, observe=observe
    )
    await page.goto(f"{caller.url}/sampleguard/")
    await expect(page.locator("#status section")).to_contain_text("Sampling: works")
    upstream.script = gated(gate := asyncio.Event(), models.healthy)
    call = asyncio.create_task(caller.chat())
    await expect(page.locator("#status .badge")).to_have_text(["server is silent", "silent"])
    await expect(page.locator("#status")).to_contain_text(re.compile(r"silent for \d+ s"))
    await expect(page.locator("#status .good")).to_have_count(0)
    assert await caller.metric("model_overdue") == 1
    assert (await caller.get("/sampleguard/readyz")).status == 200
    gate.set()
    assert (await call).status == 200
    await expect(page.locator("#status .badge").first).to_have_text("server is up")


@wide
async def test_callers_failures_outrank_an_old_test_even_under_selected_text(pair, page, log):
    upstream, caller = await pair(script=models.healthy, no_canary=False)
    await caller.chat()
    card = await green_card(caller, page)
    await card.locator("h2").select_text()
    upstream.script = lambda _: document({"error": "Broken"}, 500)
    for _ in range(3):
        await caller.chat()
    await expect(card.locator(".badge")).to_have_text("failing")
    await expect(page.locator("#status .good")).to_have_count(0)
    await until(lambda: any(line["event"] == "canary failed" for line in log))
    await page.evaluate("getSelection().removeAllRanges()")
    await expect(card).to_contain_text("failed its last 3 requests, the last with status 500")
    await expect(card).to_contain_text("Recall: untested")
    assert await caller.metric("model_failing") == 1


@wide
async def test_the_page_says_that_a_cure_is_running_and_then_what_is_in_force(sick, proxy, page):
    model = await sick(SDPA)
    model.upstream.load_gate = asyncio.Event()
    caller = await proxy(model.upstream, models=model.config, no_canary=False)
    await page.goto(f"{caller.url}/sampleguard/")
    await expect(page.locator("#status section .badge")).to_have_text("curing")
    model.upstream.load_gate.set()
    card = await green_card(caller, page)
    for text in ("Device: GPU.1", '"ATTENTION_BACKEND": "SDPA"', "The config file differs"):
        await expect(card).to_contain_text(text)


POLICIES = (
    "",
    "force: {temperature: 0}",
    "clamp: {temperature: [0.1, 0.5], max_tokens: [1, 99]}",
    "reasoning: {default: false}",
    "defaults: {top_k: 1, seed: 5, min_p: 0.1}",
    "force: {top_p: 0.5, seed: 3}\nthinking: {force: {top_k: 9}}",
)


@wide
@pytest.mark.parametrize("kind", ["openarc", "llama.cpp", "ollama"])
async def test_the_settings_on_the_page_are_what_the_server_receives(pair, page, kind):
    for policy in POLICIES:
        upstream, caller = await pair(kind, QWEN, policy=f"match: {QWEN}\n{policy}")
        await caller.chat()
        await page.goto(f"{caller.url}/sampleguard/")
        rows = [row.split("\t") for row in await page.locator(".settings tr").all_inner_texts()]
        thinks = next(value for field, value, *_ in rows if field == "thinking") == "on"
        assert thinks == ("default: false" not in policy)
        other_mode = ", not thinking" if thinks else ", thinking"
        shown = {
            field: float(value.removesuffix(" (greedy)"))
            for field, value, rule, source in rows
            if field != "thinking"
            and rule.startswith(("default", "forced"))
            and not rule.endswith(other_mode)
            and source != "built into the server"
        }
        (body,) = upstream.bodies
        sent = {
            k.replace("repeat_", "repetition_"): v
            for k, v in body.items()
            if type(v) in (int, float)
        }
        assert shown == {k: v for k, v in sent.items() if k != "seed" or "seed" in policy}, policy


@wide
async def test_a_caller_who_left_the_queue_shows_its_wait_and_that_nothing_was_sent(pair, page):
    upstream, caller = await pair("openarc", script=gated(asyncio.Event()))
    running, waiting = (asyncio.create_task(caller.chat()) for _ in range(2))
    await until(lambda: upstream.busy and caller.proxy.core.queue.waiting)
    await asyncio.sleep(0.1)
    waiting.cancel()
    await page.goto(f"{caller.url}/sampleguard/")
    row = page.locator("#requests details")
    await expect(row).to_contain_text("Never sent")
    await expect(row).not_to_contain_text("Values sent")
    assert (await caller.get("/sampleguard/status")).json["recent_requests"][0]["wait_ms"] >= 100
    running.cancel()


async def test_a_remedy_is_copied_whole_by_the_keyboard(pair, page):
    _, caller = await pair("openarc", "a`b c", models.miscomputed, no_canary=False)
    await caller.chat()
    await page.context.grant_permissions(["clipboard-read"])
    await page.goto(f"{caller.url}/sampleguard/")
    await page.keyboard.press("Tab")
    await page.keyboard.press("Enter")
    copied = await page.evaluate("navigator.clipboard.readText()")
    assert re.fullmatch(r"\S+ doctor --cure --upstream \S+ --model 'a`b c'", copied)
    flags = page.locator(".notice code span", has_text="--")
    assert await flags.evaluate_all("all => all.every(it => it.offsetHeight < 30)")


@wide
async def test_a_selected_card_never_takes_the_colours_of_another(server, proxy, page):
    upstream = await server("generic", ["one", "two"], lambda _: document({}, 500))
    caller = await proxy(upstream)
    await caller.chat()
    await page.goto(f"{caller.url}/sampleguard/")
    await page.locator("#status h2").first.select_text()
    for _ in range(3):
        await caller.chat(model="two")
    await expect(page.locator("#status section .badge")).to_have_text(
        ["failing", "untested"], timeout=9000
    )
    await expect(page.locator("#status h2")).to_have_text(["two", "one"], timeout=1000)


@wide
async def test_a_variant_lists_only_what_it_changes(pair, page):
    policy = f"match: {QWEN}\nvariants: {{cold: {{force: {{temperature: 0.1}}}}}}"
    _, caller = await pair("openarc", QWEN, policy=policy)
    await caller.chat()
    await page.goto(f"{caller.url}/sampleguard/")
    shown = await page.locator(".variants td").all_inner_texts()
    assert shown == ["thinking off", "temperature 0.1"]
