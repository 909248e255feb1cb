"""Draws the README's chart. Each row has its own scale, on which the slower linker fills the width."""

from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

WIDTH, LABEL_WIDTH, LONGEST_BAR, BAR_HEIGHT, ROW_HEIGHT, TOP = 820, 290, 350, 14, 40, 66
OUR_COLOUR, PEER_COLOUR, INK = "#c2410c", "#94a3b8", "#1e293b"


@dataclass
class Bars:
    """One row, in seconds."""

    name: str
    ours: float
    theirs: float


def _text(x: float, y: float, words: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(words)}</text>'


def _bar(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.0f}" width="{width:.0f}" height="{BAR_HEIGHT}" rx="2" fill="{colour}"/>'


def draw(title: str, peer: str, comparisons: Sequence[Bars]) -> str:
    height = TOP + ROW_HEIGHT * len(comparisons)
    parts = [
        (
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" '
            f'font-family="sans-serif" font-size="13" fill="{INK}">'
        ),
        f'<rect width="{WIDTH}" height="{height}" fill="white"/>',
        _text(12, 22, f"{title}, shorter is better. Each row has its own scale.", 'font-weight="bold"'),
    ]
    for x, colour, name in [(LABEL_WIDTH, OUR_COLOUR, "wild-amdgpu"), (LABEL_WIDTH + 130, PEER_COLOUR, peer)]:
        parts += [_bar(x, 34, BAR_HEIGHT, colour), _text(x + 20, 46, name)]
    for row, it in enumerate(comparisons):
        top = TOP + ROW_HEIGHT * row
        scale = LONGEST_BAR / max(it.ours, it.theirs)
        parts.append(_text(LABEL_WIDTH - 10, top + BAR_HEIGHT + 5, it.name, 'text-anchor="end"'))
        for y, seconds, colour, note in [
            (top, it.ours, OUR_COLOUR, f", {it.theirs / it.ours:.1f} times as fast"),
            (top + BAR_HEIGHT + 2, it.theirs, PEER_COLOUR, ""),
        ]:
            parts.append(_bar(LABEL_WIDTH, y, seconds * scale, colour))
            parts.append(_text(LABEL_WIDTH + seconds * scale + 6, y + 12, f"{seconds:.3g} s{note}"))
    return "\n".join([*parts, "</svg>", ""])
