"""Draws rows as a table while they arrive, so that a result of any size can be shown."""

import textwrap
from collections.abc import Sequence
from itertools import zip_longest

from rich.cells import cell_len, chop_cells

_NARROWEST = 6


class Grid:
    """Columns are as wide as the rows so far need. One that must grow gets a new heading."""

    def __init__(self, names: Sequence[str], numeric: Sequence[bool], room: int | None) -> None:
        """With `room`, cells wrap so that lines are no wider."""
        self._names = names
        self._numeric = numeric
        self._room = room
        self._widths: list[int] = []

    def lines(self, rows: Sequence[Sequence[str]], least: int = 0) -> list[str]:
        """The next lines of the table. `least` leaves space in each column for rows to come."""
        needed = [
            max(least, *map(cell_len, cells)) for cells in zip(self._names, *rows, strict=True)
        ]
        widths = self._fitted(
            [max(pair) for pair in zip_longest(needed, self._widths, fillvalue=0)]
        )
        lines = []
        if widths != self._widths:
            lines += self.end()
            self._widths = widths
            lines += [self._rule("┌┬┐"), *self._row(self._names), self._rule("├┼┤")]
        for row in rows:
            lines += self._row(row)
        return lines

    def end(self) -> list[str]:
        return [self._rule("└┴┘")] if self._widths else []

    def _fitted(self, widths: list[int]) -> list[int]:
        if self._room is None:
            return widths
        room = self._room - 3 * len(widths) - 1
        cap = min(max(widths), room)
        while cap > _NARROWEST and sum(min(width, cap) for width in widths) > room:
            cap -= 1
        return [min(width, max(cap, _NARROWEST)) for width in widths]

    def _rule(self, corners: str) -> str:
        left, middle, right = list(corners)
        return left + middle.join("─" * (width + 2) for width in self._widths) + right

    def _row(self, cells: Sequence[str]) -> list[str]:
        pieces = map(_wrapped, cells, self._widths)
        return [
            "│ " + " │ ".join(map(_padded, line, self._widths, self._numeric)) + " │"
            for line in zip_longest(*pieces, fillvalue="")
        ]


def _wrapped(text: str, width: int) -> list[str]:
    if cell_len(text) <= width:
        return [text]
    return textwrap.wrap(text, width) if text.isascii() else chop_cells(text, width)


def _padded(text: str, width: int, numeric: bool) -> str:
    padding = " " * (width - cell_len(text))
    return padding + text if numeric else text + padding
