"""Fixtures of the tests that only the Windows program has."""

from e2e.conftest import binary, run, tiny_model  # noqa: F401
