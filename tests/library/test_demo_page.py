"""The WebAssembly demo in Chromium, with threads and without."""

import re
import subprocess
import sys

import pytest
from binding import BUILD, ROOT
from playwright.sync_api import expect

SERVERS = {
    "isolated": ["node", "serve.mjs", "0"],
    "plain": [sys.executable, "-um", "http.server", "--bind", "127.0.0.1", "0"],
}
expect.set_options(timeout=60_000)


@pytest.fixture(params=SERVERS)
def page(request, browser):
    with subprocess.Popen(SERVERS[request.param], cwd=BUILD / "wasm", stdout=subprocess.PIPE, text=True) as server:
        try:
            page, errors = browser.new_page(), []
            page.on("pageerror", lambda error: errors.append(error))
            page.goto(re.search(r"http://[\d.:]+/", server.stdout.readline())[0])
            assert page.evaluate("crossOriginIsolated") == (request.param == "isolated")
            yield page
            page.close()
            assert not errors
        finally:
            server.terminate()


def ask(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def test_opens_a_file_and_chats(page, scripted_model):
    page.get_by_label("Open a GGUF file").set_input_files(ROOT / "README.md")
    expect(page.get_by_role("status")).to_contain_text("is not a GGUF file")
    expect(page.get_by_label("Message")).to_be_disabled()

    page.get_by_label("Open a GGUF file").set_input_files(scripted_model)
    threads = page.evaluate("crossOriginIsolated ? Math.min(navigator.hardwareConcurrency, 8) : 1")
    expect(page.get_by_role("status")).to_contain_text(f"{threads} thread")
    ask(page, "<b>Hi</b>")
    ask(page, "cue:think;")
    turns = ["<b>Hi</b>", "Hello, world!", "cue:think;", "I could use <tool_call> or STOP.", "Four. STOP here"]
    expect(page.get_by_role("log").locator("p")).to_have_text(turns)


def test_shows_progress_and_stops(page, random_model):
    page.get_by_label("Open a GGUF file").set_input_files(random_model)
    ask(page, "x" * 100_000)
    expect(page.get_by_role("progressbar")).to_have_attribute("value", re.compile(r"^0\.\d"))
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped.")
