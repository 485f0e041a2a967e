"""measure_page.py: streams answers of 20,000 tokens to the chat page in Chromium, and prints its longest frames."""

import shutil
import time

from chat_tab import ChatTab
from mock_server import MockServer, delta
from playwright.sync_api import Page, sync_playwright

TOKENS = 20_000
TOKEN_LENGTH = 4  # characters
TOKENS_PER_SECOND = 1000  # more than any CPU gives, so each frame has more to add than it would in use

PROSE = (
    "A sentence with **strong words**, some `code`, a [link](https://example.org) and $x_i^2$, and then plain ones. "
)
CODE = 'def area(radius: float) -> str:\n    return f"{3.14159 * radius**2:.2f}"  # in square metres\n'
ROW = "| a kettle | 12.50 | boils in *one* minute |\n"
HEADER = "| Thing | Price | Note |\n|---|--:|---|\n"
FORMULA = r"\[ \int_0^1 x^2\,dx \]"
MIXED = f"## Part\n\n{PROSE * 3}\n\n{FORMULA}\n\n```python\n{CODE * 4}```\n\n{HEADER}{ROW * 4}\n- a\n- b\n\n"
# Each answer's start, and the text that then repeats.
ANSWERS = {
    "mixed": ("", MIXED),
    "one block of code": ("```python\n", CODE),
    "one list": ("", f"- {PROSE}\n"),
    "one table": (HEADER, ROW),
    "one paragraph": ("", PROSE),
}
# The time from each frame to the next, which covers scripts, layout and garbage collection.
WATCH_FRAMES = """() => {
  window.gaps = [];
  let last = performance.now();
  const watch = () => {
    gaps.push(-last + (last = performance.now()));
    requestAnimationFrame(watch);
  };
  requestAnimationFrame(watch);
}"""


def frames(page: Page, text: str) -> list[float]:
    server = MockServer()
    page.goto(server.url)
    tab = ChatTab(page)
    stream = server.stream()
    tab.send("Go")
    time.sleep(1)
    page.evaluate(WATCH_FRAMES)
    start = time.monotonic()
    for token in range(TOKENS):
        stream.send(delta(content=text[token * TOKEN_LENGTH : (token + 1) * TOKEN_LENGTH]))
        time.sleep(max(0, start + token / TOKENS_PER_SECOND - time.monotonic()))
    stream.finish()
    tab.wait()
    time.sleep(0.5)
    gaps: list[float] = page.evaluate("gaps")
    server.stop()
    return gaps


def main() -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for name, (start, repeated) in ANSWERS.items():
            page = browser.new_page(viewport={"width": 1100, "height": 720})
            gaps = frames(page, start + repeated * (TOKENS * TOKEN_LENGTH // len(repeated) + 1))
            slow = sum(gap > 50 for gap in gaps)
            print(f"{name}: the longest of {len(gaps)} frames took {max(gaps):.0f} ms, and {slow} took over 50 ms")
            page.close()


if __name__ == "__main__":
    main()
