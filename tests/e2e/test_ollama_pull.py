"""pull, run and rm with the names of Ollama's registry, and the other commands that Ollama's users type."""

import json
import shutil

import pytest

from mock_registry import MockRegistry, digest_of
from served import own_home
from tiny_folder import write_files
from tiny_gguf import write_model

GREEDY = ["--temp", 0, "-n", 12, "--ignore-eos"]


@pytest.fixture
def registry(tiny_model):
    mock = MockRegistry()
    mock.publish("tiny:latest", {"model": tiny_model, "license": "MIT"})
    yield mock
    mock.stop()


@pytest.fixture
def store(tmp_path):
    return tmp_path / ".cache" / "inference-x" / "ollama-1"


@pytest.fixture
def run(run, registry, tmp_path):
    variables = own_home(tmp_path) | registry.variables | {"OLLAMA_MODELS": None, "HF_HUB_OFFLINE": None}
    return lambda *arguments, **options: run(*arguments, env=variables, cwd=tmp_path, **options)


def blobs_in(store):
    return sorted(path.name for path in store.glob("blobs/*"))


def test_run_pulls_once_and_answers(run, registry, tiny_model):
    expected = run("-m", tiny_model, "-p", "a b\\\\n", *GREEDY).stdout
    assert run("run", "tiny", "a", "b\\n", *GREEDY).stdout == expected
    registry.stop()
    assert run("run", "TINY:latest", "a b\\n", *GREEDY).stdout == expected
    assert run("ls").stdout.splitlines()[1].split()[::3] == ["tiny:latest", "inference-x"]


def test_a_projector_layer_comes_and_goes_with_its_model(run, registry, tiny_model, tmp_path, store):
    projector = write_model(tmp_path / "projector", architecture="clip", metadata={"clip.projector_type": "mlp"})
    registry.publish("seeing:latest", {"model": tiny_model, "projector": projector})
    result = run("run", "seeing", "a", *GREEDY)
    assert result.stdout == run("-m", tiny_model, "-p", "a", *GREEDY).stdout
    assert "is not used: the image encoder mlp is not supported" in result.stderr
    assert "images are off" not in run("run", "seeing", "a", "--no-mmproj", *GREEDY).stderr
    assert digest_of(projector.read_bytes()).replace(":", "-") in blobs_in(store)
    run("rm", "seeing")
    assert blobs_in(store) == []


def test_a_projector_layer_of_a_known_kind_is_loaded(run, registry, tiny_model, tmp_path):
    projector = write_model(tmp_path / "projector", architecture="clip", metadata={"clip.projector_type": "gemma3"})
    registry.publish("seeing:latest", {"model": tiny_model, "projector": projector})
    assert "clip.vision." in run("run", "seeing", "a", *GREEDY).stderr  # it has none of an encoder's sizes
    assert "images are off" not in run("run", "seeing", "a", "--no-mmproj", *GREEDY).stderr


def test_a_cut_download_resumes(run, registry, tiny_model):
    registry.cuts = [100_000, 50_000]
    with open(run("pull", "tiny").stdout.strip(), "rb") as file:
        assert file.read() == tiny_model.read_bytes()
    assert "bytes=150000-" in [request.headers["Range"] for request in registry.cdn.requests]


def test_a_blob_that_does_not_match_its_digest_is_not_kept(run, registry, tiny_model, store):
    data = tiny_model.read_bytes()
    registry.blobs[digest_of(data)] = data[:-1] + b"?"
    assert "does not match its hash" in run("pull", "tiny", status=1).stderr
    assert digest_of(data)[7:] not in str(blobs_in(store)) and "tiny" not in run("ls").stdout
    run("rm", "tiny")
    assert blobs_in(store) == []


def test_a_digest_names_no_other_path(run, registry, store):
    manifest = json.loads(registry.manifests["library/tiny:latest"])
    manifest["layers"][1]["digest"] = "sha256:../../escape"
    registry.manifests["library/tiny:latest"] = json.dumps(manifest).encode()
    assert "must be a SHA-256" in run("pull", "tiny", status=1).stderr
    assert blobs_in(store) == []


def test_what_cannot_run_is_refused_before_its_weights_come(run, registry, tmp_path, store):
    registry.publish("novel:latest", {"model": write_model(tmp_path / "novel", "novel")})
    registry.publish("far:cloud", {"params": {}})
    assert "architecture novel is not supported" in run("pull", "novel", status=1).stderr
    assert "no GGUF weights" in run("pull", "far:cloud", status=1).stderr
    assert blobs_in(store) == []


def test_a_new_version_replaces_the_old_and_shared_blobs_stay(run, registry, tiny_model, tmp_path, store):
    registry.publish("ann/copy:a", {"model": tiny_model})
    run("pull", "tiny")
    old = run("pull", "ollama.com/ann/copy:a").stdout
    registry.publish("tiny:latest", {"model": write_model(tmp_path / "new", seed=1)})
    assert run("pull", "tiny").stdout != old
    assert len(blobs_in(store)) == 3  # two models and their one configuration; the licence is gone
    run("rm", "tiny")
    run("run", "ann/copy:a", "Hi", *GREEDY)
    run("rm", "ann/copy:a")
    assert blobs_in(store) == []


def test_what_ollama_has_is_neither_downloaded_nor_removed(run, registry, tmp_path, store):
    run("pull", "tiny")
    theirs = tmp_path / ".ollama" / "models"
    shutil.move(store, theirs)
    downloads = len(registry.cdn.requests)
    assert run("pull", "tiny").stdout.startswith(str(theirs))
    assert len(registry.cdn.requests) == downloads
    assert "is Ollama's; remove it there" in run("rm", "tiny", status=1).stderr
    assert len(blobs_in(theirs)) == 3


def test_short_names_and_typos(run, tmp_path):
    folder = tmp_path / ".lmstudio" / "models" / "pub" / "Small3-1B-GGUF"
    folder.mkdir(parents=True)
    for name in ("small3-1b-Q4_0", "small3.5-1b-Q8_0"):
        write_model(folder / f"{name}.gguf")
    assert "Using pub/Small3-1B-GGUF/small3-1b-Q4_0.gguf" in run("run", "q4_0", "Hi", *GREEDY).stderr
    assert "small3.5-1b-Q8_0" in run("-m", "small3.5", "-p", "Hi", *GREEDY).stderr
    assert "could be" in run("run", "1b", "Hi", status=1).stderr
    for command in (["run", "smal3.5", "Hi"], ["-m", "smal3.5", "-p", "Hi"], ["rm", "smal3.5"]):
        assert "did you mean pub/Small3-1B-GGUF/small3.5-1b-Q8_0.gguf?" in run(*command, status=1).stderr
    assert "there is no model named 'q4_0'" in run("rm", "q4_0", status=1).stderr


def test_with_no_arguments_it_shows_the_models_and_how_to_start(run):
    assert "inference-x run HuggingFaceTB/" in run().stdout
    run("pull", "tiny")
    assert all(words in run().stdout for words in ("tiny:latest", "inference-x run NAME", "inference-x serve"))


def test_rm_takes_no_name_for_another(run, registry, tiny_model):
    registry.publish("sized:4b", {"model": tiny_model})
    run("pull", "sized:4b"), run("pull", "tiny")
    for name in ("sized", "hf.co/tiny", "hf.co/library/tiny"):
        assert "no model named" in run("rm", name, status=1).stderr
    run("rm", "ollama.com/library/sized:4b", "TINY")
    assert "No models" in run("ls").stderr


def test_a_store_of_version_1_opens(run, registry, tiny_model, store):
    registry.stop()
    data = tiny_model.read_bytes()
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": digest_of(data), "size": len(data)}
    files = {
        "manifests/registry.ollama.ai/ann/kept/1b": json.dumps({"schemaVersion": 2, "layers": [layer]}).encode(),
        f"blobs/sha256-{digest_of(data)[7:]}": data,
    }
    write_files(store, files)
    assert run("run", "ann/kept:1b", "a", *GREEDY).stdout == run("-m", tiny_model, "-p", "a", *GREEDY).stdout
