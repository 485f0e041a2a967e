"""One model over several ranks of the real Open MPI, which talk TCP on loopback."""

import os
import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest

from environment import inherited_variables
from jobs import long_job
from served import ROOT, Server, events_of, wait_until
from tiny_gguf import Sizes, write_hybrid, write_model, write_with_head

MPI_BINARY = ROOT / os.environ.get("IX_MPI_BINARY", "inference-x-mpi")
MPIRUN = "mpirun --oversubscribe --bind-to none --allow-run-as-root --mca plm isolated --mca btl self,tcp".split()
MPIRUN += ["--mca", "btl_tcp_if_include", "lo"]
OWN_COPY = "/proc/self/cwd/model.gguf"
ANSWER = ["-p", "Tell me more. " * 20, "-n", 60, "--ignore-eos", "-s", 1, "--temp", 2, "-ub", 48, "-t", 1]


def on_ranks(ranks, *arguments, stdin=b"", status=0, program=(MPI_BINARY,)):
    command = [*MPIRUN, "-n", ranks, *program, *arguments]
    result = subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, timeout=120, env=inherited_variables(), check=False
    )
    assert result.returncode == status, result.stderr
    return result


def in_own_folders(folder, ranks, model=None):
    """The program of ranks that each work in a folder of their own, as on separate hosts, and leave their id there."""
    for rank in range(ranks):
        (folder / str(rank)).mkdir()
        if model:
            shutil.copy(model, folder / str(rank) / "model.gguf")
    return ["sh", "-c", f'cd "{folder}/$OMPI_COMM_WORLD_RANK"; echo $$ >pid; exec "$@"', "sh", MPI_BINARY]


class RankedServer(Server):
    def __init__(self, ranks, folder, model):
        self.folder = folder
        super().__init__(OWN_COPY, program=[*MPIRUN, "-n", ranks, *in_own_folders(folder, ranks, model)])

    def signal_rank(self, rank, number):
        os.kill(int((self.folder / str(rank) / "pid").read_text()), number)

    def __exit__(self, *_):
        if self.process.poll() is None:
            self.signal_rank(0, signal.SIGTERM)
            assert self.process.wait(60) == 0, "".join(self.log)
        self.http.close()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    return {
        "dense": write_model(folder / "dense.gguf", sizes=Sizes(layers=5, context=4096), tensor_type="Q8_0"),
        "mixture": write_model(folder / "mixture.gguf", sizes=Sizes(layers=4, context=4096, experts=8, experts_used=2)),
        "hybrid": write_hybrid(folder / "hybrid.gguf", periods=2),
        "head": write_with_head(folder / "head.gguf", context=4096),
    }


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("kind", ["dense", "mixture", "hybrid"])
def test_the_ranks_give_the_text_of_one_process(run, models, kind, ranks):
    divided = on_ranks(ranks, "-m", models[kind], *ANSWER)
    assert divided.stdout == run("-m", models[kind], *ANSWER, stdin=b"").stdout
    assert len(divided.stdout) > 30
    assert len(re.findall(rb"rank \d on \S+ \(process \d+\): layers? \d", divided.stderr)) == ranks


def test_speculation_turbo_caches_and_experts_on_disk_work_on_ranks(run, models, tiny_model, tmp_path):
    large = write_model(tmp_path / "large.gguf", sizes=Sizes(layers=4, width=256, ffn=512, experts=16, experts_used=2))
    for model, flags, said in [
        (models["head"], [], b"draft tokens accepted"),
        (large, ["-md", tiny_model], b"draft tokens accepted"),
        (models["dense"], ["-ctk", "turbo3", "-ctv", "turbo3"], b"rank 1"),
        (large, ["--ram", "30M"], b"experts on disk"),
    ]:
        divided = on_ranks(2, "-m", model, *ANSWER, *flags)
        assert divided.stdout == run("-m", model, *ANSWER, *flags, stdin=b"").stdout
        assert said in divided.stderr


def test_sliding_windows_may_lie_on_some_ranks_only(run, tmp_path):
    norms = {f"blk.{n}.{name}_norm.weight": np.ones(64) for n in range(6) for name in ("post_attention", "post_ffw")}
    norms |= {f"blk.{n}.attn_{name}_norm.weight": np.ones(32) for n in range(6) for name in "qk"}
    keys = {"gemma3.attention.sliding_window": 70}
    model = write_model(tmp_path / "windows.gguf", "gemma3", Sizes(layers=6), metadata=keys, tensors=norms)
    assert on_ranks(6, "-m", model, *ANSWER).stdout == run("-m", model, *ANSWER, stdin=b"").stdout


@pytest.mark.parametrize("kind", ["dense", "hybrid"])
def test_a_server_on_ranks_answers_streams_and_reuses_prefixes(models, tmp_path, kind):
    def ask(server, number):
        reply = server.chat(
            "Shared. " * 40 + f"Question {number}.", max_tokens=30, ignore_eos=True, seed=1, logprobs=True
        )
        return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    with Server(models[kind]) as one, RankedServer(3, tmp_path, models[kind]) as ranks, ThreadPoolExecutor(7) as pool:
        expected = [ask(one, number)[0] for number in range(7)]
        assert [choices for choices, _ in pool.map(lambda number: ask(ranks, number), range(7))] == expected
        choices, cached = ask(ranks, 3)
        assert choices == expected[3] and cached > 320
        ranks.wait_until_idle()


def test_a_batch_on_ranks_does_all_its_rows_and_a_chat_changes_its_model(run, models, tmp_path):
    job = long_job(tmp_path, models["dense"], 30)
    run(*job, "-o", tmp_path / "single.csv")
    on_ranks(2, *job, "-o", tmp_path / "divided.csv")
    assert (tmp_path / "divided.csv").read_bytes() == (tmp_path / "single.csv").read_bytes()

    chat = ["-m", models["dense"], "-i", "--no-history", *ANSWER[2:]]
    lines = f"Hello\n/model {models['hybrid']}\nAgain\n".encode()
    divided = on_ranks(2, *chat, stdin=lines)
    assert divided.stdout == run(*chat, stdin=lines).stdout
    assert b"error" not in divided.stderr
    assert b"Ctrl-C ends the job" in divided.stderr


def test_a_rank_that_dies_ends_the_job_and_no_token_is_wrong(models, tmp_path):
    body = {"prompt": "Hi", "max_tokens": 4000, "ignore_eos": True, "seed": 1, "stream": True, "return_tokens": True}
    with Server(models["dense"]) as one:
        expected = [token for event in one.stream("/completion", **body) for token in event["tokens"]]
    with RankedServer(3, tmp_path, models["dense"]) as ranks:
        tokens = []
        with pytest.raises(httpx.TransportError), ranks.http.stream("POST", "/completion", json=body) as response:
            for count, event in enumerate(events_of(response)):
                tokens += event["tokens"]
                if count == 5:
                    ranks.signal_rank(1, signal.SIGKILL)
        assert ranks.process.wait(60) != 0
        assert 5 < len(tokens) < 4000 and tokens == expected[: len(tokens)]
        wait_until(lambda: re.search(r"rank 1 .* exited on signal 9", "".join(ranks.log)))


def test_a_server_drains_though_every_rank_gets_the_signal(models, tmp_path):
    body = {"prompt": "Hi", "max_tokens": 500, "ignore_eos": True, "stream": True}
    with RankedServer(2, tmp_path, models["dense"]) as ranks:
        with ranks.http.stream("POST", "/completion", json=body) as response:
            events = events_of(response)
            next(events)
            for rank in (1, 0):
                ranks.signal_rank(rank, signal.SIGTERM)
            assert list(events)[-1]["tokens_predicted"] == 500
        assert ranks.process.wait(60) == 0


def test_a_file_that_changes_under_a_later_rank_ends_the_job_with_its_reason(tiny_model, tmp_path):
    with RankedServer(2, tmp_path, tiny_model) as ranks:
        with open(tmp_path / "1" / "model.gguf", "ab") as file:
            file.write(b"more")
        with pytest.raises(httpx.TransportError):
            ranks.chat("Hi")
        assert ranks.process.wait(60) != 0
        wait_until(lambda: re.search("error: on rank 1 .* changed while it was in use", "".join(ranks.log)))


def test_a_picture_is_seen_on_ranks(run, seeing_model):
    flags = ["-m", seeing_model, "--image", ROOT / "docs" / "chat-page.png", "-p", "What is this?", *ANSWER[2:]]
    assert on_ranks(2, *flags).stdout == run(*flags, stdin=b"").stdout


def test_what_the_ranks_cannot_run_is_refused_in_one_line(models, tiny_model, tmp_path):
    def error(ranks, *arguments, status=1, **more):
        (line,) = re.findall(r"error: .*", on_ranks(ranks, *arguments, status=status, **more).stderr.decode())
        return line

    assert "2 ranks at most" in error(3, "-m", tiny_model, *ANSWER)
    assert "add ranks" in error(2, "-m", models["dense"], *ANSWER, "--ram", "50K")
    assert "use inference-x" in error(2, "bench", "-m", tiny_model, status=2)
    assert "--disk-cache" in error(2, "-m", tiny_model, "--serve", "--disk-cache", status=2)
    assert "convert --lora" in error(2, "-m", tiny_model, *ANSWER, "--lora", tmp_path / "absent", status=2)

    program, copy = in_own_folders(tmp_path, 2, tiny_model), tmp_path / "1" / "model.gguf"
    copy.unlink()
    assert re.search("on rank 1 .* there is no", error(2, "-m", OWN_COPY, *ANSWER, program=program))
    write_model(copy, seed=1)
    assert "is not the model that rank 0 has" in error(2, "-m", OWN_COPY, *ANSWER, program=program)


def test_only_the_mpi_program_needs_mpi(binary):
    libraries = [subprocess.check_output(["ldd", program], text=True) for program in (binary, MPI_BINARY)]
    assert ["libmpi" in each for each in libraries] == [False, True]
