"""Draws the first table of docs/lossy.md: python scripts/draw_loss_chart.py > docs/lossy.svg."""

import math
import re
from pathlib import Path

from draw_speed_chart import text

COLOURS = {"--sparsity": "#1c7ed6", "--fractal": "#d9480f", "plain": "#6f7b8a"}
LEFT, TOP, WIDTH, HEIGHT = 60, 40, 600, 320  # pixels
LOSSES = [0.01, 0.03, 0.1, 0.3]


def points(page: str) -> list[tuple[str, float, float]]:
    table = re.split(r"\n(?!\|)", page[page.index("| Setting |") :])[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return [(row[0], float(row[2]), float(row[4])) for row in rows if row[4]]


def main() -> None:
    found = points((Path(__file__).parents[1] / "docs" / "lossy.md").read_text())
    low, high = (5 * math.floor(pick(rate for _, rate, _ in found) / 5) + more for pick, more in ((min, 0), (max, 5)))

    def place(rate: float, loss: float) -> tuple[float, float]:
        across = math.log(loss / LOSSES[0]) / math.log(LOSSES[-1] / LOSSES[0])
        return LEFT + WIDTH * across, TOP + HEIGHT * (high - rate) / (high - low)

    size = f'width="{LEFT + WIDTH + 70}" height="{TOP + HEIGHT + 50}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/>', text(10, 22, "Tokens a second"))
    print(text(LEFT + WIDTH / 2, TOP + HEIGHT + 40, "Mean KL divergence", "middle"))
    for loss in LOSSES:
        print(text(place(low, loss)[0], TOP + HEIGHT + 18, str(loss), "middle"))
    for tick in range(low, high + 1, 5):
        y = place(tick, 1)[1]
        print(f'<path d="M{LEFT} {y:.0f}h{WIDTH}" stroke="#ddd"/>', text(LEFT - 8, y + 4, str(tick), "end"))
    for n, (kind, colour) in enumerate(COLOURS.items()):
        print(f'<g fill="{colour}">', text(LEFT + 200 + 100 * n, 22, f"● {kind}"))
        for name, rate, loss in found:
            if (name.split()[0] if name.startswith("--") else "plain") == kind:
                x, y = place(rate, loss)
                label = (
                    text(x - 7, y - 5, name.removeprefix(kind) or "default", "end")
                    if n < 2
                    else text(x + 7, y + 12, name)
                )
                print(f'<circle cx="{x:.0f}" cy="{y:.0f}" r="4"/>', label)
        print("</g>")
    print("</svg>")


if __name__ == "__main__":
    main()
