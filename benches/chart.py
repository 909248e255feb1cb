"""Draws the README's chart. Each project has its own scale, on which ld.lld fills the width."""

from collections.abc import Sequence
from html import escape

from speed import US, Comparison

WIDTH, LABEL_WIDTH, LONGEST_BAR, BAR_HEIGHT, ROW_HEIGHT, TOP = 760, 150, 440, 18, 54, 66
OUR_COLOUR, PEER_COLOUR, INK = "#c2410c", "#94a3b8", "#1e293b"


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'


def draw(comparisons: Sequence[Comparison]) -> str:
    height = TOP + ROW_HEIGHT * len(comparisons)
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
            f'font-family="sans-serif" font-size="13" fill="{INK}">'
        ),
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(12, 22, "Link time, shorter is better. Each project has its own scale.", 'font-weight="bold"'),
    ]
    for x, colour, name in [(LABEL_WIDTH, OUR_COLOUR, US), (LABEL_WIDTH + 130, PEER_COLOUR, "the faster ld.lld")]:
        parts += [_bar(x, 34, BAR_HEIGHT, colour), _text(x + 24, 48, name)]
    for row, it in enumerate(comparisons):
        top = TOP + ROW_HEIGHT * row
        scale = LONGEST_BAR / max(it.seconds[US], it.peer_seconds)
        parts.append(_text(LABEL_WIDTH - 10, top + BAR_HEIGHT + 5, it.name, 'text-anchor="end"'))
        for y, seconds, colour, note in [
            (top, it.seconds[US], OUR_COLOUR, f", {it.speedup:.1f} times as fast"),
            (top + BAR_HEIGHT + 2, it.peer_seconds, PEER_COLOUR, ""),
        ]:
            parts.append(_bar(LABEL_WIDTH, y, seconds * scale, colour))
            parts.append(_text(LABEL_WIDTH + seconds * scale + 6, y + 14, f"{seconds * 1e3:,.1f} ms{note}"))
    return "\n".join([*parts, "</svg>", ""])
