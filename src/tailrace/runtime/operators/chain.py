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
from tailrace.plan.expressions import Call, ColumnAt, Expression, columns_used, constant, walk
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import column_types, key_columns, key_types, key_window, width
from tailrace.plan.physical.stages import Exit
from tailrace.runtime.code import block, define, names, tuple_of
from tailrace.runtime.expressions import ExpressionWriter
from tailrace.runtime.operators.base import SLICE, Emit, Record
from tailrace.runtime.values import NULL_KEY, decode, encode
from tailrace.schema import BYTES, STRING, ArrayType, MapType, SqlType

Chain = Callable[[Iterable[Record]], list[Record]]

SPILL_SIZE = 1 << 22
"""How many characters, bytes or items some results may hold before they are passed on."""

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


def keyed_entry(step: nodes.Step, columns: list[str], open_row: list[str]) -> Entry:
    """For records with a packed key. Its parts are the step's columns after `columns`."""
    key = names("k", len(key_types(step)))
    bound = range(len(columns), width(step))
    open_key = [f"{tuple_of(key)} = decode(key)"]
    return Entry(
        step, [*columns, *key[: len(bound)]], open_row, key, open_key, "packed", frozenset(bound)
    )


def listed_entry(step: nodes.Identify | nodes.Union | nodes.TopN | nodes.Over) -> Entry:
    """For rows that come as lists, without the columns that they were partitioned by."""
    before = width(nodes.inputs(step)[0])
    sent, added = before, 0
    if isinstance(step, nodes.TopN | nodes.Over):
        sent -= len(step.partition)
        added = len(step.functions if isinstance(step, nodes.TopN) else step.calls)
    columns = names("c", before + added)
    return keyed_entry(step, columns, [f"[{', '.join(columns[:sent] + columns[before:])}] = row"])


@dataclass(frozen=True)
class _Scope:
    """The source of the record's columns and key at some point of the loop."""

    columns: list[str]
    key: list[str]
    key_width: int
    rekeyed: bool = False


def compile_chain(
    entry: Entry, steps: Sequence[nodes.Step], exit: Exit, functions: Registry, spill: Emit | None
) -> Chain:
    """`steps` starts with a Project. On a table, the loop gives one record for each it takes.

    Where its results can be much larger than its input, it hands the earlier ones to `spill`.
    """
    return _ChainWriter(entry, steps, exit, functions, spill).compile()


def can_grow(expressions: Iterable[Expression]) -> bool:
    """Whether a function may make a long text or collection of a short one."""
    parts = (part for each in expressions for part in walk(each))
    return any(isinstance(part, Call) and has_length(part.type) for part in parts)


def has_length(of: SqlType | None) -> bool:
    return of in (STRING, BYTES) or isinstance(of, ArrayType | MapType)


class _ChainWriter:
    def __init__(
        self,
        entry: Entry,
        steps: Sequence[nodes.Step],
        exit: Exit,
        functions: Registry,
        spill: Emit | None,
    ) -> None:
        self._spills = spill is not None and any(
            isinstance(step, nodes.FlatMap)
            or (isinstance(step, nodes.Project) and can_grow(step.columns))
            for step in steps
        )
        self._entry = entry
        self._steps = steps
        self._exit = exit
        self._is_table = nodes.is_table(entry.step)
        self._numbers = count()
        self._opens_key = False
        helpers: dict[str, object] = {
            "encode": encode,
            "decode": decode,
            "zip_longest": zip_longest,
        }
        if window := key_window(entry.step):
            helpers["end_of"] = window.end_of
        self._writer = ExpressionWriter(
            functions, {**helpers, "NULL_KEY": NULL_KEY, "spill": spill}
        )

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
        lines = ["out, size = [], 0", *loop, "return out"]
        chain: Chain = define(self._writer.namespace, "chain", "records", lines)
        return chain

    def _present(self, steps: Sequence[nodes.Step], scope: _Scope) -> list[str]:
        """The lines for a record that has a row."""
        if not steps:
            lines = self._spilling(scope) + self._leave(scope)
            return lines + (["continue"] if self._is_table else [])
        step, rest = steps[0], steps[1:]
        lines = []
        match step:
            case nodes.Filter():
                lines, condition = self._writer.condition(step.predicate, scope.columns)
                return lines + block(f"if {condition}:", self._present(rest, scope))
            case nodes.Project():
                scope = replace(scope, columns=self._evaluate(step.columns, scope, lines))
            case nodes.Rekey():
                scope = _rekeyed(scope, step, self._evaluate(step.key, scope, lines))
            case nodes.FlatMap():
                arrays = [f"{array} or ()" for array in self._evaluate(step.arrays, scope, lines)]
                items = [self._new_name() for _ in arrays]
                each = arrays[0] if len(arrays) == 1 else f"zip_longest({', '.join(arrays)})"
                inner = self._present(rest, replace(scope, columns=scope.columns + items))
                return lines + block(f"for {', '.join(items)} in {each}:", inner)
        return lines + self._present(rest, scope)

    def _spilling(self, scope: _Scope) -> list[str]:
        if not self._spills:
            return []
        columns = zip(scope.columns, column_types(self._steps[-1]), strict=True)
        lengths = [f"len({name} or ())" for name, of in columns if has_length(of)]
        spill = ["spill(out)", "out, size = [], 0"]
        return [
            *block(f"if size > {SPILL_SIZE}:", spill),
            f"size += {' + '.join([str(SPILL_SIZE // (4 * SLICE)), *lengths])}",
        ]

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
                scope = _rekeyed(scope, step, self._evaluate(parts, scope, lines))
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
        if exit.form == "group":
            return [f"out.append(({packed}, {row}, time, cause))"]
        if exit.form == "lookup":
            if split and not exit.keeps_null_keys:
                packed += f" if {' and '.join(f'{name} is not None' for name in split)} else None"
            row = f"({packed}, {row})"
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


def _rekeyed(scope: _Scope, step: nodes.Rekey, key: list[str]) -> _Scope:
    window = scope.key[scope.key_width :] if step.keeps_window else []
    return _Scope(scope.columns + key, key + window, len(key), rekeyed=True)


def _passed_on(column: Expression, scope: _Scope) -> str:
    return scope.columns[column.index] if isinstance(column, ColumnAt) else _UNKNOWN


def _is_known(expression: Expression, scope: _Scope) -> bool:
    return all(scope.columns[index] != _UNKNOWN for index in columns_used(expression))
