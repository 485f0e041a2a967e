"""Fixtures of the tests that need other programs: LibreOffice, tmux and the first chat."""

from batch.conftest import batch, binary, run, seeing_model, tiny_model  # noqa: F401
