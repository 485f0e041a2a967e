"""The Windows program against the Linux one, and what only it has: its imports and its console."""

import json
import os
import re
import subprocess
import time

import pexpect
import pytest

import served
from served import Server
from tiny_gguf import Sizes, write_hybrid, write_model

SYSTEM_LIBRARIES = {"advapi32", "bcrypt", "crypt32", "iphlpapi", "kernel32", "secur32", "shell32", "user32", "ws2_32"}
WIDE = Sizes(width=256, ffn=512, context=2048)
MODELS = {
    "floats": lambda path: write_model(path, sizes=WIDE),
    "quantized": lambda path: write_model(path, architecture="qwen3", sizes=WIDE, tensor_type="Q4_0"),
    "mixture": lambda path: write_model(path, sizes=Sizes(context=2048, experts=8, experts_used=2), tensor_type="Q8_0"),
    "hybrid": write_hybrid,
}


def test_it_imports_only_what_windows_has():
    headers = subprocess.check_output(["objdump", "-p", os.environ["IX_WINDOWS_PROGRAM"]], text=True)
    imported = {name.lower() for name in re.findall(r"DLL Name: (\S+)\.dll", headers)}
    assert "kernel32" in imported
    assert {name for name in imported if not name.startswith("api-ms-win-")} <= SYSTEM_LIBRARIES


@pytest.mark.parametrize("kind", MODELS)
def test_its_log_probabilities_equal_the_linux_programs_to_the_bit(kind, tmp_path, monkeypatch):
    model = MODELS[kind](tmp_path / "model.gguf")

    def answer():
        with Server(model, "-t", 2) as server:
            request = {"prompt": "The quick brown fox. " * 50, "max_tokens": 40, "logprobs": 20, "seed": 1}
            return server.post("/v1/completions", ignore_eos=True, **request)["choices"][0]

    of_windows = answer()
    monkeypatch.setattr(served, "BINARY", os.environ["IX_LINUX_PROGRAM"])
    assert len(of_windows["logprobs"]["top_logprobs"]) == 40
    assert of_windows == answer()


def test_the_console_edits_and_recalls_unicode_lines_and_hears_ctrl_c(binary, tiny_model, tmp_path):
    flags = ["-m", str(tiny_model), "-t", "1", "--no-history", "-n", "4"]
    chat = pexpect.spawn(str(binary), flags, cwd=tmp_path, encoding="utf-8", codec_errors="replace", timeout=60)

    def type_keys(keys):
        chat.send(keys)
        chat.expect(r"\n(\x1b\[[?\d]*[a-zA-Z]|\r)*>")  # the next prompt

    with chat:
        type_keys("")
        type_keys("東京x\x7f größ\x1b[D\x1b[Dü\r")
        type_keys("\x1b[A!\r")
        chat.send("dropped\x03")
        time.sleep(1)  # nothing shows that it has arrived
        type_keys("\r")
        type_keys("two\rlines\r")
        type_keys("/save chat.json\r")
        chat.send("\x04")
        chat.expect(pexpect.EOF)
        assert chat.wait() == 0
    messages = json.loads((tmp_path / "chat.json").read_text())["messages"]
    assert [message["content"] for message in messages[::2]] == ["東京 grüöß", "東京 grüöß!", "two\nlines"]


def test_ctrl_c_stops_an_answer_and_keeps_the_chat(binary, tmp_path):
    model = write_model(tmp_path / "long.gguf", sizes=Sizes(context=1 << 17))
    flags = ["-m", str(model), "-t", "1", "--no-history", "--grammar", 'root ::= many{300}\nmany ::= "z"{300}']
    with pexpect.spawn(str(binary), flags, timeout=60) as chat:
        chat.expect("leaves")
        chat.send("hi\r")
        chat.expect("z")
        chat.send("\x03")
        chat.expect_exact("[stopped]")
        chat.send("/exit\r")
        chat.expect(pexpect.EOF)
        assert chat.wait() == 0
