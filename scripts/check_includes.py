"""Fails if an include points against the layers of ARCHITECTURE.md, or a library is used outside its place."""

import re
import sys
from pathlib import Path

# Each part may include these, and whatever they may.
BELOW = {
    "core": [],
    "backends": ["core"],
    "text": ["core"],
    "platform": ["core"],
    "kernel_dispatch": ["platform"],
    "identity": ["platform"],
    "model": ["kernel_dispatch"],
    "engine": ["model"],
    "hub": ["model", "text"],
    "lossy": ["hub"],
    "serve": ["engine", "text"],
    "batch": ["serve"],
    "api": ["serve", "lossy"],
    "wasm": ["text"],
    "cli": ["batch", "lossy", "identity"],
    "infer": ["cli"],
}
# The only folders that may include a header.
PLACES = {
    r"httplib\.h": ("runtime/serve/",),
    r"jsoncons.*": ("runtime/text/schema_validator.cpp",),
    r"curl/.*": ("runtime/hub/",),
    r"immintrin\.h|arm_neon\.h|wasm_simd128\.h": ("backends/simd/",),
    r"CLI/.*|histedit\.h|editline/.*": ("runtime/cli/",),
    r"omp\.h": ("runtime/platform/",),
}


def part_of(path: str) -> str:
    return re.split(r"[/.]", path.removeprefix("runtime/"))[0]


def allowed(part: str) -> set[str]:
    return {part}.union(*map(allowed, BELOW[part]))


def faults(root: Path) -> list[str]:
    found = []
    for source in [
        root / "infer.cpp",
        *(p for top in ("core", "backends", "runtime") for p in (root / top).rglob("*")),
    ]:
        if source.suffix not in (".h", ".cpp"):
            continue
        name = source.relative_to(root).as_posix()
        for header in re.findall(r'^#\s*include [<"](.*?)[>"]', source.read_text(), re.MULTILINE):
            upward = (root / header).is_file() and part_of(header) not in allowed(part_of(name))
            if upward or any(re.fullmatch(own, header) and not name.startswith(PLACES[own]) for own in PLACES):
                found.append(f"{name} must not include {header}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[1])) or None)
