"""A page in headless Chromium."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.support import needs

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
NO_WEBGL = "--disable-3d-apis"


@contextmanager
def opened(report, *flags, linked=(), **context):
    """The drawn page. On leaving, it must have asked only for the `linked` pages, and logged no error."""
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
        files = [url for url in requests if not url.startswith(("data:", "blob:"))]
        assert files == [each.path.as_uri() for each in (report, *linked)]
        assert errors == []
        browser.close()


def texts(page, selector):
    return page.locator(selector).all_text_contents()
