"""Bounds what lambdas may do for one value, since nesting them multiplies their work.

The outermost call of a function that takes a lambda opens a budget, which all inside it share.
It counts items rather than time, so a row gives the same result on any machine.
"""

import threading
from typing import Any

MAX_SPENT = 5_000_000
"""Items visited, generated or returned."""
CHARACTERS_AN_ITEM = 16


class _Budget(threading.local):
    _depth = 0
    _left = 0

    def __enter__(self) -> None:
        if not self._depth:
            self._left = MAX_SPENT
        self._depth += 1

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        # A lambda's body may have made NULL of the refusal, and that result must not stand.
        self._require(0)

    def spend(self, items: int) -> None:
        """Raises once the budget is gone. Outside a lambda it does nothing."""
        if self._depth:
            self._require(items)
            self._left -= items

    def kept(self, value: Any) -> Any:
        """The value, once it has been paid for."""
        if isinstance(value, str | bytes | list | dict):
            self.spend(self.weight(value))
        return value

    def weight(self, value: Any) -> int:
        """A value's size in items. It raises as soon as that is more than is left."""
        total, pending = 0, [value]
        while pending:
            each = pending.pop()
            if isinstance(each, str | bytes):
                total += len(each) // CHARACTERS_AN_ITEM
            elif isinstance(each, list | dict):
                total += len(each)
                pending += [*each, *each.values()] if isinstance(each, dict) else each
            else:
                continue
            self._require(total)
        return total

    def _require(self, items: int) -> None:
        if items > self._left:
            self._left = -1
            raise ValueError(f"lambdas may handle at most {MAX_SPENT:,} items for one value")


budget = _Budget()
