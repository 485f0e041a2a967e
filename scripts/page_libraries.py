"""page_libraries.py FOLDER: fetches the packages that page-libraries.txt pins, unless FOLDER is there.

FOLDER/served gets the files that the chat page loads, and FOLDER/licences the packages' copyright files.
"""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import urllib.request
from pathlib import Path

PINS = Path(__file__).with_name("page-libraries.txt").read_text()
MIRROR = os.environ.get("DEBIAN_MIRROR", "http://deb.debian.org/debian")  # the hashes vouch for what it sends
# A mirror drops a version when the next one comes. Debian's snapshots keep them all.
SNAPSHOT = "http://snapshot.debian.org/archive/debian/" + re.findall(r"Pinned at (\w+)", PINS)[0]
SERVED = [
    "javascript/highlight.js/highlight.min.js",
    "javascript/katex/katex.js",
    "javascript/katex/katex.min.css",
]
REQUIRE = re.compile(r"^([^*\n]*)require\('([^']+)'\)", re.MULTILINE)  # not those in comments, which have a star
LOADER = """
const loaded = [];
function load(index) {
  if (!loaded[index]) modules[index]((loaded[index] = { exports: {} }), loaded[index].exports);
  return loaded[index].exports;
}
globalThis.markdownit = load(0);
"""


def download(path: str, sha256: str) -> bytes:
    problems = []
    for archive in (MIRROR, SNAPSHOT):
        try:
            with urllib.request.urlopen(f"{archive}/{path}", timeout=60) as response:
                package: bytes = response.read()
        except OSError as error:
            problems.append(f"{archive}: {error}")
            continue
        if hashlib.sha256(package).hexdigest() == sha256:
            return package
        problems.append(f"{archive}: its hash is wrong")
    advice = "To build offline, run make PAGE_LIBRARIES=FOLDER as in docs/install.md"
    sys.exit(f"error: cannot fetch {path} ({'; '.join(problems)}). {advice}")


def unpack(package: bytes, root: Path) -> None:
    (root / "package.deb").write_bytes(package)
    data = subprocess.check_output(["ar", "p", root / "package.deb", "data.tar.xz"])
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        for member in archive:
            if member.isfile() and (file := archive.extractfile(member)):
                (root / member.name).parent.mkdir(parents=True, exist_ok=True)
                (root / member.name).write_bytes(file.read())


def resolve(name: str, importer: Path) -> Path:
    """Finds a module as Node.js would."""
    folders = [importer.parent]
    if not name.startswith("."):
        folders = [folder / below for folder in importer.parents for below in ("node_modules", "nodejs")]
    endings = ["", ".js", "/index.js", f"/{name}.js"]
    candidates = (folder / (name + ending) for folder in folders for ending in endings)
    return next(path.resolve() for path in candidates if path.is_file())


def bundle(entry: Path) -> str:
    """Joins CommonJS modules into one script. Debian's own bundle of markdown-it is empty."""
    paths = [entry.resolve()]
    functions = []
    for path in paths:  # it grows as more are found

        def link(call: "re.Match[str]", importer: Path = path) -> str:
            required = resolve(call[2], importer)
            if required not in paths:
                paths.append(required)
            return f"{call[1]}load({paths.index(required)})"

        source = path.read_text(encoding="utf-8")
        if path.suffix == ".json":
            source = f"module.exports = {json.dumps(json.loads(source))};"
        functions.append(f"function (module, exports) {{\n{REQUIRE.sub(link, source)}\n}}")
    return "(() => {\nconst modules = [" + ",\n".join(functions) + "];" + LOADER + "})();\n"


def arrange(share: Path, folder: Path) -> None:
    served = folder / "served"
    (served / "fonts").mkdir(parents=True)
    (served / "markdown-it.js").write_text(bundle(share / "nodejs/markdown-it/index.js"), encoding="utf-8")
    for name in SERVED:
        shutil.copy(share / name, served)
    for font in share.glob("fonts/truetype/katex/*.woff2"):
        shutil.copy(font, served / "fonts")
    (folder / "licences").mkdir()
    for licence in share.glob("doc/*/copyright"):
        shutil.copy(licence, folder / "licences" / f"{licence.parent.name}.txt")


def main(folder: Path) -> None:
    if folder.exists():
        return
    print(f"Fetching the chat page's libraries into {folder}", file=sys.stderr)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as name:
        work = Path(name)
        for sha256, path in re.findall(r"^(\w{64}) (\S+)", PINS, re.MULTILINE):
            unpack(download(path, sha256), work)
        arrange(work / "usr/share", work / "result")
        # It appears whole or not at all, and another build may have got there first.
        try:
            (work / "result").rename(folder)
        except OSError:
            if not folder.exists():
                raise


if __name__ == "__main__":
    main(Path(sys.argv[1]))
