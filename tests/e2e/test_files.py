"""No command writes over a file that it reads, and standard streams that are closed or full harm nothing."""

import os
import shutil
import signal
import subprocess

import pytest

from served import Server, wait_until
from tiny_folder import write_folder
from tiny_gguf import CHATML

BATCH = "--batch in.txt -n 2 -t 1"
INPUTS = "-m m.gguf -md draft.gguf --chat-template-file t.jinja -sysf empty -jf schema"
PERPLEXITY = "perplexity -m m.gguf -f in.txt -c 8 -t 1"


@pytest.fixture(scope="module")
def originals(tiny_model, run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("originals")
    for name in ("m.gguf", "draft.gguf", "m.calibration.gguf"):
        shutil.copy(tiny_model, folder / name)
    texts = {
        "in.txt": "one two three four\n" * 3,
        "long": "text " * 300,
        "t.jinja": CHATML,
        "empty": "",
        "schema": "{}",
        "keys": "key",
    }
    for name, text in texts.items():
        (folder / name).write_text(text)
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", folder / "draft.gguf.sig"], check=True)
    run("sign", "m.gguf", "--key", "draft.gguf.sig", cwd=folder)
    write_folder(folder / "hf")
    return folder


@pytest.fixture
def folder(originals, tmp_path):
    folder = shutil.copytree(originals, tmp_path / "files")
    (folder / "soft").symlink_to("t.jinja")
    (folder / "hard").hardlink_to(folder / "in.txt")
    (folder / "linked.gguf").symlink_to("m.gguf")
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        *(
            f"{BATCH} {INPUTS} --overwrite -o {name}"
            for name in "m.gguf linked.gguf draft.gguf m.calibration.gguf m.gguf.sig soft hard empty schema".split()
        ),
        f"{BATCH} -m hf -o hf/config.json --overwrite",
        f"{BATCH} -m hf -o hf/model.safetensors --overwrite",
        "merge -o m.gguf part --overwrite",
        "convert m.gguf linked.gguf",
        "convert m.gguf m.calibration.gguf",
        "convert m.gguf draft.gguf --imatrix draft.gguf",
        "calibrate -m m.gguf -f long -f empty -o empty",
        "calibrate -m m.gguf --embed -o linked.gguf",
        "sign draft.gguf --key draft.gguf.sig",
        *(f"{PERPLEXITY} --save-all-logits {name}" for name in ("m.gguf", "hard", "draft.gguf")),
        "-m m.gguf -f in.txt --log-file hard",
        "-m m.gguf -p a --log-file linked.gguf",
        "-m hf -p a --log-file hf/tokenizer.json",
        "-m m.gguf --serve --port 0 --api-key-file keys --log-file keys",
        f"{BATCH} -m m.gguf -o out --log-file in.txt",
        f"{BATCH} -m m.gguf -o empty --log-file empty",
    ],
)
def test_no_command_writes_over_what_it_reads(run, folder, tmp_path, command):
    before = contents(folder)
    result = run(*command.split(), cwd=folder, env={"XDG_CACHE_HOME": tmp_path / "cache"}, status=2)
    assert "write to another file" in result.stderr or "two outputs" in result.stderr
    assert contents(folder) == before


def test_a_cached_conversion_still_protects_its_source(run, folder, tmp_path):
    options = {"cwd": folder, "env": {"XDG_CACHE_HOME": tmp_path / "cache"}}
    run(*BATCH.split(), "-m", "hf", "-o", "out", **options)
    result = run(*BATCH.split(), "-m", "hf", "-o", "hf/tokenizer.json", "--overwrite", status=2, **options)
    assert "is the input" in result.stderr


def test_a_chat_is_saved_over_what_it_loaded_and_over_no_input(run, folder):
    turns = "hi\n/save empty\n/save chat.json\n/load chat.json\n/save chat.json\n"
    log = run("-m", "m.gguf", "-i", "-n", 2, "-sysf", "empty", "--log-file", "log", stdin=turns, cwd=folder).stderr
    assert "empty is the input" in log and log.count("Saved 2 messages") == 2
    assert (folder / "empty").read_text() == ""
    assert "> hi" in log and "> hi" not in (folder / "log").read_text()


@pytest.fixture
def shell(binary, folder):
    def run_in_shell(command, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.run(["sh", "-c", f'exec "$0" {command}', binary], cwd=folder, timeout=120, **options)

    return run_in_shell


@pytest.mark.parametrize("command", [f"{BATCH} -m m.gguf -o", "convert m.gguf", f"{PERPLEXITY} --save-all-logits"])
def test_closed_or_full_streams_change_no_file(shell, folder, command):
    output = "" if command.startswith("perplexity") else ">&-"  # it has results to print
    assert shell(f"{command} usual").returncode == 0
    for number, streams in enumerate([f"<&- {output} 2>&-", "2>&-", "2>/dev/full"]):
        assert shell(f"{command} out{number} {streams}").returncode == 0, streams
        assert (folder / f"out{number}").read_bytes() == (folder / "usual").read_bytes(), streams


@pytest.mark.parametrize(
    "command",
    ["-m m.gguf -p a -n 4 -s 1", f"{BATCH} -m m.gguf --limit 2", PERPLEXITY, "bench -m m.gguf -p 4 -n 0 -r 1 -t 1"],
)
def test_lost_messages_are_no_failure_and_lost_results_are(shell, command):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as nobody_reads:
        for result in [
            shell(command, stderr=nobody_reads),
            shell(f"{command} <&- 2>&-"),
            shell(f"{command} 2>/dev/full"),
        ]:
            assert result.returncode == 0 and result.stdout
    for streams, cause in [(">&-", b"Bad file descriptor"), (">/dev/full", b"No space left")]:
        result = shell(f"{command} {streams}")
        assert result.returncode == 1 and b"cannot write the output: " + cause in result.stderr


def test_a_hangup_drains_the_server_unless_it_is_ignored(tiny_model):
    previous = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with Server(tiny_model) as server:
            server.process.send_signal(signal.SIGHUP)
            with pytest.raises(subprocess.TimeoutExpired):
                server.process.wait(0.3)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)
        with Server(tiny_model) as server:
            body = {"prompt": "a", "max_tokens": 400, "ignore_eos": True, "stream": True}
            with server.http.stream("POST", "/v1/completions", json=body) as response:
                server.process.send_signal(signal.SIGHUP)
                assert '"finish_reason":"length"' in response.read().decode()
            wait_until(lambda: server.process.poll() is not None)
            assert server.process.returncode == 0
    finally:
        signal.signal(signal.SIGHUP, previous)


def test_standard_output_is_not_added_to_an_input(binary, tiny_model, tmp_path):
    (tmp_path / "in.txt").write_text("one\n")
    with (tmp_path / "in.txt").open("a") as output:
        command = [binary, "-m", tiny_model, *BATCH.split()]
        assert subprocess.run(command, stdout=output, cwd=tmp_path, check=False).returncode == 2
    assert (tmp_path / "in.txt").read_text() == "one\n"
