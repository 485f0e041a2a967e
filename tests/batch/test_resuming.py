"""Nothing is lost, done twice or overwritten."""

import fcntl
import json
import random
import resource
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from jobs import SLOWLY, long_job, objects_of, rows_done, table_of
from served import wait_until
from tiny_gguf import Sizes, write_fixed_model, write_model

ROWS, PROMPTS = 2000, "a\nb\nc\nd\ne\n"


@pytest.fixture(scope="module")
def job(tiny_model, tmp_path_factory):
    return long_job(tmp_path_factory.mktemp("job"), tiny_model, ROWS)


@pytest.fixture(scope="module")
def clean(run, job, tmp_path_factory):
    output = tmp_path_factory.mktemp("clean") / "out.csv"
    run(*job, "-o", output)
    rows = table_of(output.read_text())
    assert [row["id"] for row in rows] == list(map(str, range(ROWS)))
    assert {row["status"] for row in rows} == {"ok", "cut short", "error"}
    assert len({row["answer"] for row in rows}) > 0.9 * ROWS
    return output.read_bytes()


def test_killed_at_twenty_random_moments(run, binary, job, clean, tmp_path):
    """A pause stands in for slow rows, so that any machine has saved some before most kills, and not all."""
    output, rng, seen = tmp_path / "out.csv", random.Random(0), []
    for kill in range(20):
        with subprocess.Popen([binary, *job, "-o", output, *SLOWLY], stderr=subprocess.DEVNULL) as process:
            wait_until(lambda: kill != 5 or rows_done(output) > 0)  # noqa: B023
            time.sleep(rng.uniform(0, 0.1))
            process.send_signal(signal.SIGSTOP), time.sleep(0.26), process.send_signal(signal.SIGCONT)
            time.sleep(rng.uniform(0, 0.04))
            process.kill()
        seen.append(rows_done(output))
        if 0 < seen[-1] < ROWS:
            with output.open("ab") as file:
                file.write(b'7,"half a ro')
    assert seen == sorted(seen) and 0 < seen[5] < ROWS
    run(*job, "-o", output, "-np", 64, "-t", 2)
    assert output.read_bytes() == clean
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "out.csv.progress"]


def test_ctrl_c_and_a_full_disk_and_a_second_run(run, binary, job, clean, tmp_path):
    output = tmp_path / "out.csv"
    with subprocess.Popen([binary, *job, "-o", output, *SLOWLY], stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: rows_done(output) > 0)
        process.send_signal(signal.SIGSTOP)
        assert "another run is writing" in run(*job, "-o", output, status=1).stderr
        process.send_signal(signal.SIGINT), process.send_signal(signal.SIGCONT)
        assert "The same command goes on" in process.stderr.read()
    assert process.returncode == 130 and clean.startswith(output.read_bytes())

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(clean) - 1000,) * 2)

    full = subprocess.run(
        [binary, *job, "-o", output], preexec_fn=fill_the_disk, restore_signals=False, capture_output=True
    )
    assert full.returncode == 1 and b"free space" in full.stderr
    assert "Resuming after" in run(*job, "-o", output).stderr
    assert output.read_bytes() == clean


def test_shards_merge_into_the_single_run(run, job, clean, tmp_path):
    output = tmp_path / "out.csv"
    run(*job, "-o", output, "--shard", "2/3")
    error = run("merge", output, status=1).stderr
    assert "1334 of 2000 rows are missing: 1, 2, 4, 5, 7" in error and "shard 0/3, 1/3" in error
    assert not output.exists()
    run(*job, "-o", output, env={"SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 3})
    run(*job, "-o", output, env={"PMI_RANK": 1, "PMI_SIZE": 3})
    for _ in range(2):
        run("merge", output)
        assert output.read_bytes() == clean
    run("merge", "-o", tmp_path / "named.csv", *sorted(tmp_path.glob("out.*-of-3.csv"), reverse=True))
    assert (tmp_path / "named.csv").read_bytes() == clean
    assert "finished before" in run(*job, "-o", output, env={"SLURM_PROCID": 0, "SLURM_NTASKS": 3}).stderr


def test_merge_takes_empty_shards_and_refuses_strangers(run, batch, tmp_path):
    for index in range(3):
        batch("in.txt", "a\nb\n", "out.jsonl", "--shard", f"{index}/3", status=None)
    (tmp_path / "out.jsonl").write_text("mine")
    assert "not from a batch run" in run("merge", tmp_path / "out.jsonl", status=1).stderr
    run("merge", tmp_path / "out.jsonl", "--overwrite")
    assert (tmp_path / "out.jsonl").read_text() == batch("in.txt", None, "single.jsonl")
    batch("in.txt", None, "out.jsonl", "--shard", "1/3", "-s", 5, "--overwrite", status=None)
    assert "another --seed" in run("merge", tmp_path / "out.jsonl", status=1).stderr


def test_another_job_is_refused_and_named(batch, tmp_path):
    written = batch("in.txt", PROMPTS, "out.jsonl")
    other = write_model(tmp_path / "other.gguf", seed=1)
    for flags, name in [
        (["-m", other], "model"),
        (["--temp", 0], "--temp"),
        (["-sys", "x"], "-sys"),
        (["-ctk", "q8_0"], "-ctk"),
        (["--reasoning-effort", "low"], "--reasoning-effort"),
        (["--isa", "scalar"], "--isa"),
    ]:
        assert f"another {name};" in batch("in.txt", None, "out.jsonl", *flags, status=1)
    assert "another input" in batch("in.txt", PROMPTS + "f\n", "out.jsonl", status=1)
    assert batch("moved.txt", PROMPTS, "out.jsonl", "-np", 2) == written and "finished before" in batch.log
    assert batch("moved.txt", None, "out.jsonl", "-s", 1, "--overwrite") != written


def test_another_calibration_is_refused(run, batch, tmp_path):
    model = write_model(tmp_path / "model.gguf", sizes=Sizes(layers=1, width=256, ffn=256), tensor_type="Q8_0")
    for seed in (0, 1):
        (tmp_path / "text").write_text("".join(random.Random(seed).choices("abcdefgh ", k=1100)))
        run("calibrate", "-m", model, "-f", tmp_path / "text", "-o", tmp_path / f"{seed}.gguf", "-t", 1)
    flags = ["-m", model, "--sparsity", 0.3, "--calibration"]
    batch("in.txt", PROMPTS, "out.jsonl", *flags, "0.gguf")
    assert "another --calibration" in batch("in.txt", None, "out.jsonl", *flags, "1.gguf", status=1)
    assert "another --sparsity" in batch("in.txt", None, "out.jsonl", "-m", model, status=1)
    (tmp_path / "0.gguf").rename(tmp_path / "moved.gguf")
    written = batch("in.txt", None, "out.jsonl", *flags, "moved.gguf")
    assert "finished before" in batch.log

    progress = json.loads((tmp_path / "out.jsonl.progress").read_text())
    del progress["job"]["--calibration"], progress["is_array"]
    (tmp_path / "out.jsonl.progress").write_text(json.dumps(progress | {"version": 1}))
    assert batch("in.txt", None, "out.jsonl", *flags, "moved.gguf") == written


def test_an_output_named_json_is_an_array_at_every_stage(run, batch, tmp_path):
    lines = batch("in.txt", PROMPTS, "out.jsonl")
    whole = batch("in.txt", None, "whole.json")
    assert json.loads(whole) == objects_of(lines)
    assert json.loads(batch("in.txt", None, "out.json", "--limit", 2)) == objects_of(lines)[:2]
    with (tmp_path / "out.json").open("a") as file:
        file.write(',\n{"half a ro')
    assert batch("in.txt", None, "out.json") == whole and "Resuming after 2" in batch.log
    (tmp_path / "out.json").write_text(whole[:-3])  # killed while the bracket was off
    assert batch("in.txt", None, "out.json") == whole and "finished before" in batch.log
    (tmp_path / "out.json").write_text(whole + "a note")
    assert "was changed" in batch("in.txt", None, "out.json", status=1)


def test_shards_named_json_are_arrays_and_merge(run, tiny_model, batch, tmp_path):
    whole, lines = batch("in.txt", "a\nb\nc\nd\ne\nf\n", "whole.json"), batch("in.txt", None, "whole.jsonl")
    job = ["-m", tiny_model, "--batch", "in.txt", "-t", 1, "-n", 6]
    for index in range(2):
        run(*job, "-o", "out.json", "--shard", f"{index}/2", cwd=tmp_path)
    parts = sorted(tmp_path.glob("out.*-of-2.json"))
    assert [json.loads(part.read_text()) for part in parts] == [json.loads(whole)[index::2] for index in range(2)]
    run("merge", tmp_path / "out.json")
    run("merge", "-o", tmp_path / "out.jsonl", *parts)
    assert ((tmp_path / "out.json").read_text(), (tmp_path / "out.jsonl").read_text()) == (whole, lines)
    run(*job, "-o", "none.json", "--shard", "6/7", cwd=tmp_path)
    assert json.loads((tmp_path / "none.6-of-7.json").read_text()) == []


def test_a_file_that_is_not_ours_stays(batch, tmp_path):
    (tmp_path / "mine").write_text("mine")
    assert "not from a batch run" in batch("in.txt", PROMPTS, "mine", status=1)
    assert "is the input" in batch("in.txt", None, "./in.txt", "--overwrite", status=2)
    (tmp_path / "new.progress").write_text("{}")
    assert "not a batch's progress" in batch("in.txt", None, "new", status=1)
    assert not (tmp_path / "new").exists() and (tmp_path / "mine").read_text() == "mine"
    written = batch("in.txt", None, "out")
    for edited in (written + "a note\n", written.replace('"a"', '"A"'), written[:-5]):
        (tmp_path / "out").write_text(edited)
        assert "was changed" in batch("in.txt", None, "out", status=1)
        assert (tmp_path / "out").read_text() == edited
    (tmp_path / "out").unlink()
    assert batch("in.txt", None, "out") == written


def test_a_locked_output_is_left_alone(batch, tmp_path):
    batch("in.txt", PROMPTS, "out")
    with (tmp_path / "out").open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        assert "another run" in batch("in.txt", None, "out", "--overwrite", status=1)


def test_a_trial_gives_way_to_another_and_a_full_run_goes_on_from_it(batch):
    batch("in.txt", PROMPTS, "out.jsonl", "--limit", 3, "--temp", 2)
    tried = batch("in.txt", None, "out.jsonl", "--limit", 2)
    whole = batch("in.txt", None, "out.jsonl")
    assert "Resuming after 2" in batch.log and whole.startswith(tried) and len(objects_of(whole)) == 5
    assert "a trial would replace" in batch("in.txt", None, "out.jsonl", "--limit", 2, status=1)


def test_progress_of_version_1_still_resumes(batch, tmp_path):
    model = write_fixed_model(tmp_path / "model.gguf")
    shutil.copytree(Path(__file__).with_name("progress_v1"), tmp_path, dirs_exist_ok=True)
    begun = (tmp_path / "out.csv").read_text()
    flags = ["-m", model, "--prompt-template", "Is {text} good?", "--choices", "yes,no", "--temp", 0.5, "-s", 7]
    whole = batch("in.csv", None, "out.csv", *flags)
    assert "Resuming after 2" in batch.log and "line 3: 'text' is empty" in batch.log
    assert whole.startswith(begun) and [row["id"] for row in table_of(whole)] == ["1", "2", "3", "4"]


def test_json_lines_that_version_1_began_as_json_still_resume(batch, tmp_path):
    model = write_fixed_model(tmp_path / "model.gguf")
    shutil.copytree(Path(__file__).with_name("progress_v1"), tmp_path, dirs_exist_ok=True)
    begun = (tmp_path / "out.json").read_text()
    whole = batch(
        "in.csv", None, "out.json", "-m", model, "--prompt-template", "Is {text} good?", "--choices", "yes,no"
    )
    assert "Resuming after 2" in batch.log and "begun as JSON Lines" in batch.log
    assert whole.startswith(begun) and [row["id"] for row in objects_of(whole)] == ["1", "2", "3", "4"]


@pytest.mark.parametrize(
    "change",
    [
        {"shard": 5e85},
        {"shard": 2**32},
        {"shards": 2**32 + 1},
        {"bytes": -1},
        {"labels": {"no": 1e99}},
        {"inverse_cdf_rows": 6},
    ],
    ids=str,
)
def test_a_number_out_of_range_makes_progress_damaged(batch, tmp_path, change):
    whole, progress = batch("in.txt", PROMPTS, "out.csv"), tmp_path / "out.csv.progress"
    progress.write_text(json.dumps(json.loads(progress.read_text()) | change))
    assert "is damaged" in batch("in.txt", None, "out.csv", status=1)
    assert (tmp_path / "out.csv").read_bytes().decode() == whole
