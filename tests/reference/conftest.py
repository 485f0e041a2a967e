"""Fixtures of the tests that compare us with other programs."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import huggingface_hub
import pytest
from e2e.conftest import binary, llama_cpp_source, real_hub, run, shared_data, tiny_model  # noqa: F401

from expert_models import EXPERT_MODELS, save_expert_model
from ollama_store import Ollama
from their_converter import TheirConverter


@pytest.fixture
def convert(run, tmp_path_factory):  # noqa: F811
    """convert(source, file_type) gives our conversion, in a folder of its own so that no head lies beside it."""

    def convert_to(source, file_type="F32"):
        path = tmp_path_factory.mktemp("converted") / "model.gguf"
        run("convert", source, path, "--type", file_type)
        return path

    return convert_to


@pytest.fixture(scope="session")
def llama_cpp_command():
    """llama_cpp_command(program, *arguments) finds one of llama.cpp's programs, in LLAMA_CPP_BIN or else PATH."""

    def command(program, *arguments):
        path = shutil.which(program, path=os.environ.get("LLAMA_CPP_BIN"))
        if path is None:
            pytest.skip(f"{program} is absent: put its folder in LLAMA_CPP_BIN or PATH")
        return [path, *map(str, arguments)]

    return command


@pytest.fixture(scope="session")
def llama_cpp(llama_cpp_command):
    """llama_cpp(program, *arguments) runs it. What it prints through its logger may be cut short when it exits."""

    def run_program(program, *arguments):
        command = llama_cpp_command(program, *arguments)
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0, result.stderr
        return result

    return run_program


@pytest.fixture(scope="session")
def their_converter(llama_cpp_source):  # noqa: F811
    """their_converter(folder, output, flags, vocabulary, config) runs llama.cpp's current converter."""
    converter = TheirConverter(llama_cpp_source)
    yield converter
    converter.stop()


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    """The real Ollama, from OLLAMA_BIN or else PATH, with an empty store."""
    program = shutil.which("ollama", path=os.environ.get("OLLAMA_BIN"))
    if program is None:
        pytest.skip("ollama is absent: put its folder in OLLAMA_BIN or PATH")
    server = Ollama(program, tmp_path_factory.mktemp("ollama"))
    yield server
    server.stop()


@pytest.fixture(scope="session")
def hub_folder(real_hub):  # noqa: F811
    """hub_folder(repo) downloads a model's descriptions, and its weights unless told not to."""

    def download(repo, weights=True):
        wanted = [
            "config.json",
            "*_config.json",
            "tokenizer.json",
            "modules.json",
            "1_Pooling/*",
            *["model.safetensors"] * weights,
        ]
        return Path(huggingface_hub.snapshot_download(repo, allow_patterns=wanted, ignore_patterns="onnx/*"))

    return download


@pytest.fixture(scope="session")
def starter_folder(hub_folder):
    """The safetensors of the starter model's smaller sibling, which has the same tokenizer and template."""
    return hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def expert_model(tmp_path_factory):
    """expert_model(name) gives the folder and the Transformers model. Read them, never change them."""

    @functools.cache
    def save(name):
        folder = tmp_path_factory.mktemp("experts") / name
        return folder, save_expert_model(folder, EXPERT_MODELS[name])

    return save
