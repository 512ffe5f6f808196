"""Draws ratios as bars on a logarithmic scale, to either side of parity."""

from collections.abc import Sequence
from math import log2

_WIDTH, _ROW, _TOP = 760, 26, 44
_PARITY, _DOUBLING = 400, 56


def bar_chart(bars: Sequence[tuple[str, float]]) -> str:
    height = _TOP + _ROW * len(bars) + 12
    shapes = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{height}" '
        'font-family="sans-serif" font-size="13">',
        f'<rect width="{_WIDTH}" height="{height}" fill="white"/>',
        '<text x="12" y="24" font-weight="bold">Tailrace as a multiple of each peer</text>',
    ]
    for number, (label, ratio) in enumerate(bars):
        top, end = _TOP + _ROW * number, _PARITY + _DOUBLING * log2(ratio)
        shapes += [
            f'<text x="12" y="{top + 14}">{label}</text>',
            f'<rect x="{min(end, _PARITY):.0f}" y="{top}" width="{abs(end - _PARITY):.0f}" '
            f'height="18" fill="{"#0b7285" if ratio >= 1 else "#c2571a"}"/>',
            f'<text x="{max(end, _PARITY) + 6:.0f}" y="{top + 14}">{ratio:.2f}</text>',
        ]
    axis = f'<path d="M{_PARITY} {_TOP - 6}V{height - 8}" stroke="#333"/>'
    return "\n".join([*shapes, axis, "</svg>\n"])
