"""Fixtures of the tests that drive the binary."""

import os
import subprocess
from pathlib import Path

import pytest

from environment import IS_UNDER_WINE, inherited_variables, with_linux_paths
from hub_probe import can_reach
from tiny_gguf import write_model
from tiny_projector import write_seeing_model

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def binary():
    path = (ROOT / os.environ.get("IX_BINARY", "inference-x")).resolve()
    assert path.is_file(), f"{path} is missing: run make, or set IX_BINARY"
    return path


@pytest.fixture(scope="session")
def run(binary):
    """run(*arguments, stdin="", env={}, status=0) gives the CompletedProcess, after checking its exit status.

    `stdin` is piped in (bytes give bytes back), else it is /dev/null. `status=None` accepts any.
    `env` adds to the environment, and None removes a variable.
    """

    def run_binary(*arguments, stdin=None, env=None, status=0, timeout=120, cwd=None):
        result = subprocess.run(
            [binary, *map(str, arguments)],
            **({"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}),
            env={
                name: str(value) for name, value in (inherited_variables() | (env or {})).items() if value is not None
            },
            encoding=None if isinstance(stdin, bytes) else "utf-8",
            capture_output=True,
            check=False,
            timeout=timeout,
            cwd=cwd,
        )
        if IS_UNDER_WINE and isinstance(result.stdout, str):
            result.stdout, result.stderr = with_linux_paths(result.stdout), with_linux_paths(result.stderr)
        assert status in (None, result.returncode), f"exit status {result.returncode}: {result.stderr}"
        return result

    return run_binary


@pytest.fixture(scope="session")
def real_hub():
    """For tests that download. Once the hub answers, any failure to get a model is ours."""
    if not can_reach():
        pytest.skip("the hub cannot be reached")


@pytest.fixture(scope="session")
def shared_data():
    path = ROOT.parent / "shared" / "data"
    if not path.is_dir():
        pytest.skip(f"{path} is absent")
    return path


@pytest.fixture(scope="session")
def llama_cpp_source():
    """The folder of llama.cpp's converter, vocabularies (models/), templates (models/templates/) and sources."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = Path(os.environ.get("LLAMA_CPP_SOURCE") or cache / "inference-x-dev" / "llama.cpp-source")
    assert (path / "convert_hf_to_gguf.py").is_file(), f"{path} is missing: run make llama-cpp-source"
    return path


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A seeded F32 llama with a ChatML template and a context of 512 tokens. Read it, never change it."""
    return write_model(tmp_path_factory.mktemp("model") / "tiny.gguf")


@pytest.fixture(scope="session")
def seeing_model(tmp_path_factory):
    return write_seeing_model(tmp_path_factory.mktemp("model") / "seeing.gguf")
