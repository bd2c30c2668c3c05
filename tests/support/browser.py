"""A Chromium page without a server, for self-contained HTML."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright


@contextmanager
def launch_browser(chromium_path):
    """Yield a browser. Until the block ends, `asyncio.run` works only in another thread."""
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium_path)


@contextmanager
def open_page(browser, **options):
    """Yield a page that is 1,280 pixels wide, and then assert that no script raised an error."""
    with browser.new_page(viewport={"width": 1280, "height": 1000}, **options) as page:
        errors = []
        page.on("pageerror", lambda error: errors.append(error))
        yield page
        assert not errors
