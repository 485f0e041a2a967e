"""A long job, and reading what jobs write."""

import csv
import io
import json
from pathlib import Path
from typing import Any

SLOWLY = ["-np", "1", "-ub", "1", "--no-repack"]  # for a run that must not finish before it is stopped


def table_of(text: str, delimiter: str = ",") -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(text.removeprefix("\ufeff"), newline=""), delimiter=delimiter, strict=True))


def objects_of(text: str) -> list[Any]:
    return [json.loads(line) for line in text.split("\n")[:-1]]


def lines_of(*objects: object) -> str:
    return "".join(json.dumps(each) + "\n" for each in objects)


def long_job(folder: Path, model: Path, rows: int) -> list[str]:
    """Its arguments, less -o. Some rows have line breaks or are bad, and answers end at different times."""
    cells = [f'"row\n""{n}"""' if n % 7 == 0 else "" if n % 97 == 1 else f"row {n % 50}" for n in range(rows)]
    (folder / "long.csv").write_text("id,text\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells)))
    flags = ["--batch", folder / "long.csv", "--prompt-template", "Say {text}", "-m", model, "-t", 1, "-np", 8]
    return list(map(str, [*flags, "--grammar", 'root ::= [a-z,"\\n]{20,40}', "-n", 30]))


def rows_done(output: Path) -> int:
    progress = Path(f"{output}.progress")
    return sum(json.loads(progress.read_text())["statuses"]) if progress.exists() else 0
