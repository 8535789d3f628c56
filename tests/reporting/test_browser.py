"""The report in headless Chromium and Firefox."""

import copy
import re
import subprocess
from itertools import groupby

import polars as pl
import pytest
from msgspec.structs import replace

import kpcamon
from kpcamon.commands.cli import main
from kpcamon.demo.life import OFF_WHEN, START, simulate_life
from kpcamon.demo.machine import simulate
from kpcamon.history.events import Event
from kpcamon.reporting.narrator import KINDS
from kpcamon_agent.core.charts.fixed import FixedLimit
from kpcamon_agent.core.scores import NOTICES
from tests.reporting import scenes
from tests.reporting.chromium import NO_WEBGL, opened, texts
from tests.reporting.pages import ROW, Report, Written, blank, scripted
from tests.reporting.scenes import PERIOD, x
from tests.support import needs
from tests.support.firefox import firefox

SENSOR, OTHER, TARGET = "<script>", "</script><img src=x onerror=alert(1)>", "<b>x</b>"
LABEL, FAULT, FILE = "<i>l</i>", "<a href='x'>%{x}&amp;</a>", "<u>.csv"
NAMES = {"vibration_mm_s": SENSOR, "flow_m3h": OTHER, "power_kw": TARGET}
TIMED = {"timeline", "readings", "residuals", "control"}
WEBGL = {"trajectory-3d", "parallel", "surface"}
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
        assert f"Missing: {OTHER}" in page.inner_text("#section-quality")
        assert hover(page, "trajectory-2d", [{"curveNumber": 1, "pointNumber": 0}]).startswith(
            f"Run {FILE}, 2026"
        )
        page.select_option("#trajectory-2d-view", f"Target: {TARGET}")
        assert page.locator("#trajectory-2d .cbtitle").text_content() == TARGET
        # A 3-D axis is drawn into a canvas, so its title can only be checked on the way in.
        assert page.evaluate("surface.layout.scene.zaxis.title.text") == "&lt;b&gt;x&lt;/b&gt;"

        eye = "document.getElementById('trajectory-3d').layout.scene.camera.eye.x"
        before = page.evaluate(eye)
        page.press("#trajectory-3d", "ArrowRight")
        assert page.evaluate(eye) < before
        page.pdf(path=tmp_path / "report.pdf", format="A4")
    for title in "Trajectory in 3-D", "Regression surface":
        assert inked(tmp_path / "report.pdf", title) > 0.003, title


def inked(pdf, title):
    """The share of the pixels that are not white, in the middle of the printed figure with that title."""
    text = run([needs.program("pdftohtml"), "-xml", "-zoom", "1", "-i", "-stdout", pdf]).decode()
    pages = enumerate(text.split("<page ")[1:], 1)
    number, page = next((number, page) for number, page in pages if title in page)
    top = int(re.search(rf'<text top="(\d+)"[^\n]*{title}', page)[1])
    box = {"-f": number, "-l": number, "-r": 72, "-x": 200, "-y": top + 160, "-W": 200, "-H": 100}
    options = [str(word) for pair in box.items() for word in pair]
    pixels = run([needs.program("pdftoppm"), "-gray", *options, pdf])[-200 * 100 :]
    return sum(pixel < 240 for pixel in pixels) / len(pixels)


def run(command):
    return subprocess.run(command, capture_output=True, check=True).stdout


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
        page.mouse.dblclick(*spot(page, "residuals", sum(shown(page)) * PERIOD / 2, 25), delay=20)
        page.wait_for_timeout(600)  # a single click would have acted by now
        assert shown(page) == [0, 6000] and charted(page) == x(14)
        page.mouse.click(*spot(page, "residuals", 3000 * PERIOD, 25))
        page.wait_for_selector(f"h4:has-text('{x(1 + page.evaluate('residuals.data[0].columns[25]'))}')")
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
    options = ["-xml", "-zoom", "10", "-noroundcoord", "-i", "-stdout"]
    printed = run([needs.program("pdftohtml"), *options, tmp_path / "report.pdf"]).decode()
    zoom = float(re.search(r'<page .*?width="([\d.]+)"', printed)[1]) / 595.3
    assert min(map(float, re.findall(r'<fontspec .*?size="([\d.]+)"', printed))) / zoom >= 8.99
    listed = re.findall(r"Pump12\.x(\d+)\.PV", printed.partition("Episodes")[2].partition("What moved")[0])
    assert [*map(int, listed)] == [40, *range(13, 24)]


def test_a_phone_scrolls_hides_nothing_and_says_what_a_band_is(plant, tmp_path):
    report = scripted(tmp_path, plant, scenes.eventful(plant).dead(x(9), 50, 120).dead(x(10), 60, 140))
    phone = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}
    with opened(report, NO_WEBGL, **phone) as page:
        assert page.evaluate(CUT_OFF) == []
        assert texts(page, "#residuals .ytick")[:3] == ["…x3…", "…x18…", "…x50…"]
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
        assert charted(page) == f"{x(3)} (bar)"

        # In a frame that is hidden, such as a mail program's, the charts have no width at all.
        page.evaluate("document.body.style.display = 'none'; dispatchEvent(new Event('resize'))")
        assert page.evaluate("readings.layout.xaxis.tickvals.length") < 10


def rows(page):
    """Of the whole list, each as its cells' texts."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    found = page.locator("#episodes tbody tr").evaluate_all(read)
    while page.is_visible("text=Next") and page.is_enabled("text=Next"):
        page.press("text=Next", "Enter")
        found += page.locator("#episodes tbody tr").evaluate_all(read)
    return found


def in_view(page, plot):
    box = page.locator(f"#{plot} .nsewdrag").first.bounding_box()
    return box["y"] >= 50 and box["y"] + box["height"] <= page.viewport_size["height"]


def test_bands_verdicts_mutes_and_limits_are_drawn_and_reached_by_keyboard(plant, tmp_path):
    model = copy.copy(plant)
    model.core = replace(plant.core, fixed_limits=(FixedLimit(6, 12, below=True),))
    script = scenes.quiet(model, 1500).fault(x(1), 100, 130, 5).fault(x(1), 130, 200, 0.01, "warning")
    script.fault(x(2), 197, 200, 12, "warning").fault(x(2), 200, 230, 12).fault(x(7), 400, 450, 4)
    script.said.broken_limit[400:450] = 0
    for turn in range(6):
        script.fault(x(30 + turn), 700 + 100 * turn)

    def logged(kind, start, stop, **more):
        return Event(scenes.START + start * PERIOD, kind, scenes.START + stop * PERIOD, (0,), **more)

    log = [logged("normal", 100, 130, note="A trial run"), logged("ignore", 500, 600, sensor=x(9))]
    with opened(scripted(tmp_path, model, script, log=log), NO_WEBGL) as page:
        details = {(row[0], row[4]): row[5] for row in rows(page)}
        eased = r"The alarm before it eased to this warning\. It read .* \(severity 0\.0\)\."
        assert re.fullmatch(eased, details["Warning", x(1)])
        assert f"breaks the fixed limit {x(7)} < 12" in details["Alarm", x(7)]
        assert f"It began with {x(30)}, and went on to {x(31)}" in details["Alarm", x(35)]
        assert details["Judged normal", ""] == "A trial run" and ("Muted", x(9)) in details
        assert texts(page, "#timeline .ytick")[:5] == [
            "Alarm",
            "Warning",
            "Fixed limit",
            "Judged normal",
            "Muted",
        ]
        alarms = page.evaluate("document.getElementById('timeline').data.find(each => each.name === 'Alarm')")
        assert len(alarms["x"]) == 4 and "…x30…, then …x35…" in texts(page, "#timeline .bartext")
        assert texts(page, "#residuals .ytick")[:2] == ["…x35…", "…x1…"]

        page.focus("nav a")
        reached = set()
        for _ in range(45):
            page.keyboard.press("Tab")
            reached.add(page.evaluate("document.activeElement.id || document.activeElement.textContent"))
        assert {"All", "timeline", "readings-view", "Alarm", "Muted", "The trainer's full summary"} <= reached
        visited = []
        for _ in range(10):
            page.press("#timeline", "ArrowRight")
            visited.append((page.inner_text("figure:has(#timeline) h4").split(" · ")[0], charted(page)))
        assert {("Past a fixed limit", x(7)), ("Muted", x(9)), ("Alarm", x(35))} <= set(visited)
        page.select_option("#readings-view", index=6)
        assert "Fixed limit 12" in texts(page, "#readings .legendtext")

        for width in 420, 1280:
            page.set_viewport_size({"width": width, "height": 720})
            page.wait_for_function("() => spectrum.layout.width === spectrum.clientWidth")
            for plot in "timeline", "readings", "spectrum", "trajectory-2d":
                legend, lanes = (
                    page.locator(f"#{plot} .{part}").bounding_box() for part in ("legend", "nsewdrag")
                )
                assert legend["y"] + legend["height"] <= lanes["y"] + 1


def test_a_back_test_leads_with_failures_and_alarms_and_shows_what_led_up_to_each(tmp_path):
    life = simulate_life(340, seed=1)
    blip = pl.col("discharge_bar") + 2 * ROW.is_between(3500, 3540)
    life.history.gather_every(6).with_columns(blip).write_csv(tmp_path / "pump.csv")
    life.log.with_columns(pl.col("note") + " <b>x</b>").write_csv(tmp_path / "log.csv")
    files = [str(tmp_path / name) for name in ("pump.csv", "log.csv", "report.html")]
    assert main(["backtest", files[0], "--events", files[1], "-o", files[2], "--off-when", OFF_WHEN]) == 0
    with opened(Written(tmp_path / "report.html"), NO_WEBGL) as page:
        listed = rows(page)
        titles = [title for title, _ in groupby(row[0] for row in listed)]
        assert titles[:5] == ["Failure", "Alarm", "Nuisance alarm", "Overhaul", "First training"]
        notices = [row[0] for row in listed if row[0] in {KINDS[kind].title for kind in NOTICES}]
        assert "New baseline" in titles and len(notices) == len(set(notices)) > 0
        assert listed[0][2:5] == ["", "", "vibration_mm_s"] and listed[0][5].endswith("failed <b>x</b>")
        assert all(note + " <b>x</b>" in str(listed) for note in life.log["note"])
        assert "0 s" not in [row[3] for row in listed]

        traces = {each["name"]: each for each in page.evaluate("document.getElementById('timeline').data")}
        real, nuisance = traces["Alarm"], traces["Nuisance alarm"]
        assert real["y"][0] != nuisance["y"][0] and real["marker"]["color"] != nuisance["marker"]["color"]
        assert "vibration_mm_s" in real["text"] and "discharge_bar" in nuisance["text"]
        assert "vibration_mm_s" in texts(page, "#timeline .bartext")

        expected, read, _ = page.evaluate("document.getElementById('failure-0').data")
        assert read["x"][-1] < 0.1 and read["y"][-1] > expected["y"][-1] + 3
        assert read["y"][0] == pytest.approx(expected["y"][0], abs=0.5)
        for button in "#episodes tr:last-child button", "#failures button":
            page.press(button, "Enter")
            assert in_view(page, "timeline")
        first, last = page.evaluate("readings.layout.xaxis.range")
        assert first < life.failures[0].trip - START.timestamp() < last < first + 100 * 86_400
        assert charted(page) == "vibration_mm_s"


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
