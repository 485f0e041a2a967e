"""Fixtures of the batch runs' tests."""

import pytest
from e2e.conftest import binary, real_hub, run, seeing_model, shared_data, tiny_model  # noqa: F401
from serve.conftest import scripted_model, validate  # noqa: F401


@pytest.fixture
def batch(run, tiny_model, tmp_path):  # noqa: F811
    """batch(name, contents, output, *flags) runs in tmp_path. It gives the output's text, or the error's."""

    def run_batch(name, contents, output, *flags, status=0, **options):
        if contents is not None:
            (tmp_path / name).write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        model = [] if "-m" in flags else ["-m", tiny_model]
        arguments = [*model, "--batch", name, "-o", output, "-t", 1, "-n", 6, *flags]
        run_batch.log = run(*arguments, cwd=tmp_path, status=status, **options).stderr
        return (tmp_path / output).read_bytes().decode() if status == 0 else run_batch.log

    return run_batch
