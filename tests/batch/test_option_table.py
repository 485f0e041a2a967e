"""Progress files store settings by the option table's names and spellings, which therefore must not change.

An earlier version, which had no such table, wrote the files in progress_v2/: each is a job below, run with `--limit 2`.
"""

import json
import shutil
from pathlib import Path

import pytest

from jobs import objects_of
from tiny_gguf import write_fixed_model

JOBS = {
    "plain": "",
    "sampling": """--temp -0.5; --top-k 7; --top-p 0.9; --min-p 0.01; --repeat-penalty 1.1; --repeat-last-n -1;
        --presence-penalty 0.3; --frequency-penalty 1e-5; --seed 9007199254740993; --ignore-eos""",
    "model": """-c 256; -ctk q8_0; -ctv bf16; --isa scalar; --rope-scaling yarn; --rope-freq-base 1e6;
        --rope-freq-scale 0.3; --yarn-orig-ctx 128; --yarn-ext-factor 0; --yarn-attn-factor 1.5; --yarn-beta-fast 16;
        --yarn-beta-slow 2""",
    "template": """-sys Hello; --chat-template llama3; --chat-template-kwargs {"a":1}; --reasoning on;
        --reasoning-effort low; --reasoning-budget 3; --reasoning-preserve; -j {"const":1}""",
    "grammar": '--grammar root::="a"; -n -1; --rope-scale 3; --reasoning-effort none; --no-reasoning-preserve',
    "defaults": """--temp 0.8; --presence-penalty 0; --frequency-penalty 0; --seed 0; -c 0; -ctk f16; --typical 1;
        --reasoning-budget -1; --reasoning-format deepseek""",
}


def settings_of(job):
    return [each.split() for each in JOBS[job].split(";") if each]


@pytest.fixture
def resume(batch, tmp_path):
    model = write_fixed_model(tmp_path / "model.gguf")
    shutil.copytree(Path(__file__).with_name("progress_v2"), tmp_path, dirs_exist_ok=True)
    for path in tmp_path.glob("*.progress"):  # a trial would give way to another job, and not refuse it
        path.write_text(json.dumps(json.loads(path.read_text()) | {"is_trial": False}))

    def resume_job(job, settings, status=0):
        flags = [word for setting in settings for word in setting]
        return batch("in.txt", "a\nb\nc\n", f"{job}.jsonl", "-m", model, *flags, status=status)

    return resume_job


@pytest.mark.parametrize("job", JOBS)
def test_progress_of_version_2_still_resumes(resume, batch, tmp_path, job):
    begun = (tmp_path / f"{job}.jsonl").read_text()
    whole = resume(job, settings_of(job))
    assert "Resuming after 2" in batch.log
    assert whole.startswith(begun) and len(objects_of(whole)) == 3
    assert ("sampled differently" in batch.log) == (job != "sampling")  # whose temperature is below 0


@pytest.mark.parametrize("job", ["sampling", "model", "template"])
def test_a_setting_that_is_added_or_dropped_is_noticed(resume, job):
    settings = settings_of(job)
    for setting in settings:
        if setting == ["-ctv", "bf16"]:  # which means the default
            continue
        refusal = f"another {setting[0]};"
        assert refusal in resume("plain", [setting], status=1)
        assert refusal in resume(job, [other for other in settings if other != setting], status=1)


def test_a_setting_that_is_not_named_counts_as_its_default(resume):
    assert "another --presence-penalty;" in resume("defaults", [["--temp", 0.8, "--presence-penalty", 1]], status=1)
    assert "another --temp;" in resume("defaults", [], status=1)  # the model may have a default of its own
    assert "another --typical;" in resume("plain", [["--typical", 0.5]], status=1)  # newer than these files
    resume("defaults", [["--temp", 0.8]])
    resume("plain", [setting for setting in settings_of("defaults") if setting[0] != "--temp"])
