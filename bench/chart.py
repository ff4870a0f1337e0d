"""Charts, side by side, as SVG: lines by row width, or bars by model."""

from dataclasses import dataclass
from html import escape

PANEL_WIDTH, PLOT_HEIGHT, LEFT, GAP, TOP, BOTTOM = 220, 190, 40, 24, 76, 56
BAR, BAR_WIDTH, NAMES, LABEL = 13, 130, 150, 56
COLOURS = ["#c2410c", "#475569", "#0284c7"]


@dataclass
class Series:
    label: str
    figures: list[float]


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def panel(left: int, name: str, widths: list[int], lines: list[Series], ceiling: float) -> list[str]:
    xs = [left + (i + 0.5) * PANEL_WIDTH / len(widths) for i in range(len(widths))]

    def height(percentage: float) -> float:
        return TOP + PLOT_HEIGHT * (1 - percentage / ceiling)

    parts = [text(left + PANEL_WIDTH / 2, TOP - 8, name, 'text-anchor="middle" font-weight="bold"')]
    for level in range(0, 101, 25):
        parts.append(f'<path d="M{left} {height(level):.0f}h{PANEL_WIDTH}" stroke="#e2e8f0"/>')
        if left == LEFT:
            parts.append(text(left - 6, height(level) + 4, str(level), 'text-anchor="end"'))
    for x, width in zip(xs, widths, strict=True):
        y = height(0) + 12
        parts.append(text(x, y, f"{width:,}", f'text-anchor="end" transform="rotate(-45 {x:.0f} {y:.0f})"'))
    for line, colour in reversed(list(zip(lines, COLOURS, strict=False))):
        points = " ".join(f"{x:.0f},{height(p):.0f}" for x, p in zip(xs, line.figures, strict=True))
        parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2.5"/>')
    return parts


def document(title: str, width: int, height: int, legend: list[Series], body: list[str]) -> str:
    size = f'width="{max(width, 720)}" height="{height}"'
    parts = [f'<rect {size} fill="white"/>', text(LEFT, 22, title, 'font-size="14"')]
    for i, line in enumerate(legend):
        parts.append(text(LEFT + 100 * i, 42, line.label, f'fill="{COLOURS[i]}" font-weight="bold"'))
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([opening, *parts, *body, "</svg>\n"])


def draw(title: str, widths: list[int], panels: dict[str, list[Series]]) -> str:
    ceiling = max(105, *(p for lines in panels.values() for line in lines for p in line.figures))
    body = []
    for i, (name, lines) in enumerate(panels.items()):
        body += panel(LEFT + i * (PANEL_WIDTH + GAP), name, widths, lines, ceiling)
    width = LEFT + len(panels) * (PANEL_WIDTH + GAP)
    return document(f"{title}; by columns", width, TOP + PLOT_HEIGHT + BOTTOM, next(iter(panels.values())), body)


def draw_bars(title: str, names: list[str], panels: dict[str, list[Series]]) -> str:
    """Each bar is labelled with its figure, and a panel's longest fills it."""
    legend = next(iter(panels.values()))
    group = BAR * (len(legend) + 1)
    body = [text(NAMES - 8, TOP + row * group + BAR + 4, name, 'text-anchor="end"') for row, name in enumerate(names)]
    for i, (heading, lines) in enumerate(panels.items()):
        left = NAMES + i * (BAR_WIDTH + LABEL)
        longest = max(figure for line in lines for figure in line.figures)
        body.append(text(left, TOP - 8, heading, 'font-weight="bold"'))
        for k, line in enumerate(lines):
            for row, figure in enumerate(line.figures):
                y, length = TOP + row * group + k * BAR, BAR_WIDTH * figure / longest
                body.append(f'<rect x="{left}" y="{y}" width="{length:.0f}" height="{BAR - 2}" fill="{COLOURS[k]}"/>')
                body.append(text(left + length + 4, y + BAR - 4, f"{figure:,.0f}", 'font-size="10"'))
    return document(title, NAMES + len(panels) * (BAR_WIDTH + LABEL), TOP + len(names) * group, legend, body)
