"""What `make install` puts in place."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from test_options import COMMANDS

ROOT = Path(__file__).resolve().parents[2]


def make(binary, target, root):
    command = [
        "make",
        target,
        "-o",
        binary,
        f"BIN={binary}",
        f"BUILD={root.parent}",
        f"DESTDIR={root}",
        "PREFIX=/opt/ix",
    ]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"MAKEFLAGS": ""}, check=True, capture_output=True)


@pytest.fixture
def prefix(binary, tmp_path):
    make(binary, "install", tmp_path / "a root")
    return tmp_path / "a root/opt/ix"


def test_answers_and_uninstalls(binary, prefix, tiny_model, run, tmp_path):
    flags = ["-m", tiny_model, "-p", "a", "-n", "5", "--temp", "0"]
    answer = subprocess.check_output([prefix / "bin/inference-x", *flags], cwd="/", input="", text=True)
    assert answer == run(*flags).stdout
    assert (
        "ExecStart=/opt/ix/bin/inference-x --serve" in (prefix / "lib/systemd/system/inference-x.service").read_text()
    )
    make(binary, "uninstall", tmp_path / "a root")
    assert not [path for path in prefix.rglob("*") if not path.is_dir()]


def test_the_man_page_has_every_command_and_flag(prefix, run):
    page = (prefix / "share/man/man1/inference-x.1").read_text().replace("\\-", "-")
    listed = set(re.findall(r"--?[a-z][-\w]*", " ".join(re.findall(r"^\.B (-.*)\n\\&\S", page, re.MULTILINE))))
    for command in COMMANDS:
        assert f"\n.SS inference-x {command}" in page
        assert set(re.findall(r"^  (-[-\w]+)", run(command, "--help").stdout, re.MULTILINE)) <= listed


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("con", ["convert"]),
        ("-m a --cache-type-", ["--cache-type-k", "--cache-type-v"]),
        ("-m a --serve --por", ["--port"]),
        ("-m a --por", []),
        ("bench -m a --prof", ["--profile"]),
        ("-m a -ctk tur", ["turbo4", "turbo3"]),
        ("-m con", []),
    ],
)
def test_completion(binary, line, offered):
    script = """source packaging/inference-x.bash; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _inference_x; echo "${COMPREPLY[@]}" """
    words = subprocess.check_output(["bash", "-c", script, "-", binary, *line.split()], cwd=ROOT, text=True)
    assert words.split() == offered
