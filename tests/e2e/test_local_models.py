"""list, rm and -m NAME, on the folders that Hugging Face, Ollama and LM Studio keep."""

import hashlib
import json
import shutil

import pytest

from mock_hub import REPO, MockHub
from served import Server
from tiny_folder import write_folder
from tiny_gguf import write_model


@pytest.fixture
def hub(tiny_model, tmp_path):
    files = {path.name: path.read_bytes() for path in write_folder(tmp_path / "source").iterdir()}
    mock = MockHub(files | {"tiny-Q4_0.gguf": tiny_model.read_bytes()})
    yield mock
    mock.stop()


@pytest.fixture
def run(run, hub, tmp_path):
    variables = hub.variables(tmp_path) | {"OLLAMA_MODELS": None}
    return lambda *arguments, **options: run(*arguments, env=variables, cwd=tmp_path, **options)


@pytest.fixture
def others(tmp_path):
    """Each name's model is titled with that name."""
    ollama, studio = tmp_path / ".ollama" / "models", tmp_path / ".lmstudio" / "models" / "pub" / "repo"
    for folder in (ollama / "blobs", studio):
        folder.mkdir(parents=True)
    manifests = {
        "small:latest": "registry.ollama.ai/library/small/latest",
        "small:1b": "registry.ollama.ai/library/small/1b",
        "ann/big:a": "registry.ollama.ai/ann/big/a",
        "ann/big:b": "registry.ollama.ai/ann/big/b",
        "hf.co/ann/other:Q4": "hf.co/ann/other/Q4",
    }
    for name, manifest in manifests.items():
        model = write_model(tmp_path / "model", metadata={"general.name": f"<{name}>"})
        digest = hashlib.sha256(model.read_bytes()).hexdigest()
        model.rename(ollama / "blobs" / f"sha256-{digest}")
        layers = [
            {"mediaType": f"application/vnd.ollama.image.{kind}", "digest": f"sha256:{digest}"}
            for kind in ("license", "model")
        ]
        (ollama / "manifests" / manifest).parent.mkdir(parents=True, exist_ok=True)
        (ollama / "manifests" / manifest).write_text(json.dumps({"schemaVersion": 2, "layers": layers}))
    (ollama / "manifests" / manifests["small:1b"]).with_name("broken").write_text("{")
    first = write_model(studio / "m.gguf", metadata={"general.name": "<studio>"}, shard_tensors=15)
    shutil.copy(first, studio / "mmproj-F16.gguf")
    return [*manifests, f"pub/repo/{first.name}"]


def listed(run):
    return sorted(line.split()[0] for line in run("list").stdout.splitlines()[1:])


def test_other_programs_models_are_listed_and_run_in_place(run, others):
    assert listed(run) == sorted(others)
    for name, title in {
        "small": "small:latest",
        "SMALL:1b": "small:1b",
        "hf.co/ann/other": "hf.co/ann/other:Q4",
        "pub/repo": "studio",
    }.items():
        assert f"<{title}>" in run("inspect", "-m", name).stdout
    assert "ann/big:a or ann/big:b" in run("inspect", "-m", "ann/big", status=1).stderr
    assert "Using pub/repo" in run("inspect", "-m", "repo").stderr
    assert "cannot open pu:" in run("inspect", "-m", "pu", status=1).stderr
    assert "no model named" in run("rm", "pub", status=1).stderr
    for name in ("small", "pub/repo"):
        assert "remove it there" in run("rm", name, status=1).stderr
    assert listed(run) == sorted(others)


def test_a_file_wins_over_a_name(run, others, tmp_path):
    write_model(tmp_path / "small", metadata={"general.name": "<mine>"})
    assert "<mine>" in run("inspect", "-m", "small").stdout


def test_rm_removes_what_we_downloaded_and_converted(run, hub, tmp_path):
    assert "No models" in run("list").stderr
    run("pull", REPO), run("pull", f"{REPO}:Q4_0")
    assert listed(run) == [REPO, f"{REPO}/tiny-Q4_0.gguf"]
    asked = len(hub.cdn.requests)
    run("inspect", "-m", REPO), run("inspect", "-m", f"{REPO}/tiny-Q4_0.gguf")
    assert len(hub.cdn.requests) == asked
    run("rm", REPO)
    assert listed(run) == [f"{REPO}/tiny-Q4_0.gguf"]
    run("rm", f"{REPO}/tiny-Q4_0.gguf")
    assert sum(path.stat().st_size for path in (tmp_path / ".cache").rglob("*") if not path.is_dir()) < 100
    assert "no model named" in run("rm", REPO, status=1).stderr


def test_a_quantization_runs_by_the_name_that_pulled_it(run, hub):
    path = run("pull", f"{REPO}:Q4_0").stdout.strip()
    assert (
        run("inspect", "-m", f"{REPO}:q4_0", "--ram", "1G").stdout == run("inspect", "-m", path, "--ram", "1G").stdout
    )
    assert f"{REPO}:Q6_K is not downloaded" in run("inspect", "-m", f"{REPO}:Q6_K", status=1).stderr


def test_rm_removes_an_interrupted_download(run, tmp_path):
    link = tmp_path / run("pull", f"{REPO}:Q4_0").stdout.strip()
    unfinished = link.resolve().rename(f"{link.resolve()}.incomplete")
    link.unlink()
    assert "Removed" in run("rm", REPO).stderr
    assert not unfinished.exists()


def test_rm_leaves_a_copy_that_another_program_fetched(run, tmp_path):
    blob = (tmp_path / run("pull", f"{REPO}:Q4_0").stdout.strip()).resolve()
    shutil.copy(blob, tmp_path / "again").replace(blob)
    assert "no record" in run("rm", REPO, status=1).stderr
    assert blob.exists()


def test_a_conversion_to_another_type_is_a_model_of_its_own(run, hub, tmp_path):
    with Server(None, env={name: value for name, value in hub.variables(tmp_path).items() if value}) as server:
        for name in (f"hf.co/{REPO}:Q8_0", f"hf.co/{REPO}:F16"):
            server.post("/api/pull", model=name, stream=False)
            server.post("/api/generate", model=name, prompt="a", stream=False, options={"num_predict": 1})
        assert [model["name"] for model in server.http.get("/api/ps").json()["models"]] == [REPO, f"{REPO}:F16"]
    assert listed(run) == [REPO, f"{REPO}:F16"]
    assert "F16" in run("inspect", "-m", f"{REPO}:F16").stdout
    run("rm", f"hf.co/{REPO}:Q8_0", status=1)
    run("rm", f"{REPO}:F16")
    assert listed(run) == [REPO]


def test_convert_takes_a_name(run, others, tmp_path):
    run("pull", REPO)
    run("convert", REPO, tmp_path / "out.gguf", "--type", "F32")
    assert "Q8_0" not in run("inspect", "-m", tmp_path / "out.gguf").stdout
    assert "has a Modelfile" in run("convert", "small", tmp_path / "out.gguf", status=1).stderr
