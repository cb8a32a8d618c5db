"""The report in a real browser, and the exports."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from helpers import Note
from playwright.sync_api import sync_playwright

import worldline as wl

HOSTILE = "</script><img src=x onerror=alert(1)>"


@pytest.fixture
def opened():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        trouble = []

        def open_report(result, **context):
            page = browser.new_context(offline=True, **context).new_page()
            page.on("pageerror", lambda error: trouble.append(error))
            page.on("dialog", lambda dialog: trouble.append(dialog.dismiss()))
            page.on(
                "request",
                lambda request: request.url.endswith("report.html") or trouble.append(request),
            )
            page.goto(f"file://{result.run_dir}/report.html")
            return page

        yield open_report
        assert not trouble


def test_a_failure_by_keyboard(opened, tmp_path):
    page = opened(wl.explore("port_alert", out=tmp_path))
    text = page.inner_text("main")
    for expected in (
        "by 46 s",
        "worldline replay port_alert",
        "roles.py:",
        "Evidence: FAILED",
        "budget 2",
        "corrects an earlier one",
        "does not fail",
    ):
        assert expected in text
    assert page.locator("#lanes svg").count() == 2 and page.locator(".divergence").count() == 1
    assert "benign) from patrol: sent at 60, arrives at 136" in page.inner_text("#knowledge")
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert "benign): happened at 60, received at 136" in page.inner_text("#knowledge")


def test_a_pass_in_the_dark_on_a_narrow_screen(opened, tmp_path):
    page = opened(
        wl.explore("checkout:fixed", out=tmp_path),
        color_scheme="dark",
        viewport={"width": 360, "height": 700},
    )
    assert "covered whole" in page.inner_text("main")
    assert page.evaluate(
        "[document.documentElement.scrollWidth, getComputedStyle(document.body).backgroundColor]"
    ) == [360, "rgb(15, 19, 24)"]


class Echo:
    def on_message(self, ctx, body):
        ctx.decide(body)
        ctx.send(ctx.name, body)


def echoing(ticks):
    @wl.scenario
    def scenario(world):
        world.role(HOSTILE, Echo())
        world.observe(HOSTILE, Note("<!--\x1b[31m;#\n" + HOSTILE))
        world.allow(wl.Drop(between=(ticks - 1, ticks)))
        world.check(wl.invariant(HOSTILE)(lambda trace: len(trace.decisions()) > ticks))
        world.stop(at=ticks)

    return scenario


def test_a_long_trace_is_drawn_a_page_at_a_time_and_names_stay_text(opened, tmp_path):
    page = opened(wl.explore(echoing(3400), out=tmp_path))
    assert page.locator("svg g").count() <= 240 and page.locator("img").count() == 0
    assert HOSTILE in page.inner_text("#cause") and page.locator(".divergence").count() == 1
    page.get_by_role("button", name="Earlier").click()
    assert page.locator(".divergence").count() == 0


def test_names_stay_text_in_each_export(tmp_path):
    folder = tmp_path / wl.explore(echoing(3), out=tmp_path).run_dir
    suite = ElementTree.parse(folder / "junit.xml").find("testsuite")
    assert (suite.get("failures"), suite.find("testcase").get("name")) == ("1", HOSTILE)
    diagram = (folder / "sequence.mmd").read_text()
    assert "<" not in diagram and f"participant r0 as {HOSTILE}" in re.sub(
        r"#(\d+);", lambda m: chr(int(m[1])), diagram
    )
    header, *events = map(json.loads, (folder / "trace.jsonl").read_text().splitlines())
    assert header["events"] == len(events) and events[0]["source"] == HOSTILE
