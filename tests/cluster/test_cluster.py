"""The real mpirun and the real HAProxy, on loopback."""

import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import httpx
import pytest

from jobs import SLOWLY, long_job, rows_done
from served import ROOT, Server, wait_until

MPIRUN = "mpirun -n 2 --oversubscribe --bind-to none --allow-run-as-root --mca plm isolated".split()


def test_mpirun_and_merge_equal_one_run_even_after_a_rank_is_killed(run, binary, tiny_model, tmp_path):
    job, output = long_job(tmp_path, tiny_model, 2000), tmp_path / "out.csv"
    run(*job, "-o", tmp_path / "single.csv")
    # Each rank leaves its process id, and then becomes the run.
    rank = ["sh", "-c", 'echo $$ >"pid$OMPI_COMM_WORLD_RANK"; exec "$@"', "sh", binary, *job, "-o", output]
    with subprocess.Popen([*MPIRUN, *rank, *SLOWLY], cwd=tmp_path, stdin=subprocess.DEVNULL) as launcher:
        wait_until(lambda: rows_done(tmp_path / "out.1-of-2.csv") > 0)
        os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
    assert launcher.returncode != 0
    assert "1/2 again" in run("merge", output, status=1).stderr
    subprocess.run([*MPIRUN, *rank], cwd=tmp_path, stdin=subprocess.DEVNULL, check=True)
    run("merge", output)
    assert output.read_bytes() == (tmp_path / "single.csv").read_bytes()


@pytest.fixture
def cluster(tiny_model):
    """A client of the proxy, and the replicas."""
    with Server(tiny_model) as first, Server(tiny_model) as second, socket.create_server(("127.0.0.1", 0)) as front:
        addresses = {f"REPLICA_{n}": f"127.0.0.1:{each.port}" for n, each in enumerate([first, second], 1)}
        program = shutil.which("haproxy") or Path("/usr/sbin/haproxy")
        with subprocess.Popen(
            [program, "-db", "-f", ROOT / "examples" / "haproxy.cfg"],
            env=addresses | {"LISTEN": f"fd@{front.fileno()}"},
            pass_fds=[front.fileno()],
        ) as proxy:
            yield (
                httpx.Client(base_url=f"http://127.0.0.1:{front.getsockname()[1]}", trust_env=False, timeout=60),
                first,
                second,
            )
            proxy.terminate()


def converse(client, number, turns):
    """Each turn's prompt tokens and cached ones. The conversations differ in shape, as clients do."""
    question = f"Question {number}. " + "Tell me more. " * 8
    messages = [{"role": "system", "content": "Be brief."}] * (number % 2)
    messages += [{"role": "user", "content": [{"type": "text", "text": question}] if number % 4 > 1 else question}]
    for _ in range(turns):
        reply = client.post("/v1/chat/completions", json={"messages": messages, "max_tokens": 2})
        usage = reply.raise_for_status().json()["usage"]
        yield usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
        messages += [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]


def test_haproxy_keeps_cache_hits_and_outlives_a_replica(cluster):
    client, first, second = cluster
    for number in range(24):
        opening, later, last = converse(client, number, 3)
        assert later[1] >= opening[0] and last[1] >= later[0]
    assert min(replica.metric("prompt_tokens_total") for replica in (first, second)) > 1000
    second.process.kill()
    second.process.wait()
    second.process.returncode = 0
    for number in range(24):
        opening, later = converse(client, number, 2)
        assert later[1] >= opening[0]
