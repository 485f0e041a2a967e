"""A pytest plugin that leaves out the tests which exceptions.txt names, and fails if a line of it names none."""

from fnmatch import fnmatchcase
from pathlib import Path

import pytest


def excused_patterns() -> list[str]:
    lines = (Path(__file__).parent / "exceptions.txt").read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def names_of(item: pytest.Item) -> list[str]:
    return [f"{item.path.name}::{item.name}", *(f"fixture {name}" for name in getattr(item, "fixturenames", []))]


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    excused: list[pytest.Item] = []
    files = {item.path.name for item in items}
    for pattern in excused_patterns():
        named = [item for item in items if any(fnmatchcase(name, pattern) for name in names_of(item))]
        if not named and pattern.partition("::")[0] in files:
            raise pytest.UsageError(f"exceptions.txt names no test with {pattern}")
        excused += named
    config.hook.pytest_deselected(items=excused)
    items[:] = [item for item in items if item not in excused]
