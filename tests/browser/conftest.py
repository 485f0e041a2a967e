"""Fixtures of the tests that drive the chat page in Chromium."""

import shutil
from urllib.parse import urljoin

import pytest
from chat_tab import ChatTab
from mock_server import MockServer
from playwright.sync_api import sync_playwright


@pytest.fixture(scope="session")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path)
        yield browser
        browser.close()


@pytest.fixture
def server():
    server = MockServer()
    yield server
    server.stop()


@pytest.fixture
def base_url(server):
    return server.url


@pytest.fixture(scope="session")
def desktop(browser):
    """One tab serves most tests, because starting one costs more than a test does. Each server is a new origin."""
    return browser.new_context(viewport={"width": 1100, "height": 720}).new_page()


@pytest.fixture
def expected_errors():
    """Parts of the console errors that a test brings about on purpose."""
    return []


@pytest.fixture
def open_tab(desktop, base_url, expected_errors):
    """open_tab(page) loads the chat page. The test fails on a console error or a request to another origin."""
    errors, urls, pages = [], [], []
    listeners = {
        "console": lambda message: errors.append(message.text) if message.type == "error" else None,
        "pageerror": lambda error: errors.append(str(error)),
        "request": lambda request: urls.append(request.url),
    }

    def load(page):
        pages.append(page)
        page.set_default_timeout(10_000)
        for name, listener in listeners.items():
            page.on(name, listener)
        page.goto(base_url)
        return ChatTab(page)

    yield load
    for page in pages:
        for name, listener in listeners.items():
            page.remove_listener(name, listener)
        if page is not desktop:
            page.close()
    # Another server may get the same port.
    desktop.evaluate("() => location.protocol === 'http:' && [localStorage.clear(), sessionStorage.clear()]")
    assert [error for error in errors if not any(part in error for part in expected_errors)] == []
    assert [url for url in urls if not url.removeprefix("blob:").startswith(urljoin(base_url, "/"))] == []


@pytest.fixture
def tab(open_tab, desktop):
    return open_tab(desktop)
