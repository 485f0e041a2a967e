"""Draws the first table of docs/speed.md for the README: python scripts/draw_speed_chart.py > docs/speed.svg."""

import re
from html import escape
from pathlib import Path

COLOURS = {"llama.cpp": "#b8bec6", "ik_llama.cpp": "#6f7b8a", "inference-x": "#d9480f"}
LABELS, BARS, BAR, ROW, TOP = 300, 400, 12, 48, 44  # pixels


def first_table(page: str) -> list[list[str]]:
    table = re.split(r"\n(?!\|)", page[page.index("| Work |") :])[0]
    return [[cell.strip() for cell in line.split("|")[1:5]] for line in table.splitlines()[2:]]


def text(x: float, y: float, words: str, anchor: str = "start") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR - 1}" fill="{colour}"/>'


def main() -> None:
    rows = first_table((Path(__file__).parents[1] / "docs" / "speed.md").read_text())
    size = f'width="{LABELS + BARS + 60}" height="{TOP + ROW * len(rows)}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/>', text(LABELS - 10, 22, "Tokens a second, each row to its own scale", "end"))
    for n, (name, colour) in enumerate(COLOURS.items()):
        print(bar(LABELS + 120 * n, 12, BAR, colour), text(LABELS + 120 * n + 18, 22, name))
    for row, (work, *rates) in enumerate(rows):
        y, fastest = TOP + ROW * row, max(float(rate) for rate in rates if rate)
        print(text(LABELS - 10, y + 22, work, "end"))
        for n, (rate, colour) in enumerate(zip(rates, COLOURS.values(), strict=True)):
            if rate:
                width = BARS * float(rate) / fastest
                print(bar(LABELS, y + BAR * n, width, colour), text(LABELS + width + 5, y + BAR * n + 10, rate))
    print("</svg>")


if __name__ == "__main__":
    main()
