"""Each kind of image encoder gives Transformers' logits, whoever converted it."""

import functools
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from respelled import with_the_tokenizer_of
from seeing import Answered, kl_divergences, our_log_probabilities, their_answer, user
from vision_models import VISION_MODELS, as_ollama_reads_it, as_published, save_vision_model

# Their converter needs these settings where the publishers have them, and Transformers does not save them there.
AS_PUBLISHED = {"qwen3_5": {"full_attention_interval": 2}, "gemma4-large": {"num_global_key_value_heads": 1}}
AS_PUBLISHED["gemma4_unified"] = AS_PUBLISHED["gemma4-large"]


@dataclass
class Case:
    folder: Path
    chats: list[Answered]

    def largest_difference(self, model, **options):
        found = our_log_probabilities(model, self.chats, **options)
        return max(
            np.abs(ours - theirs.log_probabilities).max() for ours, theirs in zip(found, self.chats, strict=True)
        )


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Blotches of colour with fine noise: a wide one that LFM2 cuts into tiles, and a small, tall one."""
    rng, folder = np.random.default_rng(0), tmp_path_factory.mktemp("pictures")
    for name, (width, height) in {"wide.png": (1010, 590), "tall.png": (150, 333)}.items():
        blotches = Image.fromarray(rng.integers(0, 216, (9, 11, 3), np.uint8)).resize((width, height))
        Image.fromarray(np.asarray(blotches) + rng.integers(0, 40, (height, width, 3), np.uint8)).save(folder / name)
    return folder / "wide.png", folder / "tall.png"


@pytest.fixture(scope="module")
def case(tmp_path_factory, llama_cpp_source, pictures):
    wide, tall = pictures

    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp("vision") / name
        model, processor = save_vision_model(folder, VISION_MODELS[name], llama_cpp_source / "models/templates")
        reads_strings = VISION_MODELS[name].template.endswith(".jinja")
        system = {"role": "system", "content": "Look." if reads_strings else user("Look.")["content"]}
        # In the second, Mistral's template moves the image before the text.
        questions = [user("Is", wide, "as tall as", tall, "?"), user("And this?", tall)]
        return Case(folder, [their_answer(model, processor, [system, question], 4) for question in questions])

    return make


@pytest.mark.parametrize("name", VISION_MODELS)
def test_our_conversion(convert, case, name):
    model = convert(case(name).folder)
    assert case(name).largest_difference(model) < 0.02
    # Chunks of prefill end inside images, unless those see themselves whole, and no bit changes.
    whole, chunked = (our_log_probabilities(model, case(name).chats, batch=batch) for batch in (512, 37))
    assert all(np.array_equal(a, b) for a, b in zip(whole, chunked, strict=True))


@pytest.mark.parametrize("name", VISION_MODELS)
def test_eight_bits_stay_close(convert, case, name):
    chats = case(name).chats
    found = our_log_probabilities(convert(case(name).folder), chats, mmproj_precision="int8")
    divergence = max(kl_divergences(a.log_probabilities, b).mean() for a, b in zip(chats, found, strict=True))
    assert 1e-7 < divergence < 0.01


@pytest.mark.parametrize("name", VISION_MODELS)
def test_llama_cpps_conversion(convert, their_converter, case, name, tmp_path):
    folder = as_published(case(name).folder, tmp_path / name)
    ours = convert(folder)
    assert case(name).largest_difference(ours) < 0.02
    flags = ["--outtype", "f32", *["--no-mtp"] * (name == "qwen3_5")]
    model = their_converter(folder, tmp_path / "model.gguf", flags, ours, AS_PUBLISHED.get(name))
    projector = their_converter(folder, tmp_path / "encoder.gguf", ["--outtype", "f32", "--mmproj"])
    assert case(name).largest_difference(model, mmproj=str(projector), mmproj_precision="f32") < 0.02


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl", "qwen3_5", "gemma4-small", "gemma4-large", "pixtral"])
def test_ollamas_conversion(convert, ollama, case, name, tmp_path):
    folder = as_published(case(name).folder, tmp_path / name)
    ours = convert(folder)
    as_ollama_reads_it(folder)
    # Ollama also leaves out the chat template, and a made-up vocabulary does not tell which built-in one to take.
    converted = with_the_tokenizer_of(ours, ollama.create("seeing", f"FROM {folder}"), tmp_path / "ollamas.gguf")
    assert case(name).largest_difference(converted, mmproj_precision="f32") < 0.05  # its weights are F16


@pytest.mark.parametrize("name", ["gemma3", "qwen3_vl", "pixtral"])
def test_llama_cpp_runs_our_conversion(convert, llama_cpp, case, pictures, name):
    model = convert(case(name).folder)
    flags = ["--mmproj", model.with_name("mmproj-model.gguf"), "--image", pictures[1], "--chat-template", "chatml"]
    assert "image decoded" in llama_cpp("llama-mtmd-cli", "-m", model, *flags, "-p", "a", "-n", 1, "-v").stderr


def test_another_models_encoder_is_refused_if_named_and_passed_over_if_found(run, convert, case):
    model, other = (convert(case(name).folder) for name in ("gemma3", "pixtral"))
    shutil.copy(other.with_name("mmproj-model.gguf"), model.parent)
    assert "images are off" in run("-m", model, "-p", "a", "-n", 1).stderr
    named = run("-m", model, "--mmproj", other.with_name("mmproj-model.gguf"), "-p", "a", status=1)
    assert "use this model's own mmproj file" in named.stderr


@pytest.mark.parametrize("name", ["lfm2", "qwen3_vl", "gemma4-small", "pixtral"])
def test_image_max_tokens_bounds_a_picture_of_any_shape(run, convert, case, tmp_path, name):
    model = convert(case(name).folder)

    def prompt_tokens(*flags):
        result = run("-m", model, "-p", "a", "-n", 1, "--image-max-tokens", 40, *flags)
        return int(re.search(r"prompt: (\d+) tokens", result.stderr)[1])

    text = prompt_tokens()
    for size in [(1, 1), (640, 480), (9000, 3), (2, 5000)]:
        Image.new("RGB", size).save(tmp_path / "picture.png")
        assert 0 < prompt_tokens("--image", tmp_path / "picture.png") - text <= 40 + 8  # and those around it
