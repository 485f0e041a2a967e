"""system_fingerprint changes with whatever can change an answer, and with nothing else."""

import os
import shutil

from served import Server
from tiny_gguf import write_model


def fingerprint_and_text(model, *flags):
    with Server(model, *flags) as server:
        reply = server.chat("Hi", seed=1, max_tokens=20)
        chunks = server.stream("/v1/completions", prompt="a", max_tokens=2)
    assert {chunk["system_fingerprint"] for chunk in chunks} == {reply["system_fingerprint"]}
    return reply["system_fingerprint"], reply["choices"][0]["message"]["content"]


def test_is_the_same_where_the_text_is(tmp_path):
    model = write_model(tmp_path / "a.gguf")
    copy = shutil.copy(model, tmp_path / "b.gguf")
    flags = ["-t", 2, "-ub", 7, "--no-repack", "--no-speculate", "-a", "other", "-np", 1, "-s", 5]
    assert fingerprint_and_text(model) == fingerprint_and_text(copy, *flags)


def test_differs_where_the_text_may(tmp_path):
    model, changed = write_model(tmp_path / "a.gguf"), bytearray((tmp_path / "a.gguf").read_bytes())
    changed[-30000] ^= 1
    (tmp_path / "b.gguf").write_bytes(changed)
    renamed = write_model(tmp_path / "c.gguf", metadata={"tokenizer.ggml.add_bos_token": False})
    flags = """--isa scalar; -ctk q8_0; -ctv turbo3; -c 256; -n 5; --temp 0; --top-k 3; --top-p 0.5; --min-p 0.2;
        --repeat-penalty 2; --presence-penalty 1; --frequency-penalty 1; --repeat-last-n 3; --ignore-eos;
        --rope-freq-base 500; --rope-scale 2; --chat-template llama3; --chat-template-kwargs {"a":1}; --reasoning off;
        --reasoning-budget 4; --reasoning-format none; --no-prefill-assistant; -j {}"""
    starts = [[model], [tmp_path / "b.gguf"], [renamed], *([model, *words.split()] for words in flags.split(";"))]
    seen = {}
    for start in starts:
        assert seen.setdefault(fingerprint_and_text(*start)[0], start) == start


def test_a_server_that_does_not_repack_starts_without_reading_the_weights(tmp_path):
    """One bit that is changed unnoticed, with the file's time put back, shows when the weights are first read."""
    model, other = write_model(tmp_path / "a.gguf"), tmp_path / "b.gguf"
    changed = bytearray(model.read_bytes())
    changed[-100] ^= 1
    other.write_bytes(changed)
    before = model.stat()
    with Server(model, "--no-repack") as server:
        with model.open("r+b") as file:
            file.write(other.read_bytes())
        os.utime(model, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert server.chat("Hi", max_tokens=1)["system_fingerprint"] == fingerprint_and_text(other)[0]
    # A large file is never read for it: its identity stands in.
    shutil.copy(model, other)
    for path in (model, other):
        os.truncate(path, 2**31)
    assert fingerprint_and_text(model, "--no-repack")[0] != fingerprint_and_text(other, "--no-repack")[0]
