"""Before version 3 of the progress file, a seed gave another text. A run that mixes the two says so."""

import json
import shutil
from pathlib import Path

import pytest

from jobs import lines_of, objects_of
from tiny_gguf import write_fixed_model, write_model

PROMPTS, NOTE = "a\nb\nc\nd\ne\n", "The remaining rows are sampled differently"


@pytest.fixture
def begin_earlier(batch, tmp_path):
    def begin(name, contents, *flags):
        begun = batch(name, contents, "out.jsonl", *flags, "--limit", 2)
        path = tmp_path / "out.jsonl.progress"
        progress = json.loads(path.read_text())
        del progress["inverse_cdf_rows"]
        path.write_text(json.dumps(progress | {"version": 2}))
        return begun

    return begin


def test_each_resumption_says_so_once(batch, begin_earlier):
    begun = begin_earlier("in.txt", PROMPTS)
    for flags in (["--limit", 3], []):
        whole = batch("in.txt", None, "out.jsonl", *flags)
        assert batch.log.count(NOTE) == 1 and "wrote 2 of the rows" in batch.log
    assert whole.startswith(begun) and [row["prompt"] for row in objects_of(whole)] == PROMPTS.split()
    assert batch("in.txt", None, "out.jsonl") == whole and NOTE not in batch.log


@pytest.mark.parametrize("flags", [["--temp", 0], ["--top-k", 1], ["--choices", "yes,no"]], ids=str)
def test_a_run_that_draws_nothing_says_nothing(batch, begin_earlier, flags):
    begin_earlier("in.txt", PROMPTS, *flags)
    batch("in.txt", None, "out.jsonl", *flags)
    assert "Resuming after 2" in batch.log and NOTE not in batch.log


def test_the_model_may_be_greedy_by_default(batch, begin_earlier, tmp_path):
    model = write_model(tmp_path / "greedy.gguf", metadata={"general.sampling.temp": 0.0})
    begin_earlier("in.txt", PROMPTS, "-m", model)
    batch("in.txt", None, "out.jsonl", "-m", model)
    assert "Resuming after 2" in batch.log and NOTE not in batch.log


@pytest.mark.parametrize(("default", "own"), [(0, 1), (1, 0)])
def test_the_temperature_of_a_request_decides(batch, begin_earlier, default, own):
    body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": own}
    begin_earlier("in.jsonl", lines_of(*({"custom_id": name, "body": body} for name in "abc")), "--temp", default)
    batch("in.jsonl", None, "out.jsonl", "--temp", default)
    assert "Resuming after 2" in batch.log and (NOTE in batch.log) == (own > 0)


@pytest.mark.parametrize(("name", "is_mixed"), [("new.jsonl", False), ("mixed.jsonl", True)])
def test_progress_of_version_3_still_resumes(batch, tmp_path, name, is_mixed):
    """Both have three rows. The first two of mixed.jsonl were written with progress of version 2."""
    model = write_fixed_model(tmp_path / "model.gguf")
    shutil.copytree(Path(__file__).with_name("progress_v3"), tmp_path, dirs_exist_ok=True)
    begun = (tmp_path / name).read_bytes().decode()
    whole = batch("in.txt", PROMPTS, name, "-m", model)
    assert "Resuming after 3" in batch.log and (NOTE in batch.log) == is_mixed
    assert whole.startswith(begun) and len(objects_of(whole)) == 5


def test_a_masked_run_resumes_with_other_masks_and_says_so(batch, begin_earlier, tmp_path):
    sample = Path(__file__).parents[1] / "e2e/calibration_v1.gguf"
    flags = ["-m", write_fixed_model(tmp_path / "fixed.gguf"), "--sparsity", 0.3, "--calibration", sample]
    begun = begin_earlier("in.txt", PROMPTS, *flags)
    path = tmp_path / "out.jsonl.progress"
    progress = json.loads(path.read_text())
    progress["job"]["--calibration"] = "the hash of the masks that version 2 made"
    path.write_text(json.dumps(progress))
    assert batch("in.txt", None, "out.jsonl", *flags).startswith(begun)
    assert "Resuming after 2" in batch.log and "--sparsity masks other weights" in batch.log
