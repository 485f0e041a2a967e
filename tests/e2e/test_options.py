"""The command line: usage errors, variables, where the prompt comes from, and exit statuses."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

COMMANDS = [
    "--serve",
    "--batch",
    "merge",
    "pull",
    "list",
    "rm",
    "convert",
    "inspect",
    "tokenize",
    "perplexity",
    "bench",
    "calibrate",
    "sign",
    "verify",
]
GREEDY = ["--temp", "0", "-n", "24", "--ignore-eos"]


@pytest.mark.parametrize("command", [[], *([name] for name in COMMANDS)], ids=str)
def test_every_flag_in_the_help_is_in_the_manual(run, command):
    manual = set(re.findall(r"-[-\w]+", (Path(__file__).parents[2] / "docs" / "command-line.md").read_text()))
    flags = set(re.findall(r"(?<= )--?[a-z][-\w]*", run(*command, "--help").stdout))
    assert "--help" in flags
    assert flags <= manual


def test_help_lists_only_what_exists(run):
    text = run("-h").stdout
    assert all(f"\n  {command} " in text for command in COMMANDS)
    assert "--lora" not in text


def test_version(run):
    lines = r"inference-x \d+\.\d+\.\d+\nauthors: .+\ncommit: (\w+)(-dirty)?\nkernels: (.+ )?scalar\n"
    assert re.fullmatch(lines, run("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "no model"),
        ("tokenise", "unknown command 'tokenise'"),
        ("-m m hello", "unexpected argument 'hello'"),
        ("-m m --tmep 1", "unknown flag --tmep"),
        ("-m m -tbb 1", "unknown flag -tbb"),
        ("-m m --ids", "unknown flag --ids"),
        ("-m m -p", "-p needs a value"),
        ("-m m -ngl", "-ngl needs a value"),
        ("-m m -hf a/b", "both set"),
        ("-m m", "standard input is empty"),
        ("-m m -i -no-cnv", "-no-cnv"),
        ("-m m -no-cnv -sys a -p a", "no system prompt"),
        ("-m m -c -1", "-c cannot be '-1'"),
        ("-m m -c 4k", "-c cannot be '4k'"),
        ("-m m -c 99999999999", "-c cannot be"),
        ("-m m -t 1.5", "whole number"),
        ("-m m -ub 0", "-ub cannot be '0'"),
        ("-m m --top-p 1.1", "from 0 to 1"),
        ("-m m --temp nan", "--temp cannot be 'nan'"),
        ("-m m --rope-scale 0", "--rope-scale cannot be"),
        ("-m m -ctk q3", "one of f16, q8_0"),
        ("-m m --ram 8", "with its unit"),
        ("-m m -p a -j {} --grammar x", "give one of"),
        ("-m m --reasoning-budget -2", "--reasoning-budget cannot be"),
        ("-m m --sparsity 1", "from 0 to 0.9"),
        ("-m m --fractal lots", "a size such as"),
        ("-m m --serve --fractal auto", "auto is for chat"),
        ("convert a b --type fractal:x", "a size such as"),
        ("pull", "no repository"),
        ("sign m", "no key"),
        ("verify m", "no key"),
        ("verify m -m n --trust k", "give one file"),
        ("-m m -p a --trust k --fractal", "nobody signed"),
        ("convert in", "file to write"),
        ("tokenize -m m", "give the text"),
        ("perplexity -m m", "no text"),
        ("perplexity -m m --kl-divergence", "--kl-divergence-base"),
        ("bench -m m -p 1,x", "-p cannot be '1,x'"),
        ("bench -m m -p ,", "-p cannot be ','"),
        ("bench -m m -o csv", "one of md, json"),
        *(
            (f"-m m -p a {flag} 1", f"{flag} is not implemented")
            for flag in ["--lora", "--mmproj", "--mirostat", "--dry-multiplier", "--xtc-probability"]
        ),
        ("-m m --batch -o out", "no input"),
        ("-m m --batch in.txt", "no output"),
        ("-m m --choices a,b", "needs --batch"),
        ("-m m --embedding-model e", "--embedding-model needs --serve"),
        ("-m m --batch in.txt -o out --shard 2/2", "I from 0 to N - 1"),
        ("-m m --batch in.txt -o out --choices a,a", "different labels"),
    ],
)
def test_wrong_usage_is_one_line(run, arguments, cause):
    result = run(*arguments.split(), status=2)
    assert cause in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)


def test_harmless_flags_are_accepted(run, tiny_model):
    flags = (
        "--jinja -ngl 99 -fa -fa on --flash-attn=off -ot exps=CPU -cmoe -ncmoe 4 --numa distribute --embeddings "
        "--no-mmproj -cb -fmoe -mla 3 -rtr --metrics --no-display-prompt --no_warmup --log-disable --no-mmap -fa"
    )
    assert run("tokenize", *flags.split(), "-m", tiny_model, "-p", "", "--ids").stdout == "[1]\n"


def test_variables_stand_in_for_flags(run, tiny_model):
    assert run("tokenize", "-p", "", "--ids", env={"LLAMA_ARG_MODEL": tiny_model}).stdout == "[1]\n"
    overridden = {"LLAMA_ARG_MODEL": "absent.gguf", "LLAMA_ARG_HF_REPO": "absent/repo"}
    assert run("tokenize", "-m", tiny_model, "-p", "", "--ids", env=overridden).stdout == "[1]\n"
    assert "LLAMA_ARG_CTX_SIZE cannot be 'x'" in run("-m", "m", env={"LLAMA_ARG_CTX_SIZE": "x"}, status=2).stderr
    assert "LLAMA_ARG_MMPROJ" in run("-m", "m", "-p", "a", env={"LLAMA_ARG_MMPROJ": "f"}, status=2).stderr


def test_unreadable_prompt_files(run, tmp_path):
    (tmp_path / "wide.txt").write_text("hello", encoding="utf-16")
    assert "save it as UTF-8" in run("-m", "m", "-f", tmp_path / "wide.txt", status=1).stderr
    assert "absent.txt" in run("-m", "m", "-f", tmp_path / "absent.txt", status=1).stderr


@pytest.fixture
def answer(run, tiny_model):
    return lambda *flags, **how: run("-m", tiny_model, *GREEDY, *flags, **how).stdout


def test_a_prompt_is_the_same_from_anywhere(answer, tmp_path):
    (tmp_path / "windows.txt").write_bytes(b"\xef\xbb\xbfone\r\n\r\ntwo\r\n")
    (tmp_path / "two.txt").write_text("two\n")
    expected = answer("-p", r"one\n\ntwo")
    assert answer("-p", "one") != expected
    assert answer("-f", tmp_path / "windows.txt") == expected
    assert answer(stdin="one\n\ntwo\n") == expected
    assert answer("-p", "one", stdin="two\n") == expected
    assert answer("-p", "one", "-f", "-", stdin="two\n") == expected
    assert answer("-p", "one", "-f", tmp_path / "two.txt", stdin="unread") == expected


def test_inherited_input_is_left_alone(binary, tiny_model, answer, tmp_path):
    command = [binary, "-m", tiny_model, *GREEDY, "-p", "one"]
    reader, writer = os.pipe()
    with open(reader) as silent, open(writer, "w"):
        result = subprocess.run(command, stdin=silent, capture_output=True, text=True, timeout=60, check=True)
    assert result.stdout == answer("-p", "one")
    assert "no input came" in result.stderr

    (tmp_path / "list").write_text("one\ntwo\n")
    with open(tmp_path / "list", "rb", buffering=0) as lines:
        lines.readline()
        subprocess.run(command, stdin=lines, capture_output=True, timeout=60, check=True)
        assert lines.readline() == b"two\n"


@pytest.mark.parametrize("sigpipe_ends_it", [True, False])
@pytest.mark.parametrize("length", [1, 10000])
def test_a_closed_pipe_is_quiet(binary, tiny_model, length, sigpipe_ends_it):
    reader, writer = os.pipe()
    os.close(reader)
    command = [binary, "tokenize", "-m", tiny_model, "-p", "a" * length]
    with open(writer, "w") as closed:
        result = subprocess.run(command, stdout=closed, stderr=subprocess.PIPE, restore_signals=sigpipe_ends_it)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE if sigpipe_ends_it else 0, b"")


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
@pytest.mark.parametrize("length", [1, 10000])
def test_lost_output_is_an_error(binary, tiny_model, length):
    command = [binary, "tokenize", "-m", tiny_model, "-p", "a" * length]
    with open("/dev/full", "w") as full:
        result = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert result.returncode == 1
    assert "cannot write the output: No space left" in result.stderr


def test_ctrl_c_gives_130(binary, tiny_model):
    with subprocess.Popen([binary, "tokenize", "-m", tiny_model, "--stdin"], stdin=subprocess.PIPE) as process:
        process.stdin.write(b"a" * 2**21)  # more than a pipe holds, so this returns only once main() is reading
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=60) == 130


def test_an_answer_keeps_to_a_schema_or_a_grammar(run, tiny_model, tmp_path):
    (tmp_path / "schema.json").write_bytes(b'\xef\xbb\xbf{"enum": [12, 34]}\r\n')
    assert run("-m", tiny_model, "-p", "--serve", "-jf", tmp_path / "schema.json").stdout in ("12\n", "34\n")
    assert run("-m", tiny_model, "-p", "a", "-no-cnv", "--grammar", 'root ::= "x"{3}').stdout.strip() == "xxx"
    assert "schema cannot be used" in run("-m", tiny_model, "-p", "a", "-j", "{", status=2).stderr
