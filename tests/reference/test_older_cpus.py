"""The one binary runs on CPUs older than the build machine's, and picks the kernels that they have."""

import platform
import re
import shutil
import subprocess

import pytest

from tiny_gguf import write_model


@pytest.mark.parametrize(("cpu", "kernels"), [("Haswell", "avx2"), ("Nehalem", "scalar")])
def test_runs_under_emulation(run, binary, tmp_path, cpu, kernels):
    if platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"):
        pytest.skip("needs an x86-64 build and qemu-x86_64")
    model, base = write_model(tmp_path / "model.gguf", tensor_type="Q4_0"), tmp_path / "logits"
    run("perplexity", "-m", model, "-f", __file__, "-c", 96, "--chunks", 2, "--kl-divergence-base", base)

    def emulate(*arguments):
        command = ["qemu-x86_64", "-cpu", cpu, binary, *arguments, "-m", model]
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True, text=True)

    result = emulate("perplexity", "--kl-divergence-base", base, "--kl-divergence")
    assert f"{kernels} kernels" in result.stderr
    assert abs(float(re.search(r"Mean KLD: (\S+)", result.stdout)[1])) < 0.0005
    assert emulate("-p", "hello", "-n", "8", "--ignore-eos", "-s", "1", "-ctk", "q8_0", "-ctv", "q8_0").stdout.strip()
