"""Fixtures of the tests that need other programs: LibreOffice and tmux."""

from batch.conftest import batch, binary, run, tiny_model  # noqa: F401
