"""sign, verify and --trust, against the openssl program."""

import hashlib
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from tiny_gguf import Sizes, write_fixed_model, write_model

ANSWER = ["-p", "a", "-n", 1, "-t", 1]


def openssl(*arguments):
    return subprocess.run(["openssl", *map(str, arguments)], check=True, capture_output=True).stdout


def make_keys(folder, name, algorithm="ed25519"):
    openssl("genpkey", "-algorithm", algorithm, "-out", folder / f"{name}.key")
    openssl("pkey", "-in", folder / f"{name}.key", "-pubout", "-out", folder / f"{name}.pub")
    return folder / f"{name}.key", folder / f"{name}.pub"


@pytest.fixture
def signed(run, tmp_path):
    """The shards of a model, its signature and the public key."""
    private, public = make_keys(tmp_path, "own")
    write_model(tmp_path / "m.gguf", tensor_type="Q8_0", shard_tensors=9)
    shards = sorted(tmp_path.glob("*.gguf"))
    run("sign", shards[1], "--key", private)
    return shards, Path(f"{shards[0]}.sig"), public


def test_openssl_accepts_the_signature(run, signed, tmp_path):
    shards, signature, public = signed
    *lines, last = signature.read_text().splitlines()
    name = openssl("pkey", "-pubin", "-in", public, "-outform", "DER")[-32:].hex()
    hashes = [f"sha256 {hashlib.sha256(shard.read_bytes()).hexdigest()}" for shard in shards]
    assert len(shards) == 3 and lines == ["inference-x signature 1", f"key {name}", *hashes]
    (tmp_path / "message").write_text("\n".join(lines) + "\n")
    (tmp_path / "raw").write_bytes(bytes.fromhex(last.removeprefix("ed25519 ")))
    openssl(
        "pkeyutl",
        "-verify",
        "-pubin",
        "-inkey",
        public,
        "-rawin",
        "-in",
        tmp_path / "message",
        "-sigfile",
        tmp_path / "raw",
    )
    assert run("verify", "-m", shards[2], "--trust", public).stdout == f"Signed by {name}\n"
    signature.write_bytes(signature.read_bytes().replace(b"\n", b" \r\n\r\n").strip())
    run("verify", shards[0], "--trust", public)


def test_one_changed_byte_anywhere_fails(run, signed):
    shards, signature, public = signed
    rng = random.Random(1)
    for path in [*shards, signature]:
        good = path.read_bytes()
        places = (
            range(len(good))
            if path == signature
            else [*range(24), len(good) - 1, *rng.sample(range(len(good)), 30), *rng.sample(range(1000), 20)]
        )
        changed = [good[:at] + bytes([good[at] ^ 1 << rng.randrange(8)]) + good[at + 1 :] for at in places]
        for bad in [*changed, good + b"\0", good[:-2]]:
            path.write_bytes(bad)
            assert run("verify", shards[0], "--trust", public, status=1).stderr.count("\n") == 1
        path.write_bytes(good)
    run("verify", shards[0], "--trust", public)


def test_only_a_trusted_key_counts(run, signed, tmp_path):
    (model, *_), _, public = signed
    (private, other), (_, x25519) = make_keys(tmp_path, "other"), make_keys(tmp_path, "x", "x25519")
    assert "trusted key" in run("-m", model, *ANSWER, "--trust", other, status=1).stderr
    run("-m", model, *ANSWER, "--trust", public, "--trust", other)
    (tmp_path / "both.pub").write_text(other.read_text() + public.read_text())
    run("-m", model, *ANSWER, "--trust", tmp_path / "both.pub")
    for wrong in [private, x25519, model]:
        assert "no public Ed25519 key" in run("verify", model, "--trust", wrong, status=1).stderr
    assert "no private Ed25519 key" in run("sign", model, "--key", public, status=1).stderr


def test_every_model_that_a_command_opens_must_be_signed(run, signed, tiny_model, tmp_path):
    (model, *_), _, public = signed
    (tmp_path / "in.txt").write_text("a\n")
    for arguments in [
        ["-m", tiny_model, *ANSWER],
        ["-m", tiny_model, "-i"],
        ["-m", tiny_model, "--sparsity", 0.3, *ANSWER],
        ["-m", model, "-md", tiny_model, *ANSWER],
        ["-m", tiny_model, "--serve", "--port", 0],
        ["-m", model, "--serve", "--port", 0, "--embedding-model", tiny_model],
        ["--serve", "--port", 0, "--embedding-model", tiny_model],
        ["-m", tiny_model, "--batch", tmp_path / "in.txt", "--limit", 1],
        ["tokenize", "-m", tiny_model, "-p", "a"],
        ["perplexity", "-m", tiny_model, "-f", tmp_path / "in.txt"],
        *([command, "-m", tiny_model] for command in ["inspect", "bench", "calibrate"]),
    ]:
        assert "tiny.gguf is not signed" in run(*arguments, "--trust", public, status=1, timeout=20).stderr


def test_a_sidecar_must_be_signed_too(run, tmp_path):
    private, public = make_keys(tmp_path, "own")
    model = write_model(tmp_path / "m.gguf", "llama", Sizes(width=256, ffn=256, layers=1), "Q8_0")
    cache, masked = {"XDG_CACHE_HOME": tmp_path}, ["-m", model, "--sparsity", 0.3, *ANSWER]
    run("sign", model, "--key", private)
    expected = run(*masked, "-s", 1, env=cache).stdout
    assert "signed calibration" in run(*masked, "--trust", public, env=cache, status=1).stderr
    sidecar = shutil.copy(next(tmp_path.rglob("masks.gguf")), tmp_path / "m.calibration.gguf")
    assert "is not signed" in run(*masked, "--trust", public, env=cache, status=1).stderr
    run("sign", sidecar, "--key", private)
    assert run(*masked, "-s", 1, "--trust", public, env=cache).stdout == expected
    with open(sidecar, "ab") as file:
        file.write(b"\0")
    assert "not the file that was signed" in run(*masked, "--trust", public, "--calibration", sidecar, status=1).stderr


def test_a_signature_of_version_1_still_verifies(run, tmp_path):
    model, sample = write_fixed_model(tmp_path / "model.gguf"), Path(__file__).with_name("signature_v1.sig")
    shutil.copy(sample, f"{model}.sig")
    run("verify", model, "--trust", sample.with_suffix(".pub"))
    Path(f"{model}.sig").write_text(sample.read_text().replace("signature 1", "signature 2"))
    assert "upgrade" in run("verify", model, "--trust", sample.with_suffix(".pub"), status=1).stderr
