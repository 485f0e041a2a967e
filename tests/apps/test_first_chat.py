"""The chat that `make chat` opens in a new clone, and the build that goes on behind it."""

import os
import signal
import subprocess
from pathlib import Path

import pexpect
import pytest
from e2e.conftest import ROOT

from served import wait_until
from test_chat import ENDLESS, PROMPT, Terminal
from tiny_folder import write_folder

FIRST_CHAT = ROOT / os.environ.get("IX_FIRST_CHAT", "build/first_chat/inference-x")
SCRIPT = ROOT / "scripts" / "chat_while_building.sh"
# Its compiler is a child, as make's are.
BUILD = "sh -c 'echo $$ >pid; until [ -e go ]; do sleep 0.02; done' && echo compiled && touch built"


def output_of(program, *arguments):
    return subprocess.check_output([program, *map(str, arguments)], stdin=subprocess.DEVNULL)


def test_it_answers_as_the_whole_program_does(binary, seeing_model):
    flags = ["-m", seeing_model, "--image", ROOT / "docs" / "chat-page.png", "-p", "What?", "-n", 40, "-s", 1]
    answer = output_of(binary, *flags, "--ignore-eos")
    assert len(answer) > 20
    assert output_of(FIRST_CHAT, *flags, "--ignore-eos") == answer


def test_the_file_that_it_converts_is_the_whole_programs(binary, tmp_path):
    folder = write_folder(tmp_path / "model")
    output_of(binary, "convert", folder, tmp_path / "whole.gguf")
    output_of(FIRST_CHAT, "convert", folder, tmp_path / "first.gguf")
    assert (tmp_path / "first.gguf").read_bytes() == (tmp_path / "whole.gguf").read_bytes()


@pytest.mark.parametrize("flags", [["--serve"], ["-p", "Hi", "-j", "{}"], ["-p", "Hi", "--sparsity", "0.3"]])
def test_what_was_left_out_is_refused(tiny_model, flags):
    result = subprocess.run([FIRST_CHAT, "-m", tiny_model, *flags], stdin=subprocess.DEVNULL, capture_output=True)
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"needs the whole program" in result.stderr


def with_a_terminals_signals():
    """Tests that run in the background or under nohup ignore these, and a shell cannot take them back."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture
def chat_during_build(tiny_model, tmp_path):
    arguments = ["log", BUILD, FIRST_CHAT, "-m", tiny_model, "-t", 1, *ENDLESS]
    variables = {"TERM": "xterm", "HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    child = pexpect.spawn(
        str(SCRIPT),
        list(map(str, arguments)),
        env=variables,
        cwd=tmp_path,
        encoding="utf-8",
        preexec_fn=with_a_terminals_signals,
    )
    wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
    yield Terminal(child, tmp_path)
    (tmp_path / "go").touch()
    child.close(force=True)


def is_building(folder):
    status = Path("/proc", (folder / "pid").read_text().strip(), "status")
    try:
        return "zombie" not in status.read_text()
    except OSError:
        return False


def test_the_build_outlasts_a_stopped_answer_and_is_waited_for(chat_during_build, tmp_path):
    child = chat_during_build.child
    child.send("Hi\r")
    child.expect("(?s).{300}")
    child.sendintr()
    child.expect_exact(PROMPT)
    child.sendeof()
    child.expect_exact("Finishing the build")
    assert is_building(tmp_path)
    (tmp_path / "go").touch()
    child.expect(pexpect.EOF)
    assert (child.wait(), (tmp_path / "built").exists()) == (0, True)
    assert "compiled" not in child.before


def test_ctrl_c_after_the_chat_ends_the_build(chat_during_build, tmp_path):
    child = chat_during_build.child
    child.sendeof()
    child.expect_exact("Finishing the build")
    child.sendintr()
    child.expect(pexpect.EOF)
    assert child.wait() == 130
    wait_until(lambda: not is_building(tmp_path))


def test_a_closed_terminal_ends_the_build(chat_during_build, tmp_path):
    assert is_building(tmp_path)
    chat_during_build.child.ptyproc.fileobj.close()
    wait_until(lambda: not is_building(tmp_path))


def test_a_failure_of_either_is_the_scripts(tmp_path):
    def outcome(build, chat):
        result = subprocess.run([SCRIPT, tmp_path / "log", build, "sh", "-c", chat], capture_output=True, text=True)
        return result.returncode, "no compiler" in result.stderr

    assert outcome("echo no compiler; exit 2", "true") == (1, True)
    assert outcome("true", "exit 3") == (3, False)
