"""Speculation from the command line. The scheduler's own tests cover batches, caches and constraints."""

import json
import re

from test_identity import make_keys
from tiny_gguf import Sizes, write_model, write_with_head

ANSWER = ["-p", "Hi", "-n", 400, "--ignore-eos", "-t", 1]


def test_draft_tokens_are_proposed_by_default_and_change_nothing(run, tiny_model):
    flags = ["-m", tiny_model, *ANSWER, "--grammar", 'root ::= ("a b c d e f g " [a-z]){40}']
    guessed, plain = (run(*flags, "-s", 1, *more) for more in ([], ["--no-speculate"]))
    assert guessed.stdout == plain.stdout
    assert re.search(r"[1-9]\d* of \d+ draft tokens accepted", guessed.stderr)
    assert "draft tokens" not in plain.stderr


def test_a_draft_model_changes_nothing_and_must_share_the_vocabulary(run, tiny_model, tmp_path):
    large = write_model(tmp_path / "large.gguf", sizes=Sizes(layers=4, width=256, vocabulary=296))
    flags = ["-m", large, *ANSWER, "-s", 1]
    drafted = run(*flags, "-md", tiny_model, stdin=b"")
    assert drafted.stdout == run(*flags, "--no-speculate", stdin=b"").stdout
    assert b"draft tokens accepted" in drafted.stderr
    assert "leave out -md" in run(*flags, "-md", tiny_model, "--ram", "4M", status=1).stderr
    other = write_model(tmp_path / "other.gguf", sizes=Sizes(vocabulary=400))
    assert "another vocabulary" in run(*flags, "-md", other, status=1).stderr


def head_bytes(run, model, *flags):
    """What a draft step reads of the weights."""
    rows = json.loads(
        run("bench", "-m", model, "-p", 0, "-n", 4, "--draft", "0,1", "-r", 1, "-o", "json", *flags).stdout
    )
    assert [row["n_draft"] for row in rows] == [0, 1]
    return 2 * rows[1]["weight_bytes_per_token"] - rows[0]["weight_bytes_per_token"]


def test_a_head_is_found_in_the_file_or_beside_it_and_changes_nothing(run, tmp_path):
    whole, alone = write_with_head(tmp_path / "whole.gguf"), write_with_head(tmp_path / "Tiny-2B-F32.gguf", head=False)
    # No token comes twice, so prompt lookup has nothing to propose.
    flags = ["-p", "Hi", "-n", 100, "--ignore-eos", "-t", 1, "-s", 1, "--temp", 5]
    flags += ["--presence-penalty", 1000, "--repeat-last-n", -1]
    plain = run("-m", alone, *flags, stdin=b"")
    assert b"draft tokens" not in plain.stderr
    assert head_bytes(run, alone) == 0

    named = write_with_head(tmp_path / "head.gguf", trunk=False)
    answers = [run("-m", alone, "-md", named, *flags, stdin=b"")]
    assert json.loads(run("inspect", "-m", alone, "-md", named, "--json").stdout)["plan"]["draft_head"]["file"] == str(
        named
    )
    named.rename(tmp_path / "mtp-Tiny-2B-F32.gguf")
    answers += [run("-m", model, *flags, stdin=b"") for model in (alone, whole)]
    for answer in answers:
        assert answer.stdout == plain.stdout
        assert b"draft tokens accepted" in answer.stderr
    assert head_bytes(run, alone) == head_bytes(run, whole) > 0
    assert head_bytes(run, whole, "--no-speculate") == 0


def test_a_head_that_nobody_named_never_stops_the_model(run, tmp_path):
    flags = ["-p", "Hi", "-n", 4, "--temp", 0, "--grammar", "root ::= [a-z]+"]
    model = write_with_head(tmp_path / "Tiny-2B-F32.gguf", head=False)
    expected, beside = run("-m", model, *flags).stdout, tmp_path / "mtp-Tiny-2B-F32.gguf"
    for changes in ({"width": 96}, {"vocabulary": 400}):
        write_with_head(beside, trunk=False, **changes)
        answer = run("-m", model, *flags)
        assert answer.stdout == expected
        assert "mtp-Tiny-2B-F32.gguf is not used: the draft head was made for another model" in answer.stderr
        assert "made for another model" in run("-m", model, "-md", beside, *flags, status=1).stderr
    beside.write_bytes(b"GGUF")
    assert "is not used" in run("-m", model, *flags).stderr
    assert "is not used" not in run("-m", model, *flags, "--no-speculate").stderr

    damaged = write_with_head(tmp_path / "damaged.gguf", damage={"blk.6.nextn.hnorm.weight": None})
    answer = run("-m", damaged, *flags)
    assert answer.stdout == expected
    assert "draft head is not used: the model has no tensor blk.6.nextn.hnorm.weight" in answer.stderr


def test_a_head_is_left_out_where_only_the_model_fits(run, tmp_path):
    model = write_with_head(tmp_path / "model.gguf")
    plan = json.loads(run("inspect", "-m", model, "--json", "--ram", "1G", "--no-speculate").stdout)["plan"]
    enough = plan["weights_bytes"] + plan["workspace_bytes"] + plan["kv_bytes_at_full_context"]
    answer = run("-m", model, "-p", "Hi", "-n", 1, "--ram", f"{enough // 1024 + 1}K", stdin=b"")
    assert b"draft head is not used: the memory has no room for it" in answer.stderr


def test_inspect_plans_the_head_that_will_run(run, tmp_path):
    model = write_with_head(tmp_path / "model.gguf", context=1 << 20)
    flags = ["inspect", "-m", model, "--ram", "100M"]
    with_head, plain = (json.loads(run(*flags, "--json", *more).stdout)["plan"] for more in ([], ["--no-speculate"]))
    assert with_head["weights_bytes"] == plain["weights_bytes"] + with_head["draft_head"]["weights_bytes"]
    assert 32768 <= with_head["context"] < plain["context"]
    assert f"a context of {with_head['context']} tokens" in run(*flags).stdout
    assert "draft_head" not in json.loads(run(*flags, "--json", "-c", plain["context"]).stdout)["plan"]


def test_a_head_is_no_model(run, tmp_path):
    head = write_with_head(tmp_path / "head.gguf", trunk=False)
    assert "this file is a draft head" in run("-m", head, "-p", "Hi", status=1).stderr


def test_an_unsigned_head_is_not_trusted(run, tmp_path):
    model = write_with_head(tmp_path / "Tiny-2B-F32.gguf", head=False)
    head = write_with_head(tmp_path / "mtp-Tiny-2B-F32.gguf", trunk=False)
    private, public = make_keys(tmp_path, "own")
    run("sign", model, "--key", private)
    assert head_bytes(run, model, "--trust", public) == 0
    run("sign", head, "--key", private)
    assert head_bytes(run, model, "--trust", public) > 0


def test_bench_times_a_round_with_a_draft_model(run, tiny_model, tmp_path):
    large = write_model(tmp_path / "large.gguf", sizes=Sizes(layers=4, width=256, vocabulary=296))
    assert head_bytes(run, large, "-md", tiny_model) > 0
    table = run("bench", "-m", large, "-md", tiny_model, "-p", 0, "-n", 8, "--draft", 3, "-np", 2, "--profile").stdout
    assert "tg8 draft 3 x 2" in table and "MB/token" in table and re.search(r"\|   draft ", table)
    assert "need --draft" in run("bench", "-m", large, "-md", tiny_model, status=2).stderr
