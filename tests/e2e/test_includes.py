"""The check of layers: the tree passes it, and each of its rules can fail."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
CHECK = runpy.run_path(str(ROOT / "scripts/check_includes.py"))


def faults_of(root, name, text):
    for path, content in {"runtime/serve/http.h": "", "runtime/engine/engine.h": "", name: text}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(content)
    return CHECK["faults"](root)


def test_the_tree_passes():
    assert CHECK["faults"](ROOT) == []


@pytest.mark.parametrize(
    ("text", "refused_in", "allowed_in"),
    [
        ('#include "runtime/engine/engine.h"', "model", "session"),
        ('#include "runtime/serve/http.h"', "batch", "cli"),
        ('#include "runtime/serve/http.h"', "api", "cli"),
        ("#include <curl/curl.h>", "serve", "hub"),
        ("#include <httplib.h>", "platform", "serve"),
        ("#include <unistd.h>", "cli", "platform"),
        ('#  include "sys/socket.h"', "serve", "platform"),
        ("#include <csignal>", "cli", "platform"),
        ("void f() { ::write(1, text, 1); }", "cli", "platform"),
        ("int id = getpid();", "engine", "platform"),
        ("int file = open(path, O_RDONLY);", "hub", "platform"),
    ],
)
def test_each_rule_can_fail(tmp_path, text, refused_in, allowed_in):
    assert faults_of(tmp_path, f"runtime/{allowed_in}/a.h", text) == []
    [fault] = faults_of(tmp_path, f"runtime/{refused_in}/a.h", text)
    assert fault.startswith(f"runtime/{refused_in}/a.h must not")


@pytest.mark.parametrize("part", ["batch", "api"])
def test_no_change_of_layers_lets_in_the_server(tmp_path, monkeypatch, part):
    monkeypatch.setitem(CHECK["BELOW"], part, ["serve"])
    assert faults_of(tmp_path, f"runtime/{part}/a.h", '#include "runtime/serve/http.h"')


def test_methods_comments_and_strings_are_no_system_calls(tmp_path):
    text = '#include <vector>\nvoid f() { file.stat(); Log::write("SIGTERM"); }  // getpid()'
    assert faults_of(tmp_path, "runtime/cli/a.h", text) == []
