"""The command line: usage errors, variables, where the prompt comes from, and exit statuses."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

COMMANDS = [
    "run",
    "serve",
    "--serve",
    "--batch",
    "merge",
    "pull",
    "list",
    "ps",
    "stop",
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
    flags = set(re.findall(r"(?<= )--?[a-z][-\w]*", run(*command, "--help-all").stdout))
    assert "--help" in flags
    assert flags <= manual


def test_help_lists_only_what_exists(run):
    text = run("-h").stdout
    assert all(f"\n  {command} " in text for command in COMMANDS)
    assert "--control-vector" not in run("--help-all").stdout


@pytest.mark.parametrize("command", [[], ["run"], ["serve"], ["--batch"]], ids=str)
def test_help_opens_with_examples_and_is_short(run, command):
    text = run(*command, "--help").stdout
    assert text.startswith("Examples:\n  inference-x ") and "--help-all" in text
    assert len(text.splitlines()) <= 50
    assert run("help", *command).stdout == text


def test_version(run):
    lines = r"inference-x \d+\.\d+\.\d+\nauthors: .+\ncommit: (\w+)(-dirty)?\nkernels: (.+ )?scalar\n"
    assert re.fullmatch(lines, run("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("-p a", "no model"),
        ("create a", "--models-preset"),
        ("inspect m", "needs -m"),
        ("run m --think", "did you mean --reasoning?"),
        ("sevre", "did you mean serve?"),
        ("-m m --tmep 1", "did you mean --temp?"),
        ("tokenise", "unknown command 'tokenise'"),
        ("-m m hello", "unexpected argument 'hello'"),
        ("-m m --tmep 1", "unknown flag --tmep"),
        ("-m m -tbb 1", "unknown flag -tbb"),
        ("-m m --ids", "--ids is only for tokenize"),
        ("-m a -m b", "-m is given twice"),
        ("-m m -sys a --system-prompt b", "--system-prompt is given twice"),
        ("-m m -j {} -j true", "-j is given twice"),
        ("-m m --batch a --batch b", "--batch is given twice"),
        ("tokenize -m m -f a -f b", "-f is given twice"),
        ("pull a/b -hf c/d", "give one repository"),
        ("-m m -p a --calibration c", "--calibration is only used"),
        ("convert a b --calibration c", "--calibration is only used"),
        ("-m m -f - -sysf -", "only once"),
        ("-m m -p a --json-schema=", "--json-schema is empty"),
        ("-m m -p a --encoding utf-9", "no encoding 'utf-9'"),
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
        ("pull", "no model"),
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
            for flag in ["--audio", "--control-vector", "--adaptive-target"]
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
    assert "MMPROJ_URL" in run("-m", "m", "-p", "a", env={"LLAMA_ARG_MMPROJ_URL": "f"}, status=2).stderr


def test_unreadable_prompt_files(run, tmp_path):
    (tmp_path / "wide.txt").write_text("hello", encoding="utf-16")
    assert "save it as UTF-8" in run("-m", "m", "-f", tmp_path / "wide.txt", status=1).stderr
    for contents, cause in [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "NUL bytes"),
        (b"%PDF-1.4\n1 0 obj\n", "is a PDF"),
        ("hello".encode("utf-16-le"), "NUL bytes"),
        ("one\ncafé au lait".encode("cp1252"), "line 2 of"),
        ("café".encode()[:-1], "--encoding"),
    ]:
        (tmp_path / "file").write_bytes(contents)
        for flags in (["-f"], ["-p", "a", "-sysf"], ["perplexity", "-f"], ["calibrate", "-f"]):
            assert cause in run(*flags, tmp_path / "file", "-m", "m", status=1).stderr
        assert cause.encode() in run("-m", "m", "-p", "a", stdin=contents, status=1).stderr
    (tmp_path / "empty.txt").touch()
    assert "gives no text" in run("-m", "m", "-f", tmp_path / "empty.txt", status=1).stderr
    assert "absent.txt" in run("-m", "m", "-f", tmp_path / "absent.txt", status=1).stderr


def test_an_argument_that_is_not_utf_8_is_refused(run):
    assert "-p is not UTF-8" in run("-m", "m", "-p", os.fsdecode(b"caf\xe9"), status=1).stderr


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
    assert answer(stdin="one\r\rtwo\r") == expected
    assert answer("-p", "one", "-p", "two") == expected
    assert answer("-p", "one", "-f", "/dev/stdin", stdin="two\n") == expected


def test_every_text_is_used_in_order(answer, tmp_path):
    for name in "abc":
        (tmp_path / name).write_text(name * 3)
    expected = answer("-p", r"aaa\n\nbbb\n\nccc")
    assert answer("-f", "b", "-f", "a", "-f", "c", cwd=tmp_path) != expected
    assert answer("-f", "a", "-f", "b", "-f", "c", cwd=tmp_path) == expected
    assert answer("-p", "aaa", "-f", "b", stdin="ccc", cwd=tmp_path) == expected
    assert answer("-f", "a", "-f", "-", "-f", "c", stdin="bbb", cwd=tmp_path) == expected


@pytest.mark.parametrize("encoding", ["windows-1252", "windows-1258", "UTF-16"])
def test_encoding_serves_for_prompts(answer, tmp_path, encoding):
    contents = "€ café\r\nau lait".encode(encoding)
    (tmp_path / "file").write_bytes(contents)
    expected = answer("-p", r"€ café\nau lait", stdin=b"")
    assert answer("--encoding", encoding, "-f", tmp_path / "file", stdin=b"") == expected
    assert answer("--encoding", encoding, stdin=contents) == expected


def test_a_piped_turn_is_decoded_or_refused(run, tiny_model):
    chat = ["-m", tiny_model, *GREEDY, "-i"]
    assert run(*chat, "--encoding", "latin1", stdin=b"caf\xe9\n").stdout == run(*chat, stdin="café\n".encode()).stdout
    refused = run(*chat, stdin=b"caf\xe9\n")
    assert refused.stdout == b"" and b"not UTF-8" in refused.stderr


def test_a_slow_pipe_is_waited_for(binary, tiny_model, answer):
    command = [binary, "-m", tiny_model, *GREEDY, "-p", "one"]
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    with subprocess.Popen(command, stdin=reader, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        os.close(reader)
        with open(writer, "w") as slow:
            assert "Waiting for standard input" in process.stderr.readline()
            slow.write("two\n")
        assert process.communicate(timeout=60)[0] == answer("-p", r"one\n\ntwo")


def test_input_is_read_from_where_it_stands(binary, tiny_model, answer, tmp_path):
    (tmp_path / "table").write_text("header\ntwo\n")
    with open(tmp_path / "table", "rb", buffering=0) as table:
        table.readline()
        output = subprocess.check_output([binary, "-m", tiny_model, *GREEDY, "-p", "one"], stdin=table, text=True)
    assert output == answer("-p", r"one\n\ntwo")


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
