"""Fixtures of the tests of pull and -hf."""

import os
from pathlib import Path

import pytest

from hub_files import DATA, NAME
from mock_hub import REPO, MockHub


@pytest.fixture
def mock():
    hub = MockHub({NAME: DATA, "README.md": b"unused"})
    yield hub
    hub.stop()


@pytest.fixture
def cache(tmp_path):
    return tmp_path / ".cache" / "huggingface" / "hub" / "models--acme--tiny"


@pytest.fixture
def attempt(run, mock, tmp_path):
    def attempt_pull(*arguments, repo=REPO, status=0, **variables):
        return run("pull", repo, *arguments, env=mock.variables(tmp_path) | variables, status=status)

    return attempt_pull


@pytest.fixture
def pull(attempt):
    return lambda *arguments, **options: Path(attempt(*arguments, **options).stdout.removesuffix("\n"))


@pytest.fixture
def refusal(attempt):
    return lambda *arguments, status=1, **options: attempt(*arguments, status=status, **options).stderr.splitlines()[-1]


@pytest.fixture
def environment(mock, tmp_path):
    return {name: value for name, value in (os.environ | mock.variables(tmp_path)).items() if value is not None}


@pytest.fixture
def cached(cache, mock):
    snapshot = cache / "snapshots" / mock.commit
    return lambda: {str(path.relative_to(snapshot)) for path in snapshot.rglob("*.gguf")}


@pytest.fixture
def command(run, mock, tmp_path):
    return lambda *arguments, **options: run(*arguments, env=mock.variables(tmp_path), stdin="", **options)


@pytest.fixture
def answer(command):
    return lambda *flags, **options: command("-p", "Hi", "-n", 2, "-t", 1, *flags, **options)
