"""The names that ksqlDB gives to columns that a statement does not name."""

import re
from collections import defaultdict

from tailrace.plan.select.frame import Frame, Slot
from tailrace.schema import PSEUDOCOLUMNS, WINDOW_BOUNDS
from tailrace.sql import tree

_ANONYMOUS = "KSQL_COL"
_NUMBERED = re.compile(r"(.*)_([0-9]{1,9})", re.DOTALL)


class Names:
    """Numbers each name apart from the sources' columns and from the names given so far."""

    def __init__(self, frame: Frame) -> None:
        self._frame = frame
        self._taken: defaultdict[str, set[int]] = defaultdict(set)
        self._next: defaultdict[str, int] = defaultdict(int)
        for slot in frame.slots:
            if slot.name and slot.source and slot.role not in ("pseudo", "window"):
                stem, number = _split(slot.name)
                self._taken[stem].add(number)

    def fresh(self, stem: str) -> str:
        number = self._next[stem]
        while number in self._taken[stem]:
            number += 1
        self._next[stem] = number + 1
        return f"{stem}_{number}" if number or stem == _ANONYMOUS else stem

    def of(self, node: tree.Expression) -> str:
        match node:
            case tree.ColumnRef(name):
                slots = [self._frame.slots[i] for i in self._frame.matches(node)]
                return prefixed(slots[0]) if slots and self._clashes(name) else name
            case tree.Dereference(_, name):
                return self.fresh(_split(name)[0])
        return self.fresh(_ANONYMOUS)

    def _clashes(self, name: str) -> bool:
        if not self._frame.is_join or name in WINDOW_BOUNDS:
            return False
        return name in PSEUDOCOLUMNS or len(self._frame.matches(tree.ColumnRef(name))) > 1


def prefixed(slot: Slot) -> str:
    """A column's name in a join, such as ORDERS_ID."""
    return "_".join(filter(None, (slot.source, slot.name)))


def _split(name: str) -> tuple[str, int]:
    found = _NUMBERED.fullmatch(name)
    return (found[1], int(found[2])) if found else (name, 0)
