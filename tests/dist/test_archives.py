"""What `make dist` leaves in IX_DIST."""

import hashlib
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

DIST = Path(os.environ["IX_DIST"])
GLIBC = {"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1"}
# The text by which each library shows in a program.
MARKS = {
    "curl": b"CURLOPT",
    "openssl": b"OpenSSL",
    "libpng1.6": b"libpng",
    "libjpeg-turbo": b"libjpeg-turbo",
    "libedit": b"em-inc-search-prev",
    "expat": b"EXPAT_",
    "libjs-katex": b"KaTeX",
    "libjs-highlight.js": b"hljs",
    "ncurses": b"TERMINFO_DIRS",
    "node-iconv": b"CSISOLATIN1",
}


def unpack(target, tmp_path):
    (archive,) = DIST.glob(f"*-{target}.*")
    shutil.unpack_archive(archive, tmp_path)
    (program,) = tmp_path.glob("*/inference-x*")
    return program


def headers_of(program):
    return subprocess.check_output(["llvm-objdump-19", "--private-headers", program], text=True)


def test_the_checksums_and_the_formula_name_these_files():
    sums = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in DIST.glob("inference-x-*")}
    assert len(sums) == 5
    assert dict(line.split()[::-1] for line in (DIST / "SHA256SUMS").read_text().splitlines()) == sums
    pinned = re.findall(r'url ".*/(.*)"\s+sha256 "(.*)"', (DIST / "inference-x.rb").read_text())
    assert len(pinned) == 3 and set(pinned) < set(sums.items())


@pytest.mark.parametrize("target", ["windows-x86_64", "macos-arm64", "linux-x86_64", "linux-aarch64"])
def test_each_library_in_a_program_has_its_licence(target, tmp_path):
    program = unpack(target, tmp_path)
    licensed = {path.stem for path in (program.parent / "licences").iterdir()}
    assert {name for name, mark in MARKS.items() if mark in program.read_bytes()} == licensed & MARKS.keys()


def test_the_mac_program_is_signed_and_needs_libsystem_alone(tmp_path):
    headers = headers_of(unpack("macos-arm64", tmp_path))
    assert re.findall(r"name (\S+\.dylib|\S+\.framework\S+)", headers) == ["/usr/lib/libSystem.B.dylib"]
    assert "LC_CODE_SIGNATURE" in headers


@pytest.mark.parametrize("target", ["linux-x86_64", "linux-aarch64"])
def test_a_linux_program_needs_only_an_old_glibc(target, tmp_path):
    headers = headers_of(unpack(target, tmp_path))
    assert {name for name in re.findall(r"NEEDED\s+(\S+)", headers) if not name.startswith("ld-linux")} <= GLIBC
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", headers))) <= 28
