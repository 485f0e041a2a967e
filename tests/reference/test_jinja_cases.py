"""The renderings that the unit tests expect are Jinja2's own, under Transformers' settings."""

import json
from datetime import datetime
from pathlib import Path

from transformers.utils.chat_template_utils import _compile_jinja_template

CASES = json.loads((Path(__file__).parents[1] / "text" / "jinja_cases.json").read_text(encoding="utf-8"))


def render(source):
    clock = datetime(2026, 1, 15, 12)
    try:
        return _compile_jinja_template(source).render(**CASES["variables"], strftime_now=clock.strftime)
    except Exception:  # a template fails with any of Python's errors
        return None


def test_expected_renderings_are_jinja2s():
    assert [[source, render(source)] for source, _ in CASES["cases"]] == CASES["cases"]
