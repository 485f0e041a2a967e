"""The page as the binary serves it."""

import json
import os
import re
import subprocess
import threading
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tiny_gguf import Sizes, write_model

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def base_url(tmp_path, request):
    binary = (ROOT / os.environ.get("IX_BINARY", "inference-x")).resolve()
    assert binary.is_file(), f"{binary} is missing: run make, or set IX_BINARY"
    command = [binary, "-m", write_model(tmp_path / "tiny.gguf"), "--serve", "--port", "0"]
    if "many" in request.node.name:
        command += ["-m", write_model(tmp_path / "other.gguf", sizes=Sizes(context=768))]
    env = {name: value for name, value in os.environ.items() if not name.startswith("LLAMA_")}
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, env=env) as process:
        deadline = threading.Timer(60, process.kill)
        deadline.start()
        try:
            log = ""
            while not (address := re.search(r"listening on (http://127\.0\.0\.1:\d+)", log)):
                line = process.stderr.readline()
                assert line, f"the server did not start: {log}"
                log += line
            yield address[1] + "/"
        finally:
            deadline.cancel()
            process.kill()


def test_a_message_gets_an_answer(tab):
    expect(tab.page.locator("#context")).to_contain_text("context")
    tab.configure({"Max tokens": "24", "Seed": "1"})
    tab.ask("Hello")
    expect(tab.alert).to_have_count(0)
    expect(tab.answers).to_have_text(re.compile(r"\S"))
    expect(tab.footer).to_contain_text(re.compile(r"[1-9][\d.]* tokens/s"))
    expect(tab.page.get_by_role("combobox", name="Model")).to_have_count(0)


def test_one_of_many_models_is_chosen(tab):
    picker = tab.page.get_by_role("combobox", name="Model")
    expect(picker).to_be_visible()
    tab.send("Too early")
    expect(tab.alert).to_contain_text("Choose a model first")
    expect(tab.input).to_have_value("Too early")
    picker.select_option("other.gguf")
    tab.page.reload()
    expect(tab.page.locator("#context")).to_contain_text("768")
    expect(tab.page.locator("#model-state")).to_have_text("Loaded")
    tab.configure({"Max tokens": "24", "Seed": "1"})
    with tab.page.expect_request("**/chat/completions") as request:
        tab.ask("Hello")
    assert request.value.post_data_json["model"] == "other.gguf"
    expect(tab.alert).to_have_count(0)
    expect(tab.page.locator("optgroup[label='Not loaded'] option")).to_have_text(["tiny.gguf"])


def test_a_schema_shapes_the_answer_which_is_shown_as_it_is(tab):
    tab.press("Settings")
    tab.page.get_by_label("JSON schema").fill("{broken")
    tab.press("Save")
    expect(tab.page.locator("dialog textarea:invalid")).to_be_focused()
    tab.press("Cancel")
    value = {"a": "*b* \\ $c$"}
    tab.configure({"JSON schema": json.dumps({"const": value})})
    expect(tab.page.locator("#schema-note")).to_be_visible()
    tab.ask("Hello")
    assert json.loads(tab.answers.locator("pre").text_content()) == value
