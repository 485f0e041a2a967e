"""Draws the first table of docs/lossy.md: python scripts/draw_loss_chart.py > docs/lossy.svg.

A line joins a masked setting to the same weights without the mask.
"""

import math
import re
from dataclasses import dataclass
from pathlib import Path

from draw_speed_chart import text

COLOURS = {"llama-quantize": "#6f7b8a", "--fractal": "#d9480f", "with --sparsity": "#1c7ed6"}
LEFT, TOP, WIDTH, HEIGHT = 60, 40, 640, 360  # pixels
LOSSES = [0.01, 0.03, 0.1, 0.3]


@dataclass(frozen=True)
class Point:
    weights: str
    sparsity: str
    rate: float
    loss: float

    @property
    def kind(self) -> str:
        if self.sparsity:
            return "with --sparsity"
        return "--fractal" if self.weights.startswith("--fractal") else "llama-quantize"

    def label(self, x: int, y: int) -> str:
        """Each kind has its own side of the point, since equal sizes lie close together."""
        name = self.weights.removeprefix("--fractal").strip() or "default"
        is_fractal = self.weights.startswith("--fractal")
        if self.sparsity:
            return text(x, y + (20 if is_fractal else -9), f"{name} + {self.sparsity}", "middle")
        return text(x - 8, y + 4, name, "end") if is_fractal else text(x + 8, y + 4, name)


def read_points(page: str) -> list[Point]:
    table = re.split(r"\n(?!\|)", page[page.index("| Weights |") :])[0]
    rows = [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()[2:]]
    return [
        Point(weights, sparsity, float(rate), float(loss)) for weights, sparsity, _, rate, _, loss, _ in rows if loss
    ]


def main() -> None:
    points = read_points((Path(__file__).parents[1] / "docs" / "lossy.md").read_text())
    low = 5 * math.floor(min(point.rate for point in points) / 5)
    high = 5 * math.ceil(max(point.rate for point in points) / 5)

    def place(rate: float, loss: float) -> tuple[int, int]:
        across = math.log(loss / LOSSES[0]) / math.log(LOSSES[-1] / LOSSES[0])
        return round(LEFT + WIDTH * across), round(TOP + HEIGHT * (high - rate) / (high - low))

    size = f'width="{LEFT + WIDTH + 70}" height="{TOP + HEIGHT + 50}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">')
    print(f'<rect {size} fill="white"/>', text(10, 22, "Tokens a second"))
    print(text(LEFT + WIDTH / 2, TOP + HEIGHT + 40, "Mean KL divergence", "middle"))
    for loss in LOSSES:
        print(text(place(low, loss)[0], TOP + HEIGHT + 18, str(loss), "middle"))
    for tick in range(low, high + 1, 5):
        y = place(tick, 1)[1]
        print(f'<path d="M{LEFT} {y}h{WIDTH}" stroke="#ddd"/>', text(LEFT - 8, y + 4, str(tick), "end"))

    dense = {point.weights: place(point.rate, point.loss) for point in points if not point.sparsity}
    for n, (kind, colour) in enumerate(COLOURS.items()):
        print(f'<g fill="{colour}">', text(LEFT + 200 + 120 * n, 22, f"● {kind}"))
        for point in (point for point in points if point.kind == kind):
            x, y = place(point.rate, point.loss)
            if point.sparsity and point.weights in dense:
                from_x, from_y = dense[point.weights]
                print(f'<path d="M{from_x} {from_y}L{x} {y}" stroke="{colour}" opacity="0.3"/>')
            print(f'<circle cx="{x}" cy="{y}" r="4"/>', point.label(x, y))
        print("</g>")
    print("</svg>")


if __name__ == "__main__":
    main()
