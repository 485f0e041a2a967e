"""Fixtures of the tests of the C library and the WebAssembly package."""

import pytest
from browser.conftest import browser  # noqa: F401
from e2e.conftest import binary, run, seeing_model, tiny_model  # noqa: F401
from serve.conftest import random_model, scripted_model  # noqa: F401

from tiny_gguf import Sizes, write_encoder, write_model


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return write_encoder(tmp_path_factory.mktemp("model") / "encoder.gguf")


@pytest.fixture(scope="session")
def calibrated(tmp_path_factory, run):  # noqa: F811
    """A model, and its calibration."""
    model = write_model(tmp_path_factory.mktemp("model") / "m.gguf", "llama", Sizes(width=256, ffn=512), "Q8_0")
    run("calibrate", "-m", model, "-f", "-", "-t", 1, stdin=" ".join(map(str, range(300))))
    return model, model.with_name("m.calibration.gguf")
