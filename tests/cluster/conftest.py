"""Fixtures of the tests with Open MPI and HAProxy."""

from e2e.conftest import binary, run, tiny_model  # noqa: F401
