"""Batch runs over pictures."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from jobs import lines_of, objects_of, table_of
from tiny_projector import damaged_picture, image_part, picture, write_projector

DOC = Path(__file__).resolve().parents[2] / "docs" / "batch.md"


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    folder.mkdir()
    files = {"a.jpg": picture(1, "JPEG"), "b, too.png": picture(2), "c.webp": picture(3, "WEBP")}
    for name, file in (files | {"d.png": damaged_picture(), "notes.txt": b"Hello"}).items():
        (folder / name).write_bytes(file)
    return folder


@pytest.fixture
def seeing(batch, seeing_model, photos):
    """The input lies among the photos, and the run starts outside."""

    def run_seeing(names, output, *flags, **options):
        flags = ["-m", seeing_model, "--temp", 0, "--prompt-template", "What?", "--image", "{file}", *flags]
        rows = "".join(f"{number};{name}\n" for number, name in enumerate(names))
        return batch("photos/in.csv", "id;file\n" + rows, output, *flags, **options)

    return run_seeing


def test_the_docs_caption_a_folder(binary, run, seeing_model, photos, tmp_path):
    script = re.search(r"## Captioning a folder of pictures.*?```sh\n(.*?)```", DOC.read_text(), re.DOTALL)[1]
    (tmp_path / "inference-x").symlink_to(binary)
    script, replaced = re.subn(r"-hf \S+", f"-m {seeing_model} -t 1 --temp 0", script)
    assert replaced == 1
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True, env={"PATH": os.environ["PATH"]}, timeout=120)
    rows = table_of((tmp_path / "captions.csv").read_bytes().decode())
    assert [row["file"] for row in rows] == [f"photos/{path.name}" for path in sorted(photos.iterdir())]
    assert [row["status"] == "error" for row in rows] == [False, False, False, True, True]
    assert len({row["answer"] for row in rows[:3]}) == 3


def test_rows_see_what_the_terminal_and_request_lines_do(seeing, batch, run, seeing_model, photos):
    rows = objects_of(seeing(["a.jpg", photos / "c.webp"], "out.jsonl", "--grammar", "root ::= [a-z]+"))
    flags = ["-m", seeing_model, "--temp", 0, "--grammar", "root ::= [a-z]+"]
    for row in rows:
        assert run(*flags, "-n", 6, "-p", "What?", "--image", photos / row["file"]).stdout.strip() == row["answer"]
    content = [image_part((photos / "a.jpg").read_bytes()), {"type": "text", "text": "What?"}]
    body = {"messages": [{"role": "user", "content": content}]}
    assert objects_of(batch("chats.jsonl", lines_of(body), "chats.out.jsonl", *flags))[0]["answer"] == rows[0]["answer"]
    reply = objects_of(batch("in.jsonl", lines_of({"custom_id": "1", "body": body}), "replies.jsonl", *flags))[0]
    assert reply["response"]["body"]["choices"][0]["message"]["content"] == rows[0]["answer"]


@pytest.mark.parametrize("flags", [[], ["--choices", "cat,car,dog"]], ids=str)
def test_a_bad_picture_fails_only_its_row(seeing, flags):
    rows = table_of(seeing(["d.png", "a.jpg", "absent.png", "", ".", "notes.txt", "c.webp"], "out.csv", *flags), ";")
    causes = ["cannot be read as PNG", "", "cannot open", "'file' is empty", "not a regular", "not an image", ""]
    for row, cause in zip(rows, causes, strict=True):
        assert cause in row["error"] and (row["status"] == "error") == bool(cause)
    assert not flags or rows[1]["probability"] != rows[6]["probability"]


def test_resuming_notices_another_encoder(seeing, batch, seeing_model, tmp_path):
    names = ["a.jpg", "c.webp"]
    first = seeing(names, "out.csv")
    assert "--mmproj" in seeing(names, "out.csv", "--mmproj", write_projector(tmp_path / "other.gguf", 1), status=1)
    assert "--image" in seeing(names, "out.csv", "--image", "a.jpg", status=1)
    assert seeing(names, "out.csv", "--mmproj", write_projector(tmp_path / "same.gguf")) == first

    # An earlier release recorded no encoder.
    progress = json.loads((tmp_path / "out.csv.progress").read_text())
    del progress["job"]["--mmproj"]
    (tmp_path / "out.csv.progress").write_text(json.dumps(progress))
    assert seeing(names, "out.csv") == first

    text = batch("in.txt", "Hello\n", "text.jsonl", "-m", seeing_model)
    assert batch("in.txt", None, "text.jsonl", "-m", seeing_model, "--no-mmproj") == text


def test_what_is_refused_before_any_row(seeing, photos, tmp_path):
    assert "reads only text" in seeing(["a.jpg"], "out.csv", "--no-mmproj", status=1)
    assert "no column 'other'" in seeing(["a.jpg"], "out.csv", "--image", "{other}", status=2)
    assert "is a picture" in seeing(["a.jpg"], "photos/a.jpg", "--overwrite", status=2)
    assert (photos / "a.jpg").read_bytes() == picture(1, "JPEG")


def test_a_trial_shows_where_the_picture_is(seeing, batch):
    seeing(["a.jpg"], "out.csv", "--limit", 1)
    assert "<global-img>[4 image tokens]<fake_token_around_image>What?" in batch.log


def test_memory_does_not_grow_with_the_pictures(binary, seeing_model, tmp_path):
    (tmp_path / "large.png").write_bytes(picture(1) + bytes(1 << 20))

    def peak_kib(rows):
        (tmp_path / "in.csv").write_text("prompt\n" + "What?\n" * rows)
        flags = ["--batch", "in.csv", "-o", f"{rows}.csv", "--image", "large.png", "-n", "1", "-t", "1", "-np", "4"]
        # The sanitizers hold on to what is freed.
        env = os.environ | {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=1"}
        with subprocess.Popen([binary, "-m", seeing_model, *flags], cwd=tmp_path, env=env) as process:
            _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    assert peak_kib(400) < peak_kib(20) + (100 << 10)
