"""Fixtures of the tests that need nothing of Linux, and so can check a program on any system."""

import pytest
from e2e.conftest import binary, real_hub, run, seeing_model, tiny_model  # noqa: F401


@pytest.fixture
def folder(tmp_path_factory):
    """No code page of Windows has all its letters. The path is short, since Windows allows 260 characters."""
    path = tmp_path_factory.mktemp("t") / "modèle 模型"
    path.mkdir()
    return path
