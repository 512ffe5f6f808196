"""Finds in one query the rows on which a view is certain to fail.

A failed run names only its first bad row, and trial runs take milliseconds each. But the usual
failures can be foreseen: text that does not parse, a division by zero, `throwIf`, and a value that
does not fit its column. Whatever is in doubt is left to the trials.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import TableName
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.aliases import Aliases, Unresolved
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

_MAX_CHECKS = 255
_MAX_SHOWN = 200
_ARM_BY_ARM = "SETTINGS short_circuit_function_evaluation = 'force_enable'"
_ROW_BY_ROW = {"type", "with", "select", "tables", "where", "group_by", "group_by_all", "order_by"}
# These may leave an argument out. The branches of `if` are followed under its condition.
_LAZY = re.compile(r"and|or|lambda|.*(if|case|coalesce|ifnull|ignore|type|size|constant).*|is.*")
_PARSES = re.compile(
    r"to(U?Int(8|16|32|64)|Float(32|64)|Decimal(32|64|128)|Date|DateTime(64)?|UUID|IPv[46])"
    r"|parseDateTime(64)?BestEffort"
)


class Conversion(NamedTuple):
    """A view, with those of its columns that its target takes, and the checks that they fit."""

    subject: str
    select: Tree
    values: Sequence[str]


class _Check(NamedTuple):
    condition: Tree
    reason: str | None
    """None for rows that are not looked at any further."""


class Screen:
    """For views that read `table`, which has `columns` and keeps its rows in order."""

    def __init__(
        self,
        connection: Connection,
        parser: Parser,
        table: TableName,
        columns: Sequence[str],
        views: Sequence[Conversion],
    ) -> None:
        self._connection = connection
        self._parser = parser
        self._table = table
        self._columns = columns
        listed = connection.rows(
            "SELECT name, is_aggregate FROM system.functions "
            "WHERE origin = 'System' AND (deterministic OR is_aggregate) AND name != 'arrayJoin'"
        )
        self._aggregates = {name.lower() for name, is_aggregate in listed if is_aggregate}
        self._plain = {name.lower() for name, _ in listed} - self._aggregates
        self._queries: list[tuple[str, list[str]]] = []
        for view in views:
            with suppress(Unresolved):
                self._add(view)

    def __bool__(self) -> bool:
        return bool(self._queries)

    def failures(self) -> dict[int, str]:
        """The reasons, by the rows' numbers."""
        found: dict[int, str] = {}
        for sql, reasons in self._queries:
            # It fails on a row that fails in a way that was not foreseen.
            with suppress(ClickHouseError):
                for mark in re.finditer(rb"[^\0]", self._connection.query(sql, "RowBinary")):
                    found.setdefault(mark.start(), reasons[mark[0][0] - 1])
        return found

    def _add(self, view: Conversion) -> None:
        checks: list[_Check] = []
        for check in islice(self._checks_of(view), _MAX_CHECKS):
            checks += [check] if check not in checks else []
        while checks and checks[-1].reason is None:
            checks.pop()
        if checks:
            marks = [trees.constant(at if c.reason else 0) for at, c in enumerate(checks, 1)]
            arms = [
                arm for c, mark in zip(checks, marks, strict=True) for arm in (c.condition, mark)
            ]
            first = trees.call("toUInt8", trees.call("multiIf", *arms, trees.constant(0)))
            sql = f"{self._selecting(first)} {_ARM_BY_ARM}"
            self._queries.append((sql, [f"{view.subject}: {check.reason}" for check in checks]))

    def _checks_of(self, view: Conversion) -> Iterator[_Check]:
        """In an order in which none is worked out for a row that would make it fail."""
        select, *others = trees.find(view.select, "SelectQuery")
        clauses, tables = {key for key, value in select.items() if value}, select["tables"]
        names = {call["name"].lower() for call in trees.find(select, "Function")}
        if others or clauses - _ROW_BY_ROW or len(trees.children(tables)) > 1:
            return
        if names & {"arrayjoin", "unnest", "untuple"} or trees.find(
            select, "ColumnsTransformerList"
        ):
            return
        [source] = trees.find(tables, "TableIdentifier")
        aliases = Aliases(select, source.get("alias", ""), self._columns)
        if where := aliases.expanded(select.get("where")):
            if not self._is_plain(where):
                return
            conjuncts = list(trees.conjuncts(where))
            for conjunct in conjuncts:
                # ClickHouse may try the others first, so they must let the row through.
                rest = [other for other in conjuncts if other is not conjunct]
                for check in self._checks_in(conjunct, []):
                    yield check._replace(condition=_all_of([check.condition, *rest]))
                    yield check._replace(reason=None)
            yield _Check(trees.call("not", _all_of([where])), None)
        for value in view.values:
            with suppress(Unresolved):
                yield from self._checks_in(aliases.expanded(self._parser.expression(value)), [])

    def _checks_in(self, node: Tree, given: list[Tree]) -> Iterator[_Check]:
        """`given` are the conditions under which the expression is worked out."""
        if node["type"] != "Function":
            return
        name, operands = node["name"].lower(), trees.arguments(node)
        if name == "if" and len(operands) == 3:
            condition, then, otherwise = operands
            yield from self._checks_in(condition, given)
            yield from self._checks_in(then, [*given, condition])
            yield from self._checks_in(otherwise, [*given, trees.call("not", _all_of([condition]))])
        elif name == "ifnull" and operands:
            yield from self._checks_in(operands[0], given)
        elif name in self._plain | self._aggregates and (
            name == "throwif" or not _LAZY.fullmatch(name)
        ):
            for operand in operands:
                yield from self._checks_in(operand, given)
            if operands and (check := self._failure_of(node)):
                condition = _all_of([*given, check.condition])
                if self._is_plain(condition) and self._is_valid(condition):
                    yield check._replace(condition=condition)

    def _failure_of(self, call: Tree) -> _Check | None:
        name, operands = call["name"], trees.arguments(call)
        shown = [f"({self._parser.format_expression(operand)})" for operand in operands]
        if name.upper() == "CAST":
            name, shown = f"to{trees.text_of(operands[-1])}", shown[:1]
        if name == "throwIf":
            message = trees.text_of(operands[1]) if len(operands) > 1 else None
            return _Check(operands[0], message or "Value passed to 'throwIf' function is non-zero")
        if name in ("intDiv", "modulo") and len(shown) == 2:
            whole = (f"match(toTypeName({each}), '^(Nullable.)?U?Int')" for each in shown)
            condition = f"{' AND '.join(whole)} AND {shown[1]} = 0 AND {shown[0]} IS NOT NULL"
            return _Check(self._parser.expression(condition), "Division by zero")
        if _PARSES.fullmatch(name):
            reason = f"Cannot parse the text in {self._parser.format_expression(call)[:_MAX_SHOWN]}"
            return _Check(self._parser.expression(unparsable(name, shown)), reason)
        return None

    def _is_plain(self, expression: Tree) -> bool:
        names = {call["name"].lower() for call in trees.find(expression, "Function")}
        return names <= self._plain | {"lambda"}

    def _is_valid(self, condition: Tree) -> bool:
        try:
            self._connection.rows(f"DESCRIBE ({self._selecting(condition)})")
        except ClickHouseError:
            return False
        return True

    def _selecting(self, expression: Tree) -> str:
        return f"SELECT {self._parser.format_expression(expression)} FROM {self._table.sql}"


def unparsable(function: str, operands: Sequence[str]) -> str:
    """A condition that holds only for text on which the function fails."""
    text = operands[0]
    # From a Nullable they all give NULL.
    conditions = [
        f"toTypeName({text}) IN ('String', 'LowCardinality(String)')",
        f"{function}OrNull({', '.join(operands)}) IS NULL",
    ]
    # These take more than their OrNull twins do.
    if "Int" in function:
        conditions.append(f"NOT match({text}, '^[+-]?[0-9]+$')")
    elif function.startswith("toDateTime"):
        conditions.append(f"parseDateTimeBestEffortOrNull({text}) IS NULL")
        conditions.append(f"NOT match({text}, '^[ .,+-]*[0-9]')")
    return " AND ".join(conditions)


def _all_of(conditions: Sequence[Tree]) -> Tree:
    """It is 0 or 1, and never NULL."""
    every = trees.call("and", *conditions, trees.constant(1))
    return trees.call("ifNull", every, trees.constant(0))
