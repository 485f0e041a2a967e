"""Redirects, broken transfers and waits."""

import signal
import subprocess
import threading
import time
from functools import partial
from pathlib import Path

import pexpect
import pytest

from environment import with_linux_paths
from hub_files import DATA, NAME, publish, ranges
from mock_hub import REPO, SIGNATURE_SECONDS, blob_hash
from tiny_folder import write_folder


def test_a_small_file_comes_by_a_307_that_tells_no_size(pull, mock, cache, tmp_path):
    publish(mock, write_folder(tmp_path / "source"))
    pull()
    assert {path.name: path.read_bytes() for path in (cache / "snapshots" / mock.commit).iterdir()} == mock.files
    asked = [
        (request.command, request.path.split("/")[2]) for request in mock.hub.requests if "/config" in request.path
    ]
    assert asked == [("HEAD", "tiny"), ("GET", "tiny"), ("GET", "resolve-cache")]
    assert len({request.client_port for request in mock.hub.requests}) == 1


@pytest.mark.parametrize("fault", ["no length", "cut short", "wrong bytes"])
def test_a_small_file_is_resumed_and_checked_too(attempt, mock, tmp_path, fault):
    publish(mock, write_folder(tmp_path / "source"))
    config = mock.files["config.json"]

    def answer(request):
        if not request.path.startswith("/api/resolve-cache/") or "/config" not in request.path:
            return mock.answer_hub(request)
        if fault == "cut short":
            return mock.send_file(request, "config.json", {}, most=100)
        return request.stream(200, [config if fault == "no length" else config.upper()], {})

    mock.hub.answer = answer
    result = attempt(status=int(fault == "wrong bytes"))
    assert ("config.json that does not match its hash" in result.stderr) == (fault == "wrong bytes")


def test_a_mirror_that_never_redirects(pull, mock):
    def answer(request):
        if "/resolve/" not in request.path:
            return mock.answer_hub(request)
        return mock.send_file(request, NAME, {"ETag": f'W/"{blob_hash(NAME, DATA)}"'})

    mock.hub.answer = answer
    assert pull().read_bytes() == DATA


def test_no_hub_and_no_copy(refusal, mock):
    mock.hub.answer = lambda request: None
    assert "cannot reach 127.0.0.1" in refusal()
    assert len(mock.hub.requests) == 6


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
    assert len(mock.downloads) == 2


def test_wrong_bytes_are_not_kept(refusal, mock, cache):
    mock.faults = [lambda request: request.reply(200, DATA[::-1])]
    assert "does not match its hash" in refusal()
    assert [path for path in cache.rglob("*") if not path.is_dir()] == []
    mock.faults = [lambda request: request.reply(200, DATA * 2)]
    assert "more of tiny-Q4_K_M.gguf than its size" in refusal()


def test_a_transfer_that_outlives_its_signed_address_resumes_at_a_new_one(pull, mock):
    def break_after_an_hour(request):
        mock.clock += SIGNATURE_SECONDS
        mock.serve_file(request, 1000)

    mock.faults = [break_after_an_hour]
    assert pull().read_bytes() == DATA
    assert ranges(mock) == [None, "bytes=1000-"]


def test_a_signed_address_that_has_expired_is_asked_for_again(pull, mock):
    def arrive_an_hour_late(request):
        mock.clock += SIGNATURE_SECONDS
        mock.answer_cdn(request)

    mock.faults = [arrive_an_hour_late]
    assert pull().read_bytes() == DATA
    assert ranges(mock) == [None, None]


@pytest.mark.parametrize(
    ("refused", "status", "headers"),
    [
        (0, 429, {"RateLimit": '"api";r=0;t=1', "Retry-After": "30"}),
        (1, 429, {"RateLimit": '"resolvers"; r=0; t=1'}),
        (2, 429, {"RateLimit": '"resolvers";r=5;t=30', "Retry-After": "1"}),
        (3, 503, {"Retry-After": "1"}),
    ],
    ids=["the listing", "the header", "the hash", "the weights"],
)
def test_a_wait_that_the_hub_asks_for_is_kept(attempt, mock, refused, status, headers):
    times = []

    def answer(request):
        times.append(time.monotonic())
        if len(times) == refused + 1:
            return request.reply(status, headers=headers)
        return mock.answer_hub(request)

    mock.hub.answer = answer
    assert f"Waiting 2 s, as asked: 127.0.0.1 answered {status}" in attempt().stderr
    assert len(times) == 5 and 2 <= times[refused + 1] - times[refused] < 20


def test_a_wait_of_hours_is_left_to_the_user(refusal, mock):
    mock.hub.answer = lambda request: request.reply(429, headers={"Retry-After": "7200"})
    assert "answered 429 for acme/tiny; try again in 7201 s" in refusal()
    assert len(mock.hub.requests) == 1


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
    assert Path(with_linux_paths(second.communicate()[0].strip())).read_bytes() == DATA
    assert ranges(mock) == [None, "bytes=500000-"]


def test_progress_is_lines_in_a_log_and_a_bar_on_a_terminal(attempt, binary, environment, cache):
    result = attempt()
    lines = result.stderr.splitlines()
    assert lines[0] == f"Downloading {NAME}:   0% of 2 MB" and "100%" in lines[-1] and len(lines) <= 12
    for holder in {Path(result.stdout.strip()).resolve(), *(cache / "blobs").iterdir()}:  # two, after a hard link
        holder.unlink()
    assert b"[================] 100% of 2 MB" in pexpect.run(
        f"{binary} pull {REPO}", env=environment | {"TERM": "xterm"}
    )
