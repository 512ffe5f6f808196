"""Fuses a run of filters, projections, rekeys and table functions into one generated loop.

For `SELECT id, price * 2 FROM sales WHERE price > 1` the loop is about this:

    for key, row, time, cause in records:
        if row is not None:
            (c0,) = row
            if c0 is not None and c0 > 1:
                v1 = c0 * 2
                out.append((key, (v1,), time, cause))
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count, zip_longest
from typing import Literal

from tailrace.functions import Registry
from tailrace.plan.expressions import ColumnAt, Expression, columns_used, constant
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_columns, key_types
from tailrace.plan.physical.stages import Exit
from tailrace.runtime.expressions import ExpressionWriter
from tailrace.runtime.operators.base import Record
from tailrace.runtime.operators.code import block, define, tuple_of
from tailrace.runtime.values import NULL_KEY, decode, encode

Chain = Callable[[Iterable[Record]], list[Record]]

_UNKNOWN = "None"
_NULL = constant(None, None)


@dataclass(frozen=True)
class Entry:
    """How the loop takes apart the records of the operator before it."""

    step: nodes.Step
    columns: list[str]
    """The source of each of the step's columns."""
    open_row: list[str]
    """Lines that bind the names in it, given `row`."""
    key: list[str]
    """The names of the key's parts, the window's included."""
    open_key: list[str]
    """Lines that bind those names, given `key`."""
    key_form: Literal["tuple", "packed", "other"]
    key_bound: frozenset[int] = field(default_factory=frozenset)
    """The columns that need `open_key`."""


@dataclass(frozen=True)
class _Scope:
    """The source of the record's columns and key at some point of the loop."""

    columns: list[str]
    key: list[str]
    key_width: int
    rekeyed: bool = False


def compile_chain(
    entry: Entry, steps: Sequence[nodes.Step], exit: Exit, functions: Registry
) -> Chain:
    """`steps` starts with a Project. On a table, the loop gives one record for each it takes."""
    return _ChainWriter(entry, steps, exit, functions).compile()


class _ChainWriter:
    def __init__(
        self, entry: Entry, steps: Sequence[nodes.Step], exit: Exit, functions: Registry
    ) -> None:
        self._entry = entry
        self._steps = steps
        self._exit = exit
        self._is_table = nodes.is_table(entry.step)
        self._numbers = count()
        self._opens_key = False
        helpers = {"encode": encode, "decode": decode, "zip_longest": zip_longest}
        self._writer = ExpressionWriter(functions, {**helpers, "NULL_KEY": NULL_KEY})

    def compile(self) -> Chain:
        entry, first = self._entry, self._steps[0]
        assert isinstance(first, nodes.Project)
        self._opens_key = not entry.key_bound.isdisjoint(columns_used(*first.columns))
        scope = _Scope(entry.columns, entry.key, len(key_types(entry.step)))
        present = [*entry.open_row, *self._present(self._steps, scope)]
        absent = self._absent(scope)
        body = block("if row is not None:", present)
        if absent:
            body += absent if self._is_table else block("else:", absent)
        if self._opens_key:
            body = entry.open_key + body
        loop = block("for key, row, time, cause in records:", body)
        lines = ["out = []", *loop, "return out"]
        chain: Chain = define(self._writer.namespace, "chain", "records", lines)
        return chain

    def _present(self, steps: Sequence[nodes.Step], scope: _Scope) -> list[str]:
        """The lines for a record that has a row."""
        if not steps:
            return self._leave(scope) + (["continue"] if self._is_table else [])
        step, rest = steps[0], steps[1:]
        lines: list[str] = []
        match step:
            case nodes.Filter():
                lines, condition = self._writer.condition(step.predicate, scope.columns)
                return lines + block(f"if {condition}:", self._present(rest, scope))
            case nodes.Project():
                scope = replace(scope, columns=self._evaluate(step.columns, scope, lines))
            case nodes.Rekey():
                scope = _rekeyed(scope, self._evaluate(step.key, scope, lines))
            case nodes.FlatMap():
                arrays = [f"{array} or ()" for array in self._evaluate(step.arrays, scope, lines)]
                items = [self._new_name() for _ in arrays]
                each = arrays[0] if len(arrays) == 1 else f"zip_longest({', '.join(arrays)})"
                inner = self._present(rest, replace(scope, columns=scope.columns + items))
                return lines + block(f"for {', '.join(items)} in {each}:", inner)
        return lines + self._present(rest, scope)

    def _absent(self, scope: _Scope) -> list[str]:
        """The lines for a record that has only a key, or whose row was filtered from a table."""
        if not self._is_table and (
            self._exit.form != "sink"
            or any(isinstance(step, nodes.Filter | nodes.FlatMap) for step in self._steps)
        ):
            return []
        places = key_columns(self._entry.step)
        known = [
            scope.key[places[i]] if i in places else _UNKNOWN for i in range(len(scope.columns))
        ]
        scope = replace(scope, columns=known)
        lines: list[str] = []
        for step in self._steps:
            if isinstance(step, nodes.Project):
                columns = [_passed_on(column, scope) for column in step.columns]
                scope = replace(scope, columns=columns)
            elif isinstance(step, nodes.Rekey):
                self._opens_key = True
                parts = [part if _is_known(part, scope) else _NULL for part in step.key]
                scope = _rekeyed(scope, self._evaluate(parts, scope, lines))
        return [*lines, f"out.append(({self._key(scope)}, None, time, cause))"]

    def _leave(self, scope: _Scope) -> list[str]:
        exit = self._exit
        kept = len(scope.columns) - exit.split
        row, split = tuple_of(scope.columns[:kept]), scope.columns[kept:]
        if [f"{row} = row"] == self._entry.open_row:
            row = "row"
        if exit.form == "keyed":
            row = f"encode({row})"
        packed = f"encode({tuple_of(split)})"
        complete = " and ".join(f"{name} is not None" for name in split)
        if exit.form == "group":
            return block(f"if {complete}:", [f"out.append(({packed}, {row}, time, cause))"])
        if exit.form == "lookup":
            row = f"({packed} if {complete} else None, {row})"
        key = self._key(scope)
        if exit.form != "keyed" or self._is_table:
            return [f"out.append(({key}, {row}, time, cause))"]
        self._opens_key = True
        keyed = " or ".join(f"{name} is not None" for name in scope.key[: scope.key_width])
        lines = block(f"if {keyed or False}:", [f"out.append(({key}, {row}, time, cause))"])
        if exit.keeps_null_keys:
            lines += block("else:", [f"out.append((NULL_KEY, {row}, time, cause))"])
        return lines

    def _key(self, scope: _Scope) -> str:
        form = None if scope.rekeyed else self._entry.key_form
        packs = self._exit.form != "sink"
        if form == "packed" and packs:
            return "key"
        if form == "tuple":
            key = "key"
        else:
            self._opens_key |= not scope.rekeyed or len(scope.key) > scope.key_width
            key = tuple_of(scope.key)
        return f"encode({key})" if packs else key

    def _evaluate(
        self, expressions: Iterable[Expression], scope: _Scope, lines: list[str]
    ) -> list[str]:
        """Adds the lines that compute the expressions, and returns the names that hold them."""
        results = []
        for expression in expressions:
            if isinstance(expression, ColumnAt):
                results.append(scope.columns[expression.index])
            else:
                results.append(self._new_name())
                lines += self._writer.assign(results[-1], expression, scope.columns)
        return results

    def _new_name(self) -> str:
        return f"v{next(self._numbers)}"


def _rekeyed(scope: _Scope, key: list[str]) -> _Scope:
    window = scope.key[scope.key_width :]
    return _Scope(scope.columns + key, key + window, len(key), rekeyed=True)


def _passed_on(column: Expression, scope: _Scope) -> str:
    return scope.columns[column.index] if isinstance(column, ColumnAt) else _UNKNOWN


def _is_known(expression: Expression, scope: _Scope) -> bool:
    return all(scope.columns[index] != _UNKNOWN for index in columns_used(expression))
