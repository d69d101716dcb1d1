"""The status page, in headless Chromium."""

import pytest
from playwright.async_api import async_playwright, expect

from tests.support import models
from tests.support.programs import program

pytestmark = pytest.mark.real

ID = "X-Sampleguard-Request-Id"
HOSTILE = '<img src=x onerror="document.title=1"></main>{0}'


@pytest.fixture
async def page(stack):
    chromium = program("chromium", "chromium-browser", "google-chrome")
    playwright = await stack.enter_async_context(async_playwright())
    browser = await playwright.chromium.launch(executable_path=chromium, timeout=120_000)
    stack.push_async_callback(browser.close)
    expect.set_options(timeout=30_000)
    return await browser.new_page()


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
    for name in ("temperature 0.35 caller", "top_p 0.9 default", f"seed {seed} random"):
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
    await page.set_viewport_size({"width": 360, "height": 640})
    await page.goto(f"{caller.url}/sampleguard#{answer.headers[ID]}")
    for scheme, colour in (("light", "rgb(245, 246, 248)"), ("dark", "rgb(17, 20, 24)")):
        await page.emulate_media(color_scheme=scheme)
        await expect(page.locator("body")).to_have_css("background-color", colour)
    assert await page.evaluate("document.documentElement.scrollWidth") == 360
