"""Checks the layering that ARCHITECTURE.md describes.

It fails if an include points against the layers, if a library is included outside its place, or if anything outside
runtime/platform/ includes an operating system's header, makes a system call or tests the system.
"""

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
    "image": ["core"],
    "vision": ["model", "image"],
    "engine": ["model"],
    "convert": ["vision", "text"],
    "hub": ["convert"],
    "lossy": ["convert"],
    "session": ["engine", "text", "lossy"],
    "protocol": ["session"],
    "serve": ["protocol"],
    "batch": ["protocol"],
    "api": ["protocol"],
    "wasm": ["text"],
    "cli": ["serve", "batch", "hub", "identity"],
    "infer": ["cli"],
}
# Batch runs and the library must work without HTTP, whatever BELOW comes to say.
NEVER = {"batch": {"serve"}, "api": {"serve"}}

PLATFORM = "runtime/platform/"
ANYWHERE = ("",)
# Where each <header> may be included; the first match counts. Any other is taken for the operating system's.
PLACES = {
    r"csignal": (PLATFORM,),
    r"[a-z_]+": ANYWHERE,  # the C++ standard library
    r"stddef\.h|stdint\.h": ("runtime/api/inference-x.h",),
    r"fmt/.*|nlohmann/.*": ("core/", "runtime/", "infer.cpp"),
    r"openssl/.*": (
        "core/digest.h",
        "runtime/identity.h",
        "runtime/image/data_url.cpp",
        "runtime/protocol/",
        "runtime/serve/",
    ),
    r"sha2\.h": ("core/digest.h",),
    r"utf8proc\.h": ("runtime/text/", "runtime/batch/", "runtime/cli/terminal/", "runtime/wasm/"),
    r"pcre2\.h|jsoncons.*": ("runtime/text/",),
    r"csv\.h|expat\.h|(un)?zip\.h": ("runtime/batch/",),
    r"md4c\.h": ("runtime/cli/terminal/",),
    r"jpeglib\.h|jerror\.h|png\.h|webp/.*|libexif/.*": ("runtime/image/",),
    r"httplib\.h": ("runtime/serve/",),
    r"curl/.*": ("runtime/hub/",),
    r"mpi\.h": ("runtime/platform/mpi_ring.cpp",),
    r"CLI/.*": ("runtime/cli/",),
    r"immintrin\.h|arm_neon\.h|wasm_simd128\.h": ("backends/simd/",),
    r"emscripten/em_js\.h": ("runtime/wasm/",),  # the bridge to JavaScript, which makes no system calls
}

# A system header can arrive through another one, so calls are looked for too. A bare read() or open() cannot be told
# from a method, so those are caught by a leading ::, or by their flags and descriptors.
SYSTEM_CALL = re.compile(
    r"(?<![\w>)])::[a-z_]+(?=\()"
    r"|(?<![\w.>:])(?:getpid|gete?uid|isatty|fileno|[gs]etsockopt|sigaction|fsync|fstat|fcntl|ioctl|flock"
    r"|m(?:un)?map|madvise|pread|pwrite|mk[sd]temp|popen|sysconf|syscall|usleep|setenv|pthread_\w+)(?=\()"
    r"|\b(?:O_(?:RDONLY|WRONLY|RDWR)|[RWXF]_OK|STD(?:IN|OUT|ERR)_FILENO|SIG(?:INT|TERM|HUP|PIPE|KILL)|POLL(?:IN|OUT))\b"
    r"|\b(?:_WIN(?:32|64)|__(?:APPLE|linux|unix|MINGW\d\d|GLIBC)__)\b"
)
COMMENT_OR_LITERAL = re.compile(
    r"""//[^\n]*|/\*.*?\*/|R"(\w*)\(.*?\)\1"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'""", re.S
)


def part_of(path: str) -> str:
    return re.split(r"[/.]", path.removeprefix("runtime/"))[0]


def parts_below(part: str) -> set[str]:
    return {part}.union(*map(parts_below, BELOW[part]))


def may_include(root: Path, name: str, header: str) -> bool:
    if (root / header).is_file():
        part = part_of(name)
        return part_of(header) in parts_below(part) - NEVER.get(part, set())
    places = next((places for pattern, places in PLACES.items() if re.fullmatch(pattern, header)), PLATFORM)
    return name.startswith(places)


def faults(root: Path) -> list[str]:
    found = []
    for source in sorted(
        path for top in ("*.cpp", "core/**/*", "backends/**/*", "runtime/**/*") for path in root.glob(top)
    ):
        if source.suffix not in (".h", ".cpp"):
            continue
        name, text = source.relative_to(root).as_posix(), source.read_text()
        for header in re.findall(r'^\s*#\s*include\s*[<"](.*?)[>"]', text, re.MULTILINE):
            if not may_include(root, name, header):
                found.append(f"{name} must not include {header}")
        if not name.startswith(PLATFORM):
            for call in SYSTEM_CALL.findall(COMMENT_OR_LITERAL.sub(" ", text)):
                found.append(f"{name} must not use {call}; wrap it in {PLATFORM}")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(__file__).resolve().parents[1])) or None)
