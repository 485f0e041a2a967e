"""Model files with seeded damage end in an answer or in one line, within caps on memory and time."""

import random
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor

import gguf
import pytest

from tiny_gguf import Sizes, write_encoder, write_hybrid, write_model

FILES_OF_EACH = 250
WRITERS = {
    "dense": lambda path: write_model(path, "qwen2", tensor_type="Q4_0"),
    "experts": lambda path: write_model(path, "llama", Sizes(experts=4, experts_used=2), "Q8_0"),
    "hybrid": write_hybrid,
    "encoder": write_encoder,
}
NUMBERS = [0, 1, 2, 3, 7, 31, 33, 64, 255, 256, 4097, 1 << 16, 1 << 24, (1 << 31) - 1, 1 << 31, (1 << 32) - 1, 1 << 40]


def fields_of(path):
    """For each key and tensor, the place and size of each of its numbers and strings."""
    reader = gguf.GGUFReader(path)
    fields = []
    for field in [*reader.fields.values(), *(tensor.field for tensor in reader.tensors[::3])]:
        at, parts = field.offset, []
        for part in field.parts:
            parts.append((at, part.nbytes))
            at += part.nbytes
        fields.append(parts)
    return fields


def damaged(good, fields, rng):
    data = bytearray(good)
    for _ in range(rng.choice([1, 1, 2, 3])):
        parts = rng.choice(fields)
        at, size = rng.choice([parts[-1], parts[-1], rng.choice(parts)])  # mostly values, which get past the parser
        how = rng.random()
        if how < 0.1:
            at = rng.randrange(len(data) - 64)
            data[at : at + 64] = rng.choice([b"\xff" * 64, rng.randbytes(64)])
        elif how < 0.2 and size == 4:
            data[at : at + 4] = struct.pack("f", rng.choice([float("nan"), float("inf"), -1, 1e-40, 1e38]))
        elif how < 0.8 and size in (1, 2, 4, 8):
            data[at : at + size] = (rng.choice(NUMBERS) % 256**size).to_bytes(size, "little")
        else:
            data[at + rng.randrange(max(size, 1))] ^= 1 << rng.randrange(8)
    return data[: rng.randrange(len(data))] if rng.random() < 0.02 else data


@pytest.mark.parametrize("kind", WRITERS)
def test_each_ends_in_an_answer_or_one_line(binary, tmp_path, kind):
    original = WRITERS[kind](tmp_path / "good.gguf")
    good, fields = original.read_bytes(), fields_of(original)
    (tmp_path / "in.txt").write_text("Hello there\n")
    work = ["--batch", tmp_path / "in.txt", "--limit", "1"] if kind == "encoder" else ["-p", "Hello there", "-n", "3"]

    def status_of(seed):
        path = tmp_path / f"{seed}.gguf"
        path.write_bytes(damaged(good, fields, random.Random(seed)))
        command = ["prlimit", f"--as={2 << 30}", "--cpu=20", binary, "-m", path, "-t", "1", "--ram", "256M", *work]
        result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=120)
        lines = result.stderr.splitlines()
        errors = [line for line in lines if line.startswith(b"error: ")]
        assert (result.returncode, errors) in [(0, []), (1, lines[-1:])], (path, result.returncode, lines)
        assert b"std::" not in result.stderr and b"out of memory" not in result.stderr, (path, lines)
        path.unlink()
        return result.returncode

    with ThreadPoolExecutor(2) as pool:
        statuses = list(pool.map(status_of, range(FILES_OF_EACH)))
    assert min(statuses.count(0), statuses.count(1)) > FILES_OF_EACH / 20
