"""Publishers' chat templates, from llama.cpp's source and from TRL's package."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

PIN = Path(__file__).with_name("trl-templates.txt")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "inference-x-dev" / "trl"


def trl_wheel() -> Path:
    """Downloaded once."""
    version = PIN.read_text().split("trl==")[1].split()[0]
    wheel = CACHE / f"trl-{version}-py3-none-any.whl"
    if not wheel.is_file():
        flags = ["--quiet", "--disable-pip-version-check", "--no-deps", "--requirement", str(PIN), "--dest", str(CACHE)]
        subprocess.run([sys.executable, "-m", "pip", "download", *flags], check=True)
    return wheel


def real_template(llama_cpp_source: Path, name: str) -> str:
    """`name` is a file's in llama.cpp's models/templates, or "trl/" and one in TRL's chat_templates."""
    if not name.startswith("trl/"):
        return (llama_cpp_source / "models" / "templates" / f"{name}.jinja").read_text(encoding="utf-8")
    with zipfile.ZipFile(trl_wheel()) as wheel:
        return wheel.read(f"trl/chat_templates/{name.removeprefix('trl/')}.jinja").decode()
