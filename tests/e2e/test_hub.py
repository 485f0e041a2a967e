"""pull and -hf, against a mock hub."""

import base64
import json
import os
import random
import signal
import ssl
import subprocess
import threading
import time
from functools import partial
from pathlib import Path

import pexpect
import pytest

from gguf_contents import Contents
from mock_hub import REPO, MockHub, blob_hash, tunnelling_proxy
from tiny_folder import CONFIG, write_folder
from tiny_gguf import write_model

NAME = "tiny-Q4_K_M.gguf"
DATA = random.Random(0).randbytes(2_000_000)


@pytest.fixture
def mock():
    hub = MockHub({NAME: DATA, "README.md": b"unused"})
    yield hub
    hub.stop()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "huggingface" / "hub" / "models--acme--tiny"


@pytest.fixture
def attempt(run, mock, tmp_path):
    def attempt_pull(*arguments, repo=REPO, status=0, **variables):
        return run("pull", repo, *arguments, env=mock.variables(tmp_path) | variables, status=status)

    return attempt_pull


@pytest.fixture
def pull(attempt):
    return lambda *arguments, **options: Path(attempt(*arguments, **options).stdout.removesuffix("\n"))


@pytest.fixture
def refusal(attempt):
    return lambda *arguments, status=1, **options: attempt(*arguments, status=status, **options).stderr.splitlines()[-1]


@pytest.fixture
def environment(mock, tmp_path):
    return {name: value for name, value in (os.environ | mock.variables(tmp_path)).items() if value is not None}


def ranges(mock):
    return [request.headers["Range"] for request in mock.cdn.requests]


def publish(mock, folder):
    mock.files = {path.name: path.read_bytes() for path in folder.iterdir()}


def test_cache_layout_and_a_second_pull(pull, mock, cache):
    path = pull()
    assert path == cache / "snapshots" / mock.commit / NAME
    assert os.readlink(path) == f"../../blobs/{blob_hash(NAME, DATA)}"
    assert path.read_bytes() == DATA
    assert (cache / "refs" / "main").read_text() == mock.commit
    assert len(list((cache / "blobs").iterdir())) == 1
    mock.hub.requests.clear()
    assert pull() == path
    assert [request.path for request in mock.hub.requests] == [f"/api/models/{REPO}/revision/main"]


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_CACHE_HOME": "~/x"}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/h"}, "h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_cache_variables(pull, tmp_path, variables, folder):
    assert pull(**variables).parents[3] == tmp_path / folder


FILES = [
    *["mmproj-F16.gguf", "draft-Q4_K_M.gguf", "imatrix.gguf", "m-BF16.gguf", "model.f16.gguf", "m-Q4_K.gguf"],
    *["m-UD-Q4_K_M.gguf", "model-Q4_K_M.gguf", "m-Q4_0_4_4.gguf", "long_model_q4_0.gguf", "é #1/a+b%20-Q2_K.gguf"],
]


@pytest.mark.parametrize(
    ("quant", "name"),
    [
        ("", FILES[6]),
        (":F16", FILES[4]),
        (":bf16", FILES[3]),
        (":Q4_K", FILES[5]),
        (":Q4_0", FILES[9]),
        (":Q2_K", FILES[10]),
    ],
)
def test_quant_matches_a_whole_word(pull, mock, quant, name):
    mock.files = {file: file.encode() for file in FILES}
    assert pull(repo=REPO + quant).read_text() == name


def test_a_file_by_name_and_absent_ones(pull, refusal, mock):
    mock.files = {file: file.encode() for file in FILES}
    assert pull("-hff", FILES[1]).read_text() == FILES[1]
    assert "has no Q6_K file; with :QUANT or -hff, choose from m-BF16.gguf" in refusal(repo=REPO + ":Q6_K")
    assert "has no GGUF file named x.gguf" in refusal("-hff", "x.gguf")
    assert "answered 404 for acme/typo; check the name" in refusal(repo="acme/typo")
    mock.files, mock.commit = {"pytorch_model.bin": b""}, "b" * 40
    assert "neither a GGUF model nor model.safetensors" in refusal()


@pytest.mark.parametrize("repo", ["tiny", "a/b/c", "../b", "a/..", "/b", "a/", "a/b?c", "https://127.0.0.1/a/b"])
def test_a_malformed_name_asks_nothing(refusal, mock, repo):
    assert "OWNER/NAME" in refusal(repo=repo, status=2)
    assert mock.hub.requests == []


def test_shards(run, refusal, mock, tmp_path):
    write_model(tmp_path / "m.gguf", shard_tensors=8)
    mock.files = {f"Q8_0/{path.name}": path.read_bytes() for path in tmp_path.glob("*.gguf")}
    result = run("tokenize", "-hf", REPO + ":q8_0", "-p", "<|im_end|>", "--ids", env=mock.variables(tmp_path))
    assert json.loads(result.stdout) == [1, 4]
    del mock.files["Q8_0/m-00002-of-00003.gguf"]
    assert "lacks the shard Q8_0/m-00002-of-00003.gguf" in refusal()


def test_a_new_commit_fetches_only_what_changed(pull, mock, cache):
    mock.files["tiny-Q8_0.gguf"] = b"old"
    first, _ = pull(), pull(repo=REPO + ":Q8_0")
    mock.files["tiny-Q8_0.gguf"], mock.commit = b"new", "b" * 40
    assert pull(repo=REPO + ":Q8_0").read_bytes() == b"new"
    assert (cache / "refs" / "main").read_text() == mock.commit
    assert pull("--offline", repo=REPO + ":Q4_K_M") == first
    assert pull() == cache / "snapshots" / mock.commit / NAME
    assert len(mock.cdn.requests) == 3


def test_offline(pull, refusal, mock):
    assert "run once without --offline" in refusal("--offline")
    path, asked = pull(), len(mock.hub.requests)
    assert pull("--offline") == pull(HF_HUB_OFFLINE="true") == path
    assert "run once without --offline" in refusal("--offline", repo=REPO + ":Q8_0")
    assert len(mock.hub.requests) == asked


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: None,
        lambda request: request.rfile.read(),
        lambda request: request.reply(503),
        lambda request: request.reply(200, b"<html>Log in to the Wi-Fi</html>"),
    ],
    ids=["hangs up", "is silent", "fails", "is a portal"],
)
def test_the_cache_stands_in_for_a_hub_that(attempt, mock, answer):
    path = attempt().stdout
    mock.hub.answer, mock.hub.requests = answer, []
    result = attempt()
    assert (result.stdout, len(mock.hub.requests)) == (path, 1)
    assert result.stderr.startswith("Using the cached copy")


def test_no_hub_and_no_copy(refusal, mock):
    mock.hub.answer = lambda request: None
    assert "cannot reach 127.0.0.1" in refusal()
    assert len(mock.hub.requests) == 5


@pytest.mark.parametrize("source", ["flag", "variable", "login"])
def test_the_token_goes_only_to_the_hub(pull, refusal, mock, cache, source):
    mock.token = "hf_secret"
    assert "is gated" in refusal()
    if source == "login":
        cache.parents[1].mkdir(parents=True, exist_ok=True)
        (cache.parents[1] / "token").write_bytes(b"hf_secret\r\n")
    flags = ["-hft", mock.token] if source == "flag" else []
    assert pull(*flags, HF_TOKEN={"flag": "other", "variable": mock.token}.get(source)).read_bytes() == DATA
    assert [request.headers["Authorization"] for request in mock.cdn.requests] == [None]


def test_a_token_cannot_add_a_header(refusal, mock):
    assert "control character" in refusal("-hft", "a\r\nX-Other: b")
    assert mock.hub.requests == []


def test_broken_transfers_resume_for_as_long_as_they_gain(pull, mock):
    mock.faults = [lambda request: request.reply(503), *[partial(mock.serve_file, most=1000)] * 6]
    assert pull().read_bytes() == DATA
    assert ranges(mock) == [None, None, *(f"bytes={n * 1000}-" for n in range(1, 7))]


def test_a_stalled_transfer_resumes(pull, mock):
    mock.faults = [lambda request: (mock.serve_file(request, 1000), request.rfile.read())]
    assert pull(HF_HUB_DOWNLOAD_TIMEOUT="1").read_bytes() == DATA
    assert ranges(mock) == [None, "bytes=1000-"]


def test_a_server_that_ignores_range(pull, mock):
    mock.faults = [partial(mock.serve_file, most=1000), lambda request: request.reply(200, DATA)]
    assert pull().read_bytes() == DATA
    assert len(mock.cdn.requests) == 2


@pytest.mark.parametrize(
    ("suffix", "left", "expected"),
    [
        (".incomplete", DATA, []),
        (".incomplete", b"wrong", ["bytes=5-", None]),
        (".incomplete", DATA + b"more", [None]),
        ("", DATA[:-1] + b"!", [None]),
    ],
    ids=["whole", "damaged", "too long", "a damaged blob"],
)
def test_what_an_earlier_run_left(pull, mock, cache, suffix, left, expected):
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / (blob_hash(NAME, DATA) + suffix)).write_bytes(left)
    assert pull().read_bytes() == DATA
    assert ranges(mock) == expected


def test_a_deleted_blob_is_fetched_again(pull):
    pull().resolve().unlink()
    assert pull().read_bytes() == DATA


def test_wrong_bytes_are_not_kept(refusal, mock, cache):
    mock.faults = [lambda request: request.reply(200, DATA[::-1])]
    assert "does not match its hash" in refusal()
    assert [path for path in cache.rglob("*") if not path.is_dir()] == []
    mock.faults = [lambda request: request.reply(200, DATA * 2)]
    assert "more of tiny-Q4_K_M.gguf than its size" in refusal()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"files": {"../../../Q4_K_M.gguf": DATA}}, "an unsafe file name"),
        ({"files": {"/Q4_K_M.gguf": DATA}}, "an unsafe file name"),
        ({"files": {"\x1b[2JQ4_K_M.gguf": DATA}}, "an unsafe file name"),
        ({"commit": "../" + "a" * 37}, "an unsafe commit name"),
        ({"head": {"X-Linked-Etag": '"../' + "a" * 61 + '"'}}, "no usable hash"),
        ({"head": {"X-Linked-Size": "-1"}}, "no size"),
        ({"head": {"X-Linked-Size": str(10**18)}}, "needs 1000000000001 MB"),
        ({"head": {"Location": "ftp://127.0.0.1/"}}, "a redirect that leads nowhere"),
        ({"head": {"Location": NAME}}, "too many redirects"),
    ],
)
def test_what_the_hub_says_is_checked(refusal, mock, tmp_path, change, message):
    vars(mock).update(change)
    assert message in refusal()
    assert (mock.cdn.requests, list(tmp_path.rglob("*.gguf"))) == ([], [])


def test_ctrl_c_keeps_the_part_and_a_waiting_process_finishes_it(binary, environment, mock, cache):
    release = threading.Event()
    mock.faults = [lambda request: (mock.serve_file(request, 500_000), release.wait())]
    draft = cache / "blobs" / f"{blob_hash(NAME, DATA)}.incomplete"
    start = partial(subprocess.Popen, [binary, "pull", REPO], env=environment, text=True, stdout=-1, stderr=-1)
    try:
        first = start()
        while first.poll() is None and not (draft.exists() and draft.stat().st_size == 500_000):
            time.sleep(0.01)
        second = start()
        assert second.stderr.readline().startswith("Waiting for another process")
        assert list(cache.rglob("*.gguf")) == []
        first.send_signal(signal.SIGINT)
        assert (first.communicate()[0], first.returncode) == ("", 130)
    finally:
        release.set()
    assert Path(second.communicate()[0].strip()).read_bytes() == DATA
    assert ranges(mock) == [None, "bytes=500000-"]


def test_progress_is_lines_in_a_log_and_a_bar_on_a_terminal(attempt, binary, environment):
    result = attempt()
    lines = result.stderr.splitlines()
    assert lines[0] == f"Downloading {NAME}:   0% of 2 MB" and "100%" in lines[-1] and len(lines) <= 12
    Path(result.stdout.strip()).resolve().unlink()
    assert b"[================] 100% of 2 MB" in pexpect.run(
        f"{binary} pull {REPO}", env=environment | {"TERM": "xterm"}
    )


def test_https_through_a_proxy(pull, refusal, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=mock -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    secure = MockHub({NAME: DATA}, tls=tls)
    with tunnelling_proxy() as proxy:
        variables = {"HF_ENDPOINT": secure.hub.url, "HTTPS_PROXY": proxy.url.replace("//", "//me:p%40ss@")}
        assert "is not trusted" in refusal(**variables)
        assert pull(**variables, SSL_CERT_FILE=certificate).read_bytes() == DATA
        tunnels = len(proxy.requests)
        assert tunnels == 1 + len(secure.hub.requests) + len(secure.cdn.requests)
        assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic " + base64.b64encode(b"me:p@ss").decode()
        assert not any(request.headers["Proxy-Authorization"] for request in secure.hub.requests)
        pull(**variables, SSL_CERT_FILE=certificate, NO_PROXY="localhost, 127.0.0.1")
        assert len(proxy.requests) == tunnels
        proxy.answer = lambda request: request.reply(403, headers={"Connection": "close"})
        assert "through the proxy 127.0.0.1" in refusal(**variables, repo="acme/other")
    secure.stop()


def test_safetensors_are_converted_once_outside_the_hubs_cache(pull, mock, tmp_path, cache):
    publish(mock, write_folder(tmp_path / "source", shards=2, files={"consolidated.safetensors": b"unused"}))
    path = pull()
    assert path.is_relative_to(tmp_path / ".cache" / "inference-x")
    assert (Contents(path).keys["general.name"], Contents(path).types["output.weight"]) == ("tiny", "Q8_0")
    inode = path.stat().st_ino
    assert pull().stat().st_ino == pull("--offline").stat().st_ino == inode
    assert Contents(pull("--offline", repo=REPO + ":f16")).types["output.weight"] == "F16"
    for weights in cache.rglob("*.safetensors"):
        weights.resolve().unlink()
    assert pull() == pull("--offline") == path
    assert len(mock.cdn.requests) == 2

    mock.files["chat_template.jinja"], mock.commit = b"new", "b" * 40
    assert Contents(pull()).keys["tokenizer.chat_template"] == "new"
    assert not path.exists()


def test_no_weights_are_fetched_for_what_cannot_be_converted(refusal, mock, tmp_path):
    publish(mock, write_folder(tmp_path / "source", files={"config.json": CONFIG | {"model_type": "gemma"}}))
    assert "describes a gemma model" in refusal()
    assert "cannot convert to Q3_K" in refusal(repo=REPO + ":Q3_K", status=2)
    assert mock.cdn.requests == []


def test_the_real_hub(run, tmp_path):
    repo, variables = "HuggingFaceTB/SmolLM2-135M-Instruct", {"HF_HUB_CACHE": tmp_path, "XDG_CACHE_HOME": tmp_path}
    result = run("pull", repo, env=variables, status=None, timeout=900)
    if result.returncode != 0 and any(sign in result.stderr for sign in ("cannot reach", " answered ", "--offline")):
        pytest.skip(result.stderr.splitlines()[-1])
    assert result.returncode == 0, result.stderr
    result = run("tokenize", "-hf", repo, "--offline", "-p", "Hello world", "--ids", env=variables)
    assert json.loads(result.stdout) == [19556, 905]
