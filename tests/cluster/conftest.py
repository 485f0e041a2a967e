"""Fixtures of the tests with Open MPI and HAProxy."""

from e2e.conftest import binary, run, seeing_model, tiny_model  # noqa: F401
