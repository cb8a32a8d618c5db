"""The report in a real browser, and the exports."""

import json
import re
import shutil
from xml.etree import ElementTree

import pytest
from axe_playwright_python.sync_playwright import Axe
from helpers import Note, pair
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


def problems(page):
    return [found["id"] for found in Axe().run(page).response["violations"]]


def test_a_failure_by_keyboard(opened, tmp_path):
    page = opened(
        wl.explore("port_alert", out=tmp_path), permissions=["clipboard-read", "clipboard-write"]
    )
    text = page.inner_text("main")
    for expected in ("by 46 s", "roles.py:", "Evidence: FAILED", "corrects an earlier one"):
        assert expected in text
    assert "does not fail" not in text  # The shrinking is folded away.
    assert page.locator("#lanes svg").count() == 2
    assert page.locator("svg .struck").all_text_contents() == [
        "✕ delay Report(track-7), patrol → officer, by 46"
    ]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_text("Copied").wait_for()
    assert page.evaluate("navigator.clipboard.readText()") == page.inner_text("#replay")
    knew, coming = (page.locator("#knowledge .card").nth(n) for n in (1, 2))
    assert "benign" in coming.inner_text() and "benign" not in knew.inner_text()
    page.focus("#time")
    page.keyboard.press("End")
    assert "benign" in knew.inner_text() and "benign" not in coming.inner_text()
    assert problems(page) == []


def test_a_protocol_on_a_phone_in_the_dark(opened, tmp_path):
    phone = {"color_scheme": "dark", "viewport": {"width": 360, "height": 700}}
    page = opened(wl.explore("raft", out=tmp_path), **phone)
    assert page.inner_text("#reason") == "term 1 has two leaders"
    assert page.get_by_role("button", name="Copy").bounding_box()["y"] < 650
    assert page.evaluate(
        "[document.documentElement.scrollWidth, getComputedStyle(document.body).backgroundColor]"
    ) == [360, "rgb(15, 19, 24)"]
    clipped = """() => [...document.querySelectorAll("svg text")].filter(text => {
        const [own, whole] = [text, text.closest("svg")].map(x => x.getBoundingClientRect());
        return own.right > whole.right || own.top < whole.top || own.left < whole.left;
    }).length"""
    assert page.evaluate(clipped) == 0
    assert problems(page) == []
    page.fill("#search", "elected")
    assert page.locator("#lanes svg").first.locator("g.decide").count() == 2
    page.get_by_label("s1", exact=True).uncheck()
    assert page.locator("#lanes svg").first.locator("g.decide").count() == 1


def test_a_proof_of_one_case_says_so(opened, tmp_path):
    page = opened(wl.explore("port_alert:fixed", case="false_alarm", out=tmp_path))
    assert re.match(
        r"For case false_alarm only.*covered whole.*Not searched", page.inner_text("#claim")
    )
    assert problems(page) == []


def test_the_picker_tells_failures_apart_and_back_goes_back(opened, tmp_path):
    both = wl.invariant("both")(lambda trace: len(trace.decisions()) == 2)
    result = wl.explore(pair(wl.Drop(), wl.Delay(up_to=30), checks=[both]), all=True, out=tmp_path)
    page = opened(result)
    names = page.locator("#view option").all_text_contents()
    assert len({name[3:] for name in names}) == len(result.failures) > 1
    assert f"{len(names)} failures" in page.inner_text("main")
    first = page.inner_text("#cause")
    page.fill("#search", "gets")
    page.select_option("#view", "1")
    assert (page.inner_text("#cause") != first, page.input_value("#search")) == (True, "")
    page.go_back()
    assert (page.inner_text("#cause"), page.input_value("#view")) == (first, "0")
    assert page.input_value("#search") == "gets"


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
    assert HOSTILE in page.inner_text("#cause") and page.locator("svg .struck").count() == 1
    page.get_by_role("button", name="Earlier").click()
    assert page.locator("svg .struck").count() == 0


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
