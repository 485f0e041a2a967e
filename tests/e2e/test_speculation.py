"""Speculation from the command line. The scheduler's own tests cover batches, caches and constraints."""

import re

from tiny_gguf import Sizes, write_model

ANSWER = ["-p", "Hi", "-n", 400, "--ignore-eos", "-t", 1]


def test_guesses_are_made_by_default_and_change_nothing(run, tiny_model):
    flags = ["-m", tiny_model, *ANSWER, "--grammar", 'root ::= ("a b c d e f g " [a-z]){40}']
    guessed, plain = (run(*flags, "-s", 1, *more) for more in ([], ["--no-speculate"]))
    assert guessed.stdout == plain.stdout
    assert re.search(r"[1-9]\d* of \d+ draft tokens accepted", guessed.stderr)
    assert "guesses" not in plain.stderr


def test_a_draft_model_changes_nothing_and_must_share_the_vocabulary(run, tiny_model, tmp_path):
    large = write_model(tmp_path / "large.gguf", sizes=Sizes(layers=4, width=256, vocabulary=296))
    flags = ["-m", large, *ANSWER, "-s", 1]
    drafted = run(*flags, "-md", tiny_model, stdin=b"")
    assert drafted.stdout == run(*flags, "--no-speculate", stdin=b"").stdout
    assert b"draft tokens accepted" in drafted.stderr
    other = write_model(tmp_path / "other.gguf", sizes=Sizes(vocabulary=400))
    assert "another vocabulary" in run(*flags, "-md", other, status=1).stderr
