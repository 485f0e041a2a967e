"""Chats that are saved as they go, and the commands that change a chat's model, settings and input."""

import json
import stat

import numpy as np
import pytest

from environment import IS_UNDER_WINE
from test_chat import scripted_model
from tiny_gguf import Sizes, write_model


@pytest.fixture
def talk(run, tiny_model, tmp_path):
    """talk(lines, *flags) pipes the lines into a chat."""

    def piped(lines, *flags, status=0, **variables):
        model = [] if {"--continue", "-m"} & set(flags) else ["-m", tiny_model]
        arguments = [*model, "-t", 1, "-n", 3, "--ignore-eos", *([] if "-p" in flags else ["-i"]), *flags]
        env = {"XDG_STATE_HOME": tmp_path / "state"} | variables
        return run(*arguments, stdin="".join(f"{line}\n" for line in lines), env=env, cwd=tmp_path, status=status)

    return piped


def saved(folder):
    paths = sorted((folder / "state/inference-x/chats").glob("*.json"), key=lambda path: path.stat().st_mtime_ns)
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


def questions(folder):
    return [[each["content"] for each in chat["messages"] if each["role"] == "user"] for chat in saved(folder)]


def test_chats_are_saved_for_their_owner_and_the_first_says_where(talk, tmp_path):
    talk(["secret"], "--no-history")
    talk(["secret"], OLLAMA_NOHISTORY=1)
    talk([], "-p", "one answer")
    talk(["/help", "/set nohistory", "secret"])
    assert not (tmp_path / "state").exists()
    assert "no chat to continue" in talk([], "--continue", status=1).stderr

    assert talk(["one", "two"]).stderr.count("chats are saved in") == 1
    assert "chats are saved in" not in talk(["three", "/clear", "x" * 9000, "four"]).stderr
    assert questions(tmp_path) == [["one", "two"], ["three"], ["four"]]
    folder = tmp_path / "state/inference-x/chats"
    assert IS_UNDER_WINE or {stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [folder, *folder.iterdir()]} == {0}


def test_continue_and_resume_go_on_in_the_same_file(talk, tiny_model, tmp_path):
    talk(["one"], "-sys", "Be brief.")
    assert talk([], "--continue", "-p", "two", "--grammar", 'root ::= "zz"').stdout == "zz\n"
    assert saved(tmp_path)[0]["messages"][0] == {"role": "system", "content": "Be brief."}
    log = talk(["other", "/resume", "/resume 9", "/resume 2", "three"]).stderr
    assert "one (4 messages)" in log and "a number from 1 to 2" in log
    assert questions(tmp_path) == [["other"], ["one", "two", "three"]]
    assert tiny_model.name in talk(["four"], "--continue").stderr
    assert questions(tmp_path)[-1] == ["one", "two", "three", "four"]


def test_a_single_turn_that_fails_leaves_the_saved_chat_as_it_was(talk, tmp_path):
    write_model(tmp_path / "nan.gguf", tensors={"output_norm.weight": np.full(64, np.nan)})
    talk(["one"])
    assert "not a number" in talk([], "--continue", "-m", "nan.gguf", "-p", "two", status=1).stderr
    assert questions(tmp_path) == [["one"]]


def test_a_chat_goes_on_where_it_cannot_be_saved(talk, tmp_path):
    (tmp_path / "state").write_text("a file")
    result = talk(["one", "two"])
    assert result.stderr.count("is not being saved") == 1 and result.stdout


def test_another_model_takes_over_and_a_bad_one_changes_nothing(talk, tmp_path):
    write_model(tmp_path / "other.gguf", sizes=Sizes(context=768))
    write_model(tmp_path / "broken.gguf", metadata={"llama.block_count": 9})
    log = talk(["one", "/model absent.gguf", "/model broken.gguf", "two", "/model other.gguf", "three"]).stderr
    assert log.count("error:") == 2 and "768 tokens of context" in log
    assert questions(tmp_path) == [["one", "two", "three"]]
    assert "768 tokens of context" in talk([], "--continue").stderr


def test_set_does_what_the_flags_do(talk):
    expected = talk(["hi"], "--temp", 1.5, "--top-k", 7, "-s", 5, "-n", 9).stdout
    lines = ["/set temp 1.5", "/set parameter top_k 7", "/set seed 5", "/set num_predict 9"]
    result = talk([*lines, "/set top-p 9", "/set ctx-size 9", "/set nonsense 1", "/set temp", "hi"])
    assert result.stdout == expected != talk(["hi"], "-s", 5).stdout
    for words in ("top-p must be", "ctx-size cannot change", "no setting nonsense", "needs a name and a value"):
        assert words in result.stderr


def test_a_value_that_means_the_default_undoes_the_flag(talk, tmp_path):
    model = scripted_model(tmp_path, ["ok"])
    flags = ["-m", model, "--temp", 0]
    assert talk(["hi"], *flags).stdout != "ok\n"
    assert talk(["/set ignore-eos auto", "hi"], *flags).stdout == "ok\n"
    assert "seed 5," not in talk(["/set seed -1", "/stats"], "-s", 5).stderr


def test_every_set_of_ollamas_works_or_says_what_to_do(talk):
    assert talk(["one", "/set verbose", "two", "/set quiet", "three"]).stderr.count("answer: 3 tokens") == 1
    names = "seed num_predict top_k top_p min_p temperature repeat_penalty repeat_last_n".split()
    lines = [f"/set parameter {name} 1" for name in names] + ["/set think", "/set think false", "/set nothink"]
    assert "error:" not in talk(lines).stderr
    advice = {
        "parameter num_ctx 99": "with -c",
        "parameter num_gpu 1": "on the CPU",
        "parameter stop a b": "Ctrl-C stops",
        "nowordwrap": "--no-markdown",
        "format json": "with -j",
        "think high": "--reasoning-effort",
    }
    errors = [line for line in talk([f"/set {words}" for words in advice]).stderr.splitlines() if "error:" in line]
    assert all(words in error for words, error in zip(advice.values(), errors, strict=True))


def test_read_follows_a_byte_order_mark_and_clear_says_what_it_drops(talk, tmp_path):
    encodings = ["utf-16-le", "utf-16-be", "utf-32-le"]
    for encoding in encodings:
        (tmp_path / encoding).write_bytes("\ufeffé模\r\n".encode(encoding))
    log = talk(["/read utf-16-le", "/clear", *[f"/read {name}" for name in encodings], "hi"]).stderr
    assert log.count("1 file left out") == 1
    assert questions(tmp_path) == [["".join(f"File: {name}\n```\né模\n```\n\n" for name in encodings) + "hi"]]


def test_files_and_quoted_lines_make_one_message(talk, tmp_path):
    (tmp_path / "a b.md").write_bytes("\ufeffé\r\n```\r\n".encode())
    (tmp_path / "binary").write_bytes(b"\0\1")
    lines = ["/read binary", "/read a b.md", '"""Two\\', "", 'lines"""', '"""a""" b', '/system """Be', 'brief."""']
    assert "not UTF-8 text" in talk(lines).stderr
    assert questions(tmp_path) == [["File: a b.md\n````\né\n```\n````\n\nTwo\\\n\nlines", '"""a""" b']]
    assert saved(tmp_path)[0]["messages"][0]["content"] == "Be\nbrief."


def test_save_writes_through_a_link_and_keeps_the_mode(talk, tmp_path):
    target = tmp_path / "chat.json"
    target.touch(mode=0o600)
    (tmp_path / "link.json").symlink_to(target)
    talk(["one", "/save link.json"])
    assert (tmp_path / "link.json").is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert json.loads(target.read_text())["messages"][0]["content"] == "one"
