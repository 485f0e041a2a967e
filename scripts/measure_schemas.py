"""How many real schemas the grammar enforces in full, and whether an answer that breaks one is ever passed as good.

    make build/schema_bench
    python scripts/measure_schemas.py jsonschemabench/data

The answers are seeded random walks through each grammar. Python's jsonschema judges them, with the formats that its
installed packages know. The status is 1 if it rejects an answer that our validator passed.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import jsonschema
import referencing.exceptions


def decimal_multiple_of(validator: Any, step: float, value: Any, _schema: Any) -> Iterator[jsonschema.ValidationError]:
    """jsonschema divides doubles, and so finds that 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
        yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")


def judge(schema: Any, answer: str) -> str | None:
    """Why the answer is not valid; "" if it is, and None if jsonschema cannot tell."""
    draft = jsonschema.validators.validator_for(schema, default=jsonschema.Draft202012Validator)
    decimal = jsonschema.validators.extend(draft, {"multipleOf": decimal_multiple_of})
    # With no registry of its own it would fetch other documents.
    validator = decimal(schema, format_checker=draft.FORMAT_CHECKER, registry=referencing.Registry())
    try:
        return next((error.message for error in validator.iter_errors(json.loads(answer))), "")
    except (referencing.exceptions.Unresolvable, re.error, AttributeError, TypeError):
        return None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, help="with a schema in each .json file below it")
    parser.add_argument("--every", type=int, default=8, help="take every Nth file, in order of their paths")
    parser.add_argument("--seeds", type=int, default=5, help="answers for each schema")
    parser.add_argument("--bench", default="build/schema_bench")
    options = parser.parse_args()

    paths = sorted(options.folder.rglob("*.json"), key=str)[:: options.every]
    schemas = [json.loads(path.read_bytes()) for path in paths]
    lines = "".join(json.dumps(schema) + "\n" for schema in schemas).encode()
    output = subprocess.run([options.bench, str(options.seeds)], input=lines, stdout=subprocess.PIPE, check=True).stdout

    outcomes: Counter[str] = Counter()
    verdicts: Counter[str] = Counter()
    for path, schema, line in zip(paths, schemas, output.splitlines(), strict=True):
        report = json.loads(line)
        outcome = "fully enforced"
        if "refused" in report:
            outcome = "refused"
            print(f"{path}: refused: {report['refused']}")
        elif "unenforced" in report:
            outcome = f"left to the validator: {report['unenforced'].split(chr(39))[2]}"
        outcomes[outcome] += 1
        for answer in report["answers"]:
            fault = judge(schema, answer["text"])
            theirs = "not judged" if fault is None else "invalid" if fault else "valid"
            ours = "reported" if answer["violation"] else "passed"
            verdicts[f"{theirs}, {ours}"] += 1
            if fault is not None and (bool(fault) != bool(answer["violation"]) or fault and "unenforced" not in report):
                print(f"{path}: {theirs}, {ours}: {(fault or answer['violation'])[-200:]}")

    print(f"{len(schemas)} schemas")
    for outcome, count in outcomes.most_common():
        print(f"{count:8} {count / len(schemas):6.1%}  {outcome}")
    print(f"{verdicts.total()} answers")
    for verdict, count in verdicts.most_common():
        print(f"{count:8}  {verdict}")
    return int(verdicts["invalid, passed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
