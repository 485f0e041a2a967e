"""One pass through all that a system's own code serves: names, files, locks, sockets, threads and each library."""

import json
import shutil
import subprocess

import pytest
from PIL import Image

from environment import inherited_variables
from jobs import SLOWLY, long_job, rows_done, table_of
from mock_hub import RelayingHub
from served import Server, wait_until
from tiny_gguf import Sizes, write_model

STARTER = "HuggingFaceTB/SmolLM2-360M-Instruct"
GREEDY = ["--temp", 0, "-n", 24]


def test_the_starter_is_downloaded_and_converted_and_answers(run, real_hub, folder):
    hub = RelayingHub(STARTER)
    options = {"env": hub.variables(folder), "cwd": folder, "timeout": 1200}
    try:
        answer = run("-hf", STARTER, "-p", "What is the capital of France?", *GREEDY, **options).stdout
    finally:
        hub.stop()
    assert "Paris" in answer
    assert list(folder.glob(".cache/huggingface/hub/*/snapshots/*/model.safetensors"))
    assert STARTER in run("list", **options).stdout
    run("rm", STARTER, **options)
    assert not [path for path in folder.rglob("*") if path.suffix in (".gguf", ".safetensors")]


def test_the_systems_certificates_are_trusted(run, real_hub, folder):
    variables = {"HF_HUB_CACHE": folder, "XDG_CACHE_HOME": folder}
    error = run("pull", "openai-community/gpt2", "-hff", "absent.gguf", env=variables, status=1).stderr
    assert "absent.gguf" in error and "certificate" not in error  # the hub's list of files has come


def test_arguments_files_and_pipes_give_the_same_tokens(run, tiny_model, folder):
    text = 'é 模型 🙂 "a\\" \x1a\r\nb'
    shutil.copy(tiny_model, folder / "ü.gguf")
    (folder / "文.txt").write_bytes(text.encode())

    def tokens(*source, **options):
        return json.loads(
            run("tokenize", "-m", "ü.gguf", "--ids", "--no-escape", *source, cwd=folder, **options).stdout
        )

    of_argument = tokens("-p", text)
    assert len(of_argument) >= len(text.encode())
    assert tokens("-f", "文.txt") == tokens("--stdin", stdin=text.encode()) == of_argument


def test_the_text_depends_on_neither_the_threads_nor_where_the_experts_are(run, folder):
    sizes = Sizes(layers=3, width=256, ffn=256, experts=32, experts_used=3)
    model = write_model(folder / "mixture.gguf", sizes=sizes, tensor_type="Q8_0")
    flags = ["-m", model, "-p", "Hello", "-c", 128, "-ub", 16, "--ignore-eos", "-n", 40, "-s", 1]
    resident = run(*flags, "-t", 1, stdin=b"")
    from_disk = run(*flags, "-t", 3, "--ram", "7M", stdin=b"")
    assert b"from disk a token" in from_disk.stderr
    assert from_disk.stdout == resident.stdout and len(resident.stdout) > 10


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
def test_a_picture_is_read(run, seeing_model, folder, suffix):
    answers = set()
    for colour in ("red", "blue"):
        Image.new("RGB", (40, 30), colour).save(folder / f"图.{suffix}")
        answers.add(run("-m", seeing_model, "--image", folder / f"图.{suffix}", "-p", "Hi", *GREEDY, stdin=b"").stdout)
    assert len(answers) == 2


def test_a_table_in_another_encoding_gives_the_same_answers(run, tiny_model, folder):
    for encoding in ("utf-8", "utf-16", "shift_jis"):
        (folder / f"{encoding}.csv").write_bytes("prompt\r\n模型\r\n".encode(encoding))
        flags = ["--batch", f"{encoding}.csv", "--encoding", encoding, "-o", f"{encoding}.jsonl"]
        run("-m", tiny_model, *flags, *GREEDY, cwd=folder)
    (output,) = {path.read_bytes() for path in folder.glob("*.jsonl")}
    assert json.loads(output)["prompt"] == "模型"


def test_a_batch_run_that_is_killed_resumes(run, binary, tiny_model, folder):
    rows = 2000
    job = long_job(folder, tiny_model, rows)
    run(*job, "-o", folder / "whole.csv")
    output = folder / "out.csv"

    def has_saved_rows():
        try:
            return rows_done(output) > 0
        except PermissionError:  # Windows says so while the file is being replaced
            return False

    command = [binary, *job, "-o", output, *SLOWLY]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, env=inherited_variables()) as process:
        wait_until(has_saved_rows)
        process.kill()
    assert rows_done(output) < rows
    assert "Resuming after" in run(*job, "-o", output).stderr
    assert output.read_bytes() == (folder / "whole.csv").read_bytes()
    assert len(table_of(output.read_text("utf-8"))) == rows


def test_the_server_streams_keeps_its_port_and_caches_on_disk(run, folder):
    model = write_model(folder / "long.gguf", sizes=Sizes(context=4096))
    message = {"messages": [{"role": "user", "content": "模型 " * 200}], "max_tokens": 8, "temperature": 0}
    with Server(model, "--disk-cache-dir", folder / "cache") as server:
        whole = server.post("/v1/chat/completions", **message)["choices"][0]["message"]["content"]
        events = server.stream("/v1/chat/completions", **message)
        assert "".join(event["choices"][0]["delta"].get("content") or "" for event in events) == whole
        assert "already in use" in run("-m", model, "--serve", "--port", server.port, status=1).stderr
    assert any(path.is_file() for path in folder.glob("cache/**/*"))


def test_a_saved_chat_is_replaced_and_loaded(run, tiny_model, folder):
    typed = "é\n/save 聊天.json\n模型\n/save 聊天.json\n/clear\n/load 聊天.json\n"
    assert "Loaded 4 messages" in run("-m", tiny_model, "-i", *GREEDY, stdin=typed.encode(), cwd=folder).stderr.decode()
    messages = json.loads((folder / "聊天.json").read_bytes())["messages"]
    assert [message["content"] for message in messages[::2]] == ["é", "模型"]
