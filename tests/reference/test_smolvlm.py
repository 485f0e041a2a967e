"""The trained SmolVLM, from image files to log-probabilities, against Transformers. `-s` shows the figures."""

import importlib.resources
import textwrap
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers
from PIL import Image, ImageDraw, ImageFont

from seeing import kl_divergences, our_log_probabilities, their_answer, user

LETTER = (
    "Dear Ms Okafor, thank you for your order of 14 March. The twelve oak shelves will leave our workshop in Leeds on "
    "Friday, and should reach you by Tuesday. The invoice comes to 1,842 pounds, which includes delivery. If any shelf "
    "arrives damaged, keep the packing and call us within a week. Yours sincerely, the dispatch office. "
)


def draw_page(path):
    page = Image.new("L", (850, 1100), 250)
    text = "\n\n".join(["Order confirmation", *[textwrap.fill(LETTER, 62)] * 2])
    ImageDraw.Draw(page).multiline_text((70, 80), text, fill=20, font=ImageFont.load_default(24), spacing=10)
    page.save(path)
    return path


@pytest.fixture(scope="module")
def folder(real_hub):
    return Path(huggingface_hub.snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", ignore_patterns="onnx/*"))


@pytest.fixture(scope="module")
def theirs(folder, tmp_path_factory):
    photograph = Path(str(importlib.resources.files("sklearn") / "datasets/images/china.jpg"))
    screenshot = Path(__file__).parents[2] / "docs/chat-page.png"
    page = draw_page(tmp_path_factory.mktemp("pictures") / "page.png")
    model = transformers.AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32).eval()
    processor = transformers.AutoProcessor.from_pretrained(folder)
    questions = [
        user(photograph, "Describe this picture in detail."),
        user(screenshot, "Describe this screenshot in detail."),
        user(page, "Transcribe the text."),
    ]
    return [their_answer(model, processor, [question], 64) for question in questions]


def test_f32_gives_the_same_log_probabilities(convert, folder, theirs):
    for expected, found in zip(theirs, our_log_probabilities(convert(folder), theirs), strict=True):
        differences = np.abs(found - expected.log_probabilities)
        print(f"median {np.median(differences):.5f}, largest {differences.max():.4f}")
        assert np.median(differences) < 0.01


def test_the_default_precision_loses_little(convert, folder, theirs):
    found = our_log_probabilities(convert(folder, "Q8_0"), theirs)
    divergences = [kl_divergences(a.log_probabilities, b) for a, b in zip(theirs, found, strict=True)]
    print([f"KL divergence {each.mean():.5f} over {len(each)} tokens" for each in divergences])
    assert np.concatenate(divergences).mean() < 0.01
