"""Chats that are saved as they go, and the commands that change a chat's model, settings and input."""

import json
import stat

import pytest

from environment import IS_UNDER_WINE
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


def test_files_and_quoted_lines_make_one_message(talk, tmp_path):
    (tmp_path / "a b.md").write_bytes("\ufeffé\r\n```\r\n".encode())
    (tmp_path / "binary").write_bytes(b"\0\1")
    lines = ["/read binary", "/read a b.md", '"""Two\\', "", 'lines"""', '"""a""" b', '/system """Be', 'brief."""']
    assert "not UTF-8 text" in talk(lines).stderr
    assert questions(tmp_path) == [["File: a b.md\n````\né\n```\n````\n\nTwo\\\n\nlines", '"""a""" b']]
    assert saved(tmp_path)[0]["messages"][0]["content"] == "Be\nbrief."
