"""The report in headless Chromium and Firefox."""

import re
import subprocess
from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import kpcamon
from kpcamon.demo.machine import simulate
from tests.reporting import scenes
from tests.reporting.pages import ROW, Report, blank, scripted
from tests.reporting.scenes import PERIOD, x
from tests.support import needs
from tests.support.firefox import firefox

SENSOR, OTHER, TARGET = "<script>", "</script><img src=x onerror=alert(1)>", "<b>x</b>"
LABEL, FAULT, FILE = "<i>l</i>", "<a href='x'>%{x}&amp;</a>", "<u>.csv"
NAMES = {"vibration_mm_s": SENSOR, "flow_m3h": OTHER, "power_kw": TARGET}
TIMED = {"timeline", "readings", "residuals", "control"}
WEBGL = {"trajectory-3d", "parallel", "surface"}
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
NO_WEBGL = "--disable-3d-apis"
DRAWN = "[...document.querySelectorAll('.plot:has(.main-svg)')].map(plot => plot.id)"
CUT_OFF = """() => [...document.querySelectorAll("td, h1, h4, p, select, .plot text")].filter((each) => {
    const box = each.getBoundingClientRect();
    const frame = (each.closest(".plot") ?? document.body).getBoundingClientRect();
    return box.width && (box.left < frame.left - 1 || box.right > Math.min(frame.right + 1, 390));
}).map((each) => each.textContent)"""


def history(rows, seed, fault_from):
    frame = simulate(rows, seed=seed, fault_from=fault_from).rename(NAMES)
    return frame.with_columns(pl.when(fault_from <= ROW).then(pl.lit(FAULT)).alias(LABEL))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("markup") / "<s>.onnx"
    kpcamon.train(history(1500, 1, 1200), target=TARGET, label=LABEL, regressor="ridge").save(path)
    return path


@contextmanager
def opened(report, *flags, **context):
    """The drawn page. On leaving, it must have asked for nothing and complained of nothing."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.program("chromium"), args=[*QUIET, *flags])
        page, requests, errors = browser.new_page(offline=True, **context), [], []
        page.set_default_timeout(120_000)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("dialog", errors.append)
        page.goto(report.path.as_uri())
        page.wait_for_selector("body[data-drawn]")
        yield page
        assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [report.path.as_uri()]
        assert errors == []
        browser.close()


def texts(page, selector):
    return page.locator(selector).all_text_contents()


def hover(page, plot, points):
    page.evaluate("([plot, points]) => Plotly.Fx.hover(plot, points)", [plot, points])
    return page.locator(f"#{plot} .hovertext").first.text_content()


def test_it_draws_offline_and_names_stay_text(model, tmp_path):
    blank(history(300, 3, 100), [OTHER], ROW == 9).write_csv(tmp_path / FILE)
    report = Report(tmp_path, model, tmp_path / FILE, history(100, 2, 100), options=["--label", LABEL])
    assert report.text.count("* plotly.js v") == 1
    with opened(report, "--enable-unsafe-swiftshader") as page:
        assert set(page.evaluate(DRAWN)) == set(report.figures) > TIMED | WEBGL
        assert all(len(caption) > 40 for caption in texts(page, "figcaption"))
        assert page.locator("script").count() == 3
        assert page.locator("img, i, u, s, svg a, b:text-is('x'), [onerror]").count() == 0
        assert page.title().startswith(FILE)
        assert f"check {SENSOR} in run {FILE}" in page.inner_text("#verdict")
        assert {FILE, SENSOR} <= set(texts(page, "#episodes td")) and FAULT in page.inner_text("#episodes")
        assert FILE in texts(page, "#runs td") and FAULT in texts(page, "#modes td")
        assert SENSOR in texts(page, "#readings-view option") and charted(page) == SENSOR
        for plot, name in [
            *((plot, f"Run {FILE}") for plot in TIMED),
            ("timeline", SENSOR),
            ("residuals", SENSOR),
            ("parallel", SENSOR),
            ("prediction", TARGET),
            ("accuracy", f"True {TARGET}"),
            ("trajectory-2d", FAULT),
            ("trajectory-3d", FAULT),
        ]:
            assert name in texts(page, f"#{plot} text"), plot
        assert hover(page, "residuals", {"xval": 200, "yval": 0}).startswith(f"{SENSOR}Run {FILE}, 2026")
        assert hover(page, "missing", [{"curveNumber": 0, "pointNumber": 0}]) == OTHER
        assert hover(page, "trajectory-2d", [{"curveNumber": 1, "pointNumber": 0}]).startswith(
            f"Run {FILE}, 2026"
        )
        page.select_option("#trajectory-2d-view", f"Target: {TARGET}")
        assert page.locator("#trajectory-2d .cbtitle").text_content() == TARGET
        # A 3-D axis is drawn into a canvas, so its title can only be checked on the way in.
        assert page.evaluate("surface.layout.scene.zaxis.title.text") == "&lt;b&gt;x&lt;/b&gt;"


def spot(page, plot, place, y):
    """Where a point of a timed chart is in the window."""
    page.locator(f"#{plot}").scroll_into_view_if_needed()
    return page.locator(f"#{plot}").evaluate(
        """(plot, [x, y]) => {
            const box = plot.querySelector(".nsewdrag").getBoundingClientRect();
            const share = (value, { range: [from, to] }) => (value - from) / (to - from);
            const { xaxis, yaxis } = plot.layout;
            return [box.left + box.width * share(x, xaxis), box.bottom - box.height * share(y, yaxis)];
        }""",
        [place, y],
    )


def pointed_at(page, plot, place, y):
    page.mouse.move(*spot(page, plot, place, y), steps=2)
    page.wait_for_timeout(150)  # plotly looks at the mouse only now and then
    return " ".join(page.locator(f"#{plot} .hovertext tspan.line").all_text_contents())


def shown(page):
    """The steps that the timed charts show, which must be the same in all."""
    (only,) = {tuple(page.evaluate(f"document.getElementById('{id}').layout.xaxis.range")) for id in TIMED}
    return [place / PERIOD for place in only]


def charted(page):
    return page.locator("figure:has(#readings) h4").text_content()


def test_an_episode_leads_to_its_sensor_and_live_ones_lead_on_screen_and_paper(plant, tmp_path):
    script = scenes.crowded(plant)
    report = scripted(tmp_path, plant, script, timezone="Europe/Berlin")
    with opened(report, NO_WEBGL, timezone_id="Asia/Tokyo", color_scheme="dark") as page:
        assert set(page.evaluate(DRAWN)) == set(report.figures) - WEBGL
        assert page.locator("figure .note:has-text('needs WebGL')").count() == len(WEBGL & {*report.figures})
        assert charted(page) == x(40)
        for order, second in ("Most urgent first", 23), ("Worst first", 13), ("By time", 13):
            page.select_option("#episodes select", order)
            assert texts(page, "#episodes .cell-4")[:2] == [x(40), x(second)]

        page.click(f"#episodes tr:has-text('{x(18)}') button")
        first, last = shown(page)
        assert charted(page) == x(18) and 2500 < first < 2550 and 2580 < last < 2650
        values, expected = script.chunk.values[:, 17], script.said.expected[:, 17]
        said = pointed_at(page, "readings", 2558 * PERIOD, values[2558])
        assert said.startswith(f"2026-04-06 20:20:00 Read {values[2558]:.7g}"[:28])
        assert "Expected" in pointed_at(page, "readings", 2558 * PERIOD, expected[2558])
        axis = page.evaluate("readings.layout.xaxis")
        midnight = axis["tickvals"][axis["ticktext"].index("00:00<br>7 Apr 2026")]
        assert (midnight, axis["title"]["text"]) == (2580 * PERIOD, "Time (Europe/Berlin)")
        for _ in range(3):
            page.click("[aria-label='Earlier']")
        low, high = page.evaluate("readings.layout.yaxis.range")
        assert 8.5 < low < high < 11.5

        page.mouse.dblclick(
            *spot(page, "readings", sum(shown(page)) * PERIOD / 2, (low + high) / 2), delay=20
        )
        page.wait_for_function("() => control.layout.xaxis.range[0] === 0")
        assert shown(page) == [0, 6000]
        page.mouse.click(*spot(page, "timeline", 765 * PERIOD, 0))
        page.wait_for_function("() => control.layout.xaxis.range[0] > 0")
        assert charted(page) == x(14)
        page.click("text='All'")
        page.mouse.move(*spot(page, "timeline", 1000 * PERIOD, 0))
        page.mouse.down()
        page.mouse.move(*spot(page, "timeline", 2000 * PERIOD, 0), steps=3)
        page.mouse.up()
        page.wait_for_function("() => control.layout.xaxis.range[0] > 0")
        assert shown(page) == pytest.approx([1000, 2000], abs=20)

        background = "readings.layout.template.layout.paper_bgcolor"
        assert (dark := page.evaluate(background)) < "#3"
        page.click("text=Next")
        page.evaluate(f"addEventListener('beforeprint', () => (window.onPaper = {background}))")
        page.pdf(path=tmp_path / "report.pdf", format="A4")
        assert page.evaluate(f"[onPaper, {background}]") == ["#fff", dark]
        assert len(texts(page, "#episodes .cell-4")) == 2
    # At ten times its size, so that the sizes come in tenths of a point.
    command = [
        needs.program("pdftohtml"),
        "-xml",
        "-zoom",
        "10",
        "-noroundcoord",
        "-i",
        "-stdout",
        "report.pdf",
    ]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    zoom = float(re.search(r'<page .*?width="([\d.]+)"', printed)[1]) / 595.3
    assert min(map(float, re.findall(r'<fontspec .*?size="([\d.]+)"', printed))) / zoom >= 8.99
    listed = re.findall(r"Pump12\.x(\d+)\.PV", printed.partition("Episodes")[2].partition("Read against")[0])
    assert [*map(int, listed)] == [40, *range(13, 24)]


def test_a_phone_scrolls_hides_nothing_and_says_what_a_band_is(plant, tmp_path):
    report = scripted(tmp_path, plant, scenes.eventful(plant).dead(x(9), 50, 120).dead(x(10), 60, 140))
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with opened(report, NO_WEBGL, **phone) as page:
        assert page.evaluate(CUT_OFF) == []
        assert texts(page, "#residuals .ytick")[:3] == ["…x50…", "…x3…", "…x18…"]
        assert len(set(texts(page, "#readings-view option"))) == 52
        gap = "No data 7.5 h from 2026-03-22 02:00:00 to 2026-03-22 09:30:00"
        assert pointed_at(page, "timeline", 320 * PERIOD, 4) == gap
        assert pointed_at(page, "timeline", 1900 * PERIOD, 3).endswith(f"still on {x(8)}")
        both = pointed_at(page, "timeline", 100 * PERIOD, 3)
        assert both.startswith("Dead sensor, 2 times") and x(9) in both and x(10) in both

        touch = page.context.new_cdp_session(page)
        for plot, y in ("readings", 10), ("residuals", 30):
            (left, top), before = spot(page, plot, 1000 * PERIOD, y), page.evaluate("scrollY")
            for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
                points = [{"x": left + 5 * step, "y": top - 25 * step}] * (kind != "touchEnd")
                touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
            page.wait_for_function("before => scrollY > before + 50", arg=before)
            page.wait_for_timeout(500)  # the page glides on
            assert shown(page) == [0, 2000]
        page.touchscreen.tap(*spot(page, "timeline", 1500 * PERIOD, 0))
        page.wait_for_function("() => control.layout.xaxis.range[0] > 0")
        assert charted(page) == x(50)

        # In a frame that is hidden, such as a mail program's, the charts have no width at all.
        page.evaluate("document.body.style.display = 'none'; dispatchEvent(new Event('resize'))")
        assert page.evaluate("readings.layout.xaxis.tickvals.length") < 10


def test_firefox_draws_it_and_an_episode_leads_to_its_sensor(plant, tmp_path):
    report = scripted(tmp_path, plant, scenes.eventful(plant))
    with firefox(tmp_path / "profile") as send:
        send("Navigate", url=report.path.as_uri())
        send("FindElement", using="css selector", value="body[data-drawn]")
        assert set(send("ExecuteScript", script=f"return {DRAWN}")) >= set(report.figures) - WEBGL
        (button,) = send("FindElement", using="xpath", value=f"//tr[contains(., '{x(18)}')]//button").values()
        send("ElementClick", id=button)
        script = """const plot = document.getElementById("readings");
            return [plot.previousElementSibling.textContent, plot.layout.xaxis.range]"""
        assert send("ExecuteScript", script=script) == [x(18), [120 * PERIOD, 200 * PERIOD]]
