"""Calibration, --sparsity and --fractal. Random weights show that they work, not how well."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from gguf_contents import Contents
from tiny_gguf import Sizes, write_fixed_model, write_model

SIZES = Sizes(layers=3, width=256, ffn=512)
KEY = "inference_x.calibration."
UNREAD = [3, 200, 511]
TEXT = " ".join(Path(__file__).with_name("tiny_gguf.py").read_text().split())[:1100]


def write(path, seed=0, tensor_type="Q8_0"):
    """Layer 1's FFN adds next to nothing, and three inputs of layer 0's down projection nothing at all."""
    rng = np.random.default_rng(seed)
    down = rng.normal(0, 512**-0.5, (256, 512))
    down[:, UNREAD] = 0
    tensors = {"blk.0.ffn_down.weight": down, "blk.1.ffn_down.weight": rng.normal(0, 1e-3, (256, 512))}
    tensors["blk.2.attn_q.weight"] = rng.normal(0.02, 1 / 16, (128, 256))
    return write_model(path, sizes=SIZES, tensor_type=tensor_type, seed=seed, tensors=tensors)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lossy")
    (folder / "text").write_text(TEXT)
    return folder


@pytest.fixture
def run(run, tmp_path):
    return lambda *arguments, **options: run(
        *arguments, env={"XDG_CACHE_HOME": tmp_path / "cache", "LLAMA_ARG_THREADS": 1}, **options
    )


@pytest.fixture(scope="module")
def calibrated(binary, folder):
    model = write(folder / "model.gguf")
    flags = ["-m", model, "-f", folder / "text", "-t", "1"]
    (folder / "report").write_bytes(subprocess.check_output([binary, "calibrate", *flags]))
    subprocess.check_output([binary, "perplexity", *flags, "-c", "256", "--kl-divergence-base", folder / "base"])
    return model


@pytest.fixture
def loss(run, folder, calibrated):
    def measure(*flags, model=calibrated):
        report = run("perplexity", "-m", model, "--kl-divergence-base", folder / "base", "--kl-divergence", *flags)
        return float(re.search(r"Mean KLD: (\S+)", report.stdout)[1])

    return measure


def weights_of(run, model, *flags):
    return json.loads(run("inspect", "-m", model, "--json", *flags).stdout)


def test_calibrate_finds_what_was_planted(calibrated, folder):
    keys = Contents(folder / "model.calibration.gguf").keys
    assert keys[KEY + "version"] == 2
    assert 10 * keys[KEY + "blk.1.down.losses"][20] < keys[KEY + "blk.2.down.losses"][20]
    assert 10 * keys[KEY + "blk.1.ffn_up.weight.sensitivity"] < keys[KEY + "blk.2.ffn_up.weight.sensitivity"]
    weights = Contents(calibrated)
    norms = np.linalg.norm(weights.values("blk.0.ffn_down.weight"), axis=0)
    assert np.flatnonzero(norms == 0).tolist() == UNREAD
    assert keys[KEY + "blk.0.down.saliency"] == pytest.approx(norms / np.sqrt(np.mean(norms**2)), rel=1e-4)
    for name in ("blk.2.attn_q.weight", "blk.0.ffn_down.weight"):
        first, second = np.linalg.svd(weights.values(name), compute_uv=False)[:2]
        assert keys[f"{KEY}{name}.cliff"] == pytest.approx(first / second, rel=0.02)
    rows = re.findall(r"\| --sparsity .* \| ([\d.]+) \| [\d.]+% \|", (folder / "report").read_text())
    assert len(rows) == 3 and float(rows[0]) < float(rows[-1])


def test_more_sparsity_loses_more_and_the_idle_layer_goes_first(loss):
    little, some, most = (loss("--sparsity", share) for share in (0.25, 0.6, 0.9))
    assert 0 < 5 * little < some < most / 2


def test_a_masked_answer_is_the_same_in_any_chunks_and_threads(run, calibrated):
    def answer(*flags):
        return run("-m", calibrated, "-p", TEXT[:90], "-n", 60, "-s", 1, "--ignore-eos", *flags, stdin=b"").stdout

    expected = answer("--sparsity", 0.7)
    assert answer("--sparsity", 0.7, "-ub", 1, "-t", 3, "--no-repack") == expected != answer()


def test_the_options_calibrate_first_and_only_once(run, tmp_path):
    model = write_model(tmp_path / "model.gguf", tensor_type="Q8_0")
    for flag in (["--sparsity", 0.3], ["--fractal", 0.01]):
        notes = [run("inspect", "-m", model, *flag).stderr for _ in range(2)]
        assert ["no calibration yet" in note for note in notes] == [True, False]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "model.gguf"]
    (cached,) = tmp_path.glob("cache/**/masks.gguf")
    whole = cached.read_bytes()
    cached.write_bytes(whole[:200])
    assert "For --sparsity" in run("inspect", "-m", model, "--sparsity", 0.3).stderr
    assert cached.read_bytes() == whole
    assert "is a calibration" in run("-m", cached, "-p", "a", status=1).stderr


def test_what_cannot_be_masked_says_so(run, tiny_model, tmp_path):
    assert "ffn_down in F32 cannot be masked" in run("-m", tiny_model, "-p", "a", "--sparsity", 0.3, status=1).stderr
    mixture = write_model(tmp_path / "m.gguf", sizes=Sizes(experts=4, experts_used=2), tensor_type="Q8_0")
    assert "its FFNs are experts" in run("bench", "-m", mixture, "--sparsity", 0.3, status=1).stderr
    tensors = weights_of(run, mixture, "--fractal", 10)["tensors"]
    assert {t["type"] for t in tensors if "_exps" in t["name"]} == {"Q4_0"}


def test_a_sidecar_of_another_model_or_a_damaged_one_is_refused(run, calibrated, folder, tmp_path):
    sidecar, good = tmp_path / "model.calibration.gguf", (folder / "model.calibration.gguf").read_bytes()

    def refusal(contents):
        sidecar.write_bytes(contents)
        error = run("inspect", "-m", tmp_path / "model.gguf", "--sparsity", 0.3, status=1).stderr
        assert f"make a new one with `inference-x calibrate -m {tmp_path / 'model.gguf'}`" in error
        return error

    write(tmp_path / "model.gguf", seed=1)
    assert "another model" in refusal(good)
    shutil.copy(calibrated, tmp_path)
    middle = good.index(b"blk.1.down.saliency") + 100
    assert "damaged" in refusal(good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :])
    assert "no calibration" in refusal(calibrated.read_bytes())
    for broken in (b"", good[:middle]):
        refusal(broken)
    run("calibrate", "-m", tmp_path / "model.gguf", "-f", folder / "text")
    assert sidecar.read_bytes() == good


@pytest.mark.parametrize("version", [1, 2])
def test_a_sidecar_of_each_version_opens_and_gives_a_mask(run, folder, tmp_path, version):
    model = write_fixed_model(tmp_path / "model.gguf")
    sample = ["--calibration", Path(__file__).with_name(f"calibration_v{version}.gguf"), "--sparsity", 0.5]
    result = run("-m", model, *sample, "--fractal", 1, "-p", "a", "-n", 0)
    assert "fractal precision" in result.stderr and "no calibration yet" not in result.stderr
    scoring = ["perplexity", "-m", model, "-f", folder / "text", "-c", 256]
    assert run(*scoring, *sample).stdout != run(*scoring).stdout


def test_one_goal_chooses_both_the_types_and_the_masks(run, calibrated):
    def chosen(goal, *flags):
        result = run("inspect", "-m", calibrated, "--json", "--fractal", goal, *flags)
        losses = [float(loss) for loss in re.findall(r"predicted KL divergence of (\S+)", result.stderr)]
        return sum(tensor["bytes"] for tensor in json.loads(result.stdout)["tensors"]), losses

    size, (of_types, of_masks) = chosen(0.05, "--sparsity", "auto")
    assert of_types > 0 and of_masks > 0 and 0.045 < of_types + of_masks <= 0.0501
    assert size >= chosen(0.05)[0]
    (larger, gently), (smaller, harshly) = (chosen(goal, "--sparsity", "auto") for goal in ("1300K", "900K"))
    assert smaller <= 900 * 1024 < larger <= 1300 * 1024 and gently[1] < harshly[1]
    assert "--fractal" in run("inspect", "-m", calibrated, "--sparsity", "auto", status=2).stderr


def test_floats_can_be_masked_once_fractal_has_quantized_them(run, tmp_path):
    model = write(tmp_path / "model.gguf", tensor_type="F16")
    assert "a token skips" in run("inspect", "-m", model, "--fractal", "--sparsity", 0.3).stderr


def test_an_embedded_calibration_serves_and_does_not_survive_conversion(run, loss, calibrated, folder, tmp_path):
    copy = tmp_path / "copy.gguf"
    run("calibrate", "-m", calibrated, "-f", folder / "text", "--embed", "-o", copy)
    assert Contents(copy).stored() == Contents(calibrated).stored()
    assert loss("--sparsity", 0.6, model=copy) == loss("--sparsity", 0.6)
    run("convert", copy, tmp_path / "q4.gguf", "--type", "Q4_0", "--imatrix", copy)
    assert not [key for key in Contents(tmp_path / "q4.gguf").keys if key.startswith(KEY)]


def test_calibrate_overwrites_no_model_and_needs_enough_text(run, calibrated, tiny_model, tmp_path):
    assert "is the input" in run("calibrate", "-m", calibrated, "-o", calibrated, status=2).stderr
    assert "is a model" in run("calibrate", "-m", calibrated, "-o", tiny_model, status=2).stderr
    assert "at least 1024 tokens" in run("calibrate", "-m", calibrated, "-f", "-", stdin="Hello", status=1).stderr


def test_a_precision_map_meets_its_size_and_beats_one_format_throughout(run, loss, calibrated, tmp_path):
    run("convert", calibrated, tmp_path / "uniform.gguf", "--type", "Q4_K_M")
    size = sum(tensor["bytes"] for tensor in weights_of(run, tmp_path / "uniform.gguf")["tensors"])
    goal = f"{size / 1024}K"
    tensors = {tensor["name"]: tensor for tensor in weights_of(run, calibrated, "--fractal", goal)["tensors"]}
    assert 0.97 * size < sum(tensor["bytes"] for tensor in tensors.values()) <= size
    assert tensors["blk.1.ffn_up.weight"]["type"] == "Q2_K"
    assert loss("--fractal", goal) < loss(model=tmp_path / "uniform.gguf")
    run("convert", calibrated, tmp_path / "saved.gguf", "--type", f"fractal:{goal}")
    assert loss(model=tmp_path / "saved.gguf") == loss("--fractal", goal)
    assert "still" in run("inspect", "-m", calibrated, "--fractal", "10K", status=1).stderr


def test_fractal_fits_a_budget_that_the_file_does_not(run, calibrated):
    flags = ["-c", 64, "--ram", "1800K"]
    assert "problem" in weights_of(run, calibrated, *flags)["plan"]
    assert "problem" not in weights_of(run, calibrated, *flags, "--fractal")["plan"]


def test_maps_are_cached_and_the_oldest_are_dropped(run, calibrated, tmp_path):
    def maps_after(goal):
        run("inspect", "-m", calibrated, "--fractal", goal)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/**/map-*.gguf")}

    first = maps_after("1500K")
    assert len(first) == 1 and maps_after("1500K") == first
    last = [maps_after(f"{size}K") for size in (1400, 1300, 1200)][-1]
    assert len(last) == 3 and not first.keys() & last.keys()


def test_auto_gives_a_richer_query_a_fuller_map(run, calibrated):
    def predicted_loss(*flags, **options):
        notes = run("-m", calibrated, "--fractal", "auto", "-n", 0, *flags, **options).stderr
        return float(re.search(r"predicted KL divergence of (\S+)", notes)[1])

    rich = "".join(map(chr, range(33, 127)))
    assert predicted_loss("-p", "Hi") > 2 * predicted_loss("-p", rich, "--no-escape")
    assert predicted_loss("-i", stdin="\nHi\nAgain\n") == predicted_loss("-p", "Hi")


def test_a_wrong_importance_matrix_is_refused(run, calibrated, folder, tiny_model, tmp_path):
    def refusal(model, matrix):
        return run("convert", model, tmp_path / "out.gguf", "--type", "Q4_0", "--imatrix", matrix, status=1).stderr

    assert "give this model's own" in refusal(tiny_model, folder / "model.calibration.gguf")
    assert "no importance matrix" in refusal(calibrated, calibrated)
    assert "no importance matrix" in refusal(calibrated, folder / "text")
