"""Ratios as an SVG bar chart on a logarithmic scale."""

from __future__ import annotations

import math
from collections.abc import Mapping
from html import escape

WIDTH, LABELS, TOP, ROW = 760, 310, 62, 24
TICKS = (1, 3, 10, 30, 100, 300, 1000)


def bars(title: str, subtitle: str, ratios: Mapping[str, float]) -> str:
    widest, bottom = max(*ratios.values(), 3), TOP + ROW * len(ratios)

    def x(ratio: float) -> int:
        return round(LABELS + (WIDTH - LABELS - 60) * math.log(max(ratio, 1), widest))

    shapes = [text(16, 26, title, 'font-size="16" font-weight="bold"'), text(16, 46, subtitle)]
    for tick in (tick for tick in TICKS if tick <= widest):
        shapes.append(f'<path d="M{x(tick)} {TOP}V{bottom}" stroke="#ddd"/>')
        shapes.append(text(x(tick), bottom + 16, f"{tick}x", 'text-anchor="middle"'))
    for y, (label, ratio) in zip(range(TOP, bottom, ROW), ratios.items(), strict=True):
        shapes += [
            text(LABELS - 8, y + 16, label, 'text-anchor="end"'),
            f'<path d="M{LABELS} {y + 12}H{x(ratio)}" stroke="#2f6fb3" stroke-width="16"/>',
            text(x(ratio) + 6, y + 16, f"{ratio:.{0 if ratio >= 10 else 1}f}x"),
        ]
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{bottom + 30}" '
            'font-family="sans-serif" font-size="12" fill="#222">',
            '<rect width="100%" height="100%" fill="#fff"/>',
            *shapes,
            "</svg>\n",
        ]
    )


def text(x: int, y: int, words: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(words)}</text>'
