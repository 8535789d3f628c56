"""The report in headless Chromium, made from a history in which every name is markup."""

from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import kpcamon
from kpcamon.demo.machine import simulate
from tests.reporting.pages import ROW, Report, blank
from tests.support import needs

SENSOR, OTHER, TARGET = "<script>", "</script><img src=x onerror=alert(1)>", "<b>x</b>"
LABEL, FAULT, FILE = "<i>l</i>", "<a href='x'>%{x}&amp;</a>", "<u>.csv"
NAMES = {"vibration_mm_s": SENSOR, "flow_m3h": OTHER, "power_kw": TARGET}
FLAT = {"control", "readings", "trajectory-2d", "prediction", "accuracy", "search", "held-out", "spectrum"}
FLAT |= {"loadings", "training-use", "missing"}
WEBGL = {"trajectory-3d", "parallel", "surface"}
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
DRAWN = "[...document.querySelectorAll('.plot:has(.main-svg)')].map(plot => plot.id)"


def history(rows, seed, fault_from):
    frame = simulate(rows, seed=seed, fault_from=fault_from).rename(NAMES)
    return frame.with_columns(pl.when(fault_from <= ROW).then(pl.lit(FAULT)).alias(LABEL))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path, pinned = tmp_path_factory.mktemp("markup") / "<s>.onnx", {"width": 3, "whiten": True, "lags": 0}
    kpcamon.train(
        history(1500, 1, 1200), target=TARGET, label=LABEL, regressor="ridge", smoothing=0.3, **pinned
    ).save(path)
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
        assert set(page.evaluate(DRAWN)) == FLAT | WEBGL
        assert all(len(caption) > 40 for caption in texts(page, "figcaption"))
        assert page.locator("script").count() == 4
        assert page.locator("img, i, u, s, svg a, b:text-is('x'), [onerror]").count() == 0
        assert page.title().startswith(FILE)
        assert f"in run {FILE}" in page.inner_text("#verdict")
        assert f"Most to blame is {SENSOR}" in page.inner_text("#verdict")
        assert {FILE, FAULT} <= set(texts(page, "#episodes td"))
        assert FILE in texts(page, "#runs td") and FAULT in texts(page, "#modes td")
        assert {SENSOR, OTHER} <= set(texts(page, "#readings-view option"))
        for plot, name in [
            ("control", FILE),
            ("readings", SENSOR),
            ("loadings", SENSOR),
            ("parallel", SENSOR),
            ("prediction", TARGET),
            ("accuracy", f"True {TARGET}"),
            ("trajectory-2d", FAULT),
            ("trajectory-3d", FAULT),
        ]:
            assert name in texts(page, f"#{plot} text"), plot
        assert hover(page, "loadings", {"xval": 1, "yval": 1}).startswith(OTHER)
        assert hover(page, "missing", [{"curveNumber": 0, "pointNumber": 0}]) == OTHER
        assert hover(page, "trajectory-2d", [{"curveNumber": 1, "pointNumber": 0}]).startswith(
            f"{FILE}: 2026"
        )
        page.select_option("#trajectory-2d-view", f"Target: {TARGET}")
        assert page.locator("#trajectory-2d .cbtitle").text_content() == TARGET
        # A 3-D axis is drawn into a canvas, so its title can only be checked on the way in.
        assert page.evaluate("surface.layout.scene.zaxis.title.text") == "&lt;b&gt;x&lt;/b&gt;"


def test_it_works_without_webgl_on_a_phone_in_another_time_zone(model, tmp_path):
    bursts = history(1000, 2, 1000).with_columns(pl.col(SENSOR) + (1 + ROW / 500) * (ROW % 70 > 60))
    report = Report(tmp_path, model, blank(bursts, [OTHER], ROW == 9))
    starts = kpcamon.replay(model, bursts).filter(pl.col("alarm").diff() > 0)["time"].dt.strftime("%F %T")
    phone = {"viewport": {"width": 380, "height": 700}, "timezone_id": "Asia/Tokyo"}
    with opened(report, "--disable-3d-apis", **phone) as page:
        assert set(page.evaluate(DRAWN)) == FLAT
        assert [note for note in texts(page, ".note") if "needs WebGL" in note] == texts(page, ".frame .note")
        assert page.locator(".frame .note").count() == len(WEBGL)
        assert page.evaluate("document.documentElement.scrollWidth") <= 380

        page.select_option("#episodes select", "By time")
        assert texts(page, "#episodes td button") == starts[:10].to_list()
        page.click("text=Next")
        assert texts(page, "#episodes td button") == starts[10:20].to_list()
        whole = page.evaluate("control.layout.xaxis.range")
        page.click("#episodes td button")
        for plot in "control", "readings", "prediction":
            first, last = page.evaluate(f"{plot}.layout.xaxis.range")
            assert starts[9] < first < starts[10] < last < starts[11]
        page.dblclick("#control", position={"x": 200, "y": 200}, delay=20)
        page.wait_for_function("start => readings.layout.xaxis.range[0] < start", arg=starts[0])
        assert page.evaluate("control.layout.xaxis.range") == whole

        page.emulate_media(media="print")
        page.wait_for_function("() => control.querySelector('.main-svg').clientWidth === control.clientWidth")
        assert page.evaluate("control.clientWidth") > 600
