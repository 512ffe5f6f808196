"""Finds the keys and windows that a pull query's WHERE pins down, so that it need not scan."""

from typing import NamedTuple

from tailrace.errors import Rejected
from tailrace.plan import expressions as ir
from tailrace.plan.context import Context
from tailrace.plan.select.frame import scan
from tailrace.schema import BIGINT, INTEGER, PSEUDOCOLUMNS, Source
from tailrace.sql import tree, walking

_MAX_COMBINATIONS = 10_000
"""IN lists on several key columns multiply. Past this many keys, the query scans."""
_MIRRORED = {"=": "=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}

Choices = list[dict[str, ir.Expression]]
"""A row can pass only if it has the values of one of these, by key column."""
_ANY: Choices = [{}]


class Bounds(NamedTuple):
    """Both ends are included, and None is no end."""

    low: int | None = None
    high: int | None = None


def pinned_keys(
    condition: tree.Expression, source: Source, context: Context
) -> tuple[tuple[ir.Expression, ...], ...] | None:
    choices = _KeyFinder(source, context).choices(condition)
    key = source.key_fields
    if any(len(choice) < len(key) for choice in choices):
        return None
    return tuple(tuple(choice[field.name] for field in key) for choice in choices)


class _KeyFinder:
    def __init__(self, source: Source, context: Context) -> None:
        self._types = {field.name: field.type for field in source.key_fields}
        self._binder = context.binder(scan(source, source.name))

    def choices(self, condition: tree.Expression) -> Choices:
        match condition:
            case tree.Logical("OR", operands):
                return [choice for operand in operands for choice in self.choices(operand)]
            case tree.Logical("AND", operands):
                found = _ANY
                for operand in operands:
                    found = _both(found, self.choices(operand))
                return found
            case tree.Comparison("=", tree.ColumnRef(name), value) if name in self._types:
                return self._one_of(name, (value,))
            case tree.Comparison("=", value, tree.ColumnRef(name)) if name in self._types:
                return self._one_of(name, (value,))
            case tree.In(tree.ColumnRef(name), values) if name in self._types:
                return self._one_of(name, values)
        return _ANY

    def _one_of(self, name: str, values: tuple[tree.Expression, ...]) -> Choices:
        if any(
            isinstance(part, tree.ColumnRef) for value in values for part in walking.walk(value)
        ):
            return _ANY
        found: Choices = []
        for value in values:
            try:
                found.append({name: self._binder.assigned(value, self._types[name])})
            except Rejected:
                # A wider number can still equal a key. Text for a number is refused, as in ksqlDB.
                if isinstance(value, tree.Constant) and isinstance(value.value, str):
                    raise
                return _ANY
        return found


def _both(first: Choices, second: Choices) -> Choices:
    if len(first) > 1 and len(second) > 1 and len(first) * len(second) > _MAX_COMBINATIONS:
        return first
    return [{**other, **one} for one in first for other in second] if any(second) else first


def window_starts(predicate: ir.Expression | None, source: Source) -> Bounds:
    """What the predicate allows WINDOWSTART to be."""
    if predicate is None or source.window is None:
        return Bounds()
    return _bounds(predicate, len(source.columns) + len(PSEUDOCOLUMNS))


def _bounds(predicate: ir.Expression, column: int) -> Bounds:
    match predicate:
        case ir.Logical("AND", operands):
            parts = [_bounds(operand, column) for operand in operands]
            return Bounds(
                max((part.low for part in parts if part.low is not None), default=None),
                min((part.high for part in parts if part.high is not None), default=None),
            )
        case ir.Compare(operator, ir.ColumnAt(index), ir.Constant() as limit) if index == column:
            return _compared(operator, limit)
        case ir.Compare(operator, ir.Constant() as limit, ir.ColumnAt(index)) if index == column:
            return _compared(_MIRRORED.get(operator), limit)
    return Bounds()


def _compared(operator: str | None, limit: ir.Constant) -> Bounds:
    if limit.type not in (INTEGER, BIGINT) or limit.value is None or operator not in _MIRRORED:
        return Bounds()
    low = {"=": limit.value, ">=": limit.value, ">": limit.value + 1}
    high = {"=": limit.value, "<=": limit.value, "<": limit.value - 1}
    return Bounds(low.get(operator), high.get(operator))
