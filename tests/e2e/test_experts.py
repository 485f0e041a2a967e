"""Models whose experts do not fit their budget."""

import json
import os
import re
import shutil
import subprocess

import pytest

import kimi_shape
from tiny_gguf import Sizes, write_model

SIZES = Sizes(layers=3, width=256, ffn=256, experts=32, experts_used=3)
SMALL = ["-c", 128, "-ub", 16, "-t", 1]
BUDGET = 7 << 20
ON_DISK = [*SMALL, "--ram", "7M"]
ANSWER = ["-p", "Once upon a time, far away", "-n", 40, "--ignore-eos", "-s", 1]


@pytest.fixture(scope="module")
def mixture(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("mixture") / "model.gguf", sizes=SIZES, tensor_type="Q8_0")


def plan_of(run, model, *flags):
    return json.loads(run("inspect", "-m", model, "--json", *flags).stdout)["plan"]


def test_the_text_depends_on_neither_the_budget_nor_prefetching(run, mixture):
    resident = run("-m", mixture, *SMALL, *ANSWER, stdin=b"")
    assert len(set(resident.stdout)) > 10
    assert b"experts:" not in resident.stderr
    for prefetch in ("on", "off", "auto"):
        result = run("-m", mixture, *ON_DISK, "--expert-prefetch", prefetch, *ANSWER, stdin=b"")
        assert result.stdout == resident.stdout
        assert re.search(rb"experts: \d+% in memory, .* from disk a token", result.stderr)
        assert (b"predicted" in result.stderr) == (prefetch != "off")


def test_the_plan_fills_the_budget_and_keeps_to_it(run, mixture):
    assert not plan_of(run, mixture)["experts"]["on_disk"]
    plan = plan_of(run, mixture, *ON_DISK)
    assert plan["experts"]["on_disk"]
    parts = ("weights_bytes", "workspace_bytes", "kv_bytes_at_full_context")
    assert 0.95 * BUDGET < sum(plan[part] for part in parts) + plan["experts"]["cache_bytes"] <= BUDGET


def test_a_larger_budget_reads_less(run, mixture):
    def row(ram):
        flags = ["--ram", ram, "--expert-prefetch", "off", "-p", 0, "-n", 60, "-r", 1, "-t", 1, "-o", "json"]
        return json.loads(run("bench", "-m", mixture, *flags).stdout)[0]

    small, large = row("4M"), row("16M")
    every_miss = plan_of(run, mixture)["experts"]["bytes_per_token"]
    assert small["expert_hit_rate"] + 0.3 < large["expert_hit_rate"]
    assert large["disk_bytes_per_token"] == pytest.approx(every_miss * (1 - large["expert_hit_rate"]))


@pytest.mark.skipif(not shutil.which("fincore"), reason="fincore, from util-linux, is absent")
def test_the_file_does_not_stay_in_the_page_cache(run, mixture):
    def cached():
        return int(subprocess.check_output(["fincore", "--bytes", "--noheadings", "--output", "RES", mixture]))

    with mixture.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        if cached() > 0:
            pytest.skip("this file system lives in the page cache")
        file.read()
    assert cached() > mixture.stat().st_size * 0.9  # the kernel may take a few pages back at any time
    run("-m", mixture, *ON_DISK, *ANSWER, stdin=b"")
    assert cached() < BUDGET / 3


def test_a_budget_that_is_too_small_is_refused_with_the_size_that_would_do(run, mixture):
    error = run("-m", mixture, *SMALL, "--ram", "1M", *ANSWER, status=1).stderr
    needed = float(re.search(r"needs (\S+) MiB of memory with its experts on disk", error)[1])
    run("-m", mixture, *SMALL, "-c", 64, "--ram", f"{needed + 0.1}M", "-no-cnv", *ANSWER[:2], "-n", 2, stdin=b"")


@pytest.mark.parametrize(
    ("flags", "message"),
    [(ON_DISK, "has shrunk while it was in use"), ([*SMALL, "--no-repack"], "a model file shrank")],
)
def test_a_file_that_shrinks_ends_in_a_message(binary, mixture, tmp_path, flags, message):
    model = shutil.copy(mixture, tmp_path)
    command = [binary, "bench", "-m", model, *map(str, flags[2:]), "-p", "0", "-n", "50", "-r", "1000"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        assert "kernels" in process.stderr.readline()
        os.truncate(model, mixture.stat().st_size // 2)
        # Between two steps it is noticed before anything is read.
        assert re.search(f"{message}|changed while it was in use", process.stderr.read())
    assert process.returncode == 1


def test_kimi_k2_is_planned_without_loading(run, tmp_path):
    shards = kimi_shape.write_shards(tmp_path)
    plan = plan_of(run, shards[4], "--ram", "64G", "-c", 32768)
    experts = sum(kimi_shape.size_of(kind, shape) for name, kind, shape in kimi_shape.tensors() if "_exps" in name)
    assert "problem" not in plan
    assert plan["experts"]["bytes"] == experts == 48 * plan["experts"]["bytes_per_token"]
    assert plan["kv_bytes_per_token"] == 61 * 576 * 2
    assert "48 times less than all" in run("inspect", "-m", shards[0], "--ram", "64G").stdout
    assert "with its experts on disk" in run("-m", shards[0], "--ram", "4G", "-p", "Hi", status=1).stderr
    shards[7].unlink()
    assert shards[7].name in run("inspect", "-m", shards[0], status=1).stderr
