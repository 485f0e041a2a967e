"""Hides ten passkeys, one at a time and at even depths, in a text, and counts how many a model finds.

    find_passkeys.py wiki.test.raw 16000 ./inference-x -m model.gguf -ctk turbo3 -ctv turbo3

The number is how many characters of the text to use.
"""

import random
import subprocess
import sys
from pathlib import Path


def main() -> None:
    file, length, *command = sys.argv[1:]
    text, rng, found = Path(file).read_text(encoding="utf-8")[: int(length)], random.Random(0), 0
    for tenth in range(10):
        key, at = rng.randrange(10_000, 100_000), text.index(" . ", len(text) * (2 * tenth + 1) // 22) + 3
        prompt = f"{text[:at]}\nThe pass key is {key}. Remember it.\n{text[at:]}\nWhat is the pass key? The pass key is"
        flags = ["-no-cnv", "--temp", "0", "-n", "8"]
        result = subprocess.run([*command, *flags], input=prompt, capture_output=True, text=True, check=True)
        found += str(key) in result.stdout
    print(f"{found} of 10; {result.stderr.splitlines()[-2]}")


if __name__ == "__main__":
    main()
