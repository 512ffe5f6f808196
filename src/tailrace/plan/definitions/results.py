"""Splits a persistent query's result into key and value columns, and checks that it can be kept."""

from dataclasses import dataclass, replace
from itertools import chain, count

from tailrace.errors import Rejected
from tailrace.plan.binding import convert
from tailrace.plan.context import Context
from tailrace.plan.definitions.encoding import key_layout
from tailrace.plan.expressions import Constant, constant
from tailrace.plan.logical import nodes
from tailrace.plan.select import Item, Purpose, plan_clauses
from tailrace.plan.select.frame import SYSTEM_COLUMNS, Frame, KeyPart
from tailrace.plan.select.projection import check_distinct
from tailrace.schema import (
    BIGINT,
    INTEGER,
    WINDOW_BOUNDS,
    Column,
    DecimalType,
    KeyWindow,
    Source,
    SqlType,
)
from tailrace.sql import tree
from tailrace.sql.statements import SourceKind


@dataclass(frozen=True)
class Result:
    step: nodes.Step
    keys: tuple[Column, ...]
    """In the order of the records' key, whatever their order in the SELECT."""
    values: tuple[Item, ...]
    window: KeyWindow | None
    key_wants_json: bool

    @property
    def columns(self) -> tuple[Column, ...]:
        values = (Column(i.name, i.type, hidden=i is PLACEHOLDER) for i in self.values)
        return (*self.keys, *values)

    @property
    def sources(self) -> tuple[Source, ...]:
        return nodes.sources_of(self.step)


PLACEHOLDER = Item("ROWVALUE", tree.Constant(1), constant(1, INTEGER), INTEGER, tree.AllColumns())
"""The value of a result that has only a key, in a format where no columns would be a tombstone."""


def result_of(query: tree.Select, kind: SourceKind, context: Context) -> Result:
    if query.limit is not None or (query.order_by and query.top is None):
        raise Rejected(
            "a persistent query takes ORDER BY and LIMIT only together, to keep the first rows",
            position=query.position,
        )
    planned = plan_clauses(query, context, Purpose(as_stream=kind == "STREAM"))
    frame = planned.frame
    if (made := "TABLE" if frame.is_table else "STREAM") != kind:
        raise Rejected(f"this query gives a {made}, not a {kind}", hint=f"use CREATE {made} AS")
    selected: list[Item | None] = []
    for part in frame.key:
        selected.append(next((i for i in planned.items_for(part.names) if i not in selected), None))
    values = tuple(
        item for item in planned.items if item not in selected and not _is_window_bound(item, frame)
    )
    named_keys = tuple(filter(None, selected))
    check_distinct(named_keys + values)
    # `SELECT * ... PARTITION BY ROWTIME` has no way to rename its key, and ksqlDB lets it be.
    for item in (*(key for key in named_keys if isinstance(key.written, tree.Selected)), *values):
        if item.name in SYSTEM_COLUMNS:
            raise Rejected(
                f"{item.name} is the name of a system column",
                hint="give it another name with AS",
                position=item.position,
            )
    taken = {*SYSTEM_COLUMNS, *(item.name for item in planned.items)}
    keys = tuple(
        Column(item.name, item.type, "key") if item else _hidden_key(frame, part, taken)
        for part, item in zip(frame.key, selected, strict=True)
    )
    wants_json = any(part.wants_json for part in frame.key)
    return Result(planned.step, keys, values, frame.window, wants_json)


def _hidden_key(frame: Frame, part: KeyPart, taken: set[str]) -> Column:
    """It has the name of the column that it comes from, if that is free."""
    own = [node.name for node in part.names if isinstance(node, tree.ColumnRef)]
    numbered = (f"ROWKEY_{number}" for number in count(1))
    name = next(each for each in chain(own[:1], ["ROWKEY"], numbered) if each not in taken)
    taken.add(name)
    return Column(name, frame.slots[part.index].type, "key", hidden=True)


def _is_window_bound(item: Item, frame: Frame) -> bool:
    """The bounds are part of the key already, so only one with an alias becomes a column."""
    return (
        frame.window is not None
        and not frame.is_join
        and item.name in WINDOW_BOUNDS
        and isinstance(item.node, tree.ColumnRef)
        and item.node.name == item.name
    )


def fitted(result: Result, target: Source) -> Result:
    """The result with exactly the columns of a stream that exists."""
    values = list(result.values)
    for place, (item, field) in enumerate(zip(values, target.value_fields, strict=False)):
        if _widens(item, field.type):
            widened = convert(item.expression, field.type, exact=True)
            values[place] = replace(item, expression=widened, type=field.type)
    result = replace(result, values=tuple(values))
    if not target.key_fields and result.keys and all(key.hidden for key in result.keys):
        rows = nodes.Rekey(result.step, ())
        result = replace(result, step=rows, keys=())
    wanted = sorted(target.columns, key=lambda column: column.role != "key")
    if list(map(str, result.columns)) != list(map(str, wanted)):
        raise Rejected(
            f"the query gives ({', '.join(map(str, result.columns))}), "
            f"but {target.name} has ({', '.join(map(str, wanted))})",
            hint="names, types and order must match: use AS and CAST",
        )
    if key_layout(result.window) != key_layout(target.window):
        raise Rejected(f"the query's keys and those of {target.name} are not windowed alike")
    return result


def _widens(item: Item, to: SqlType) -> bool:
    if not isinstance(to, DecimalType):
        return False
    if isinstance(item.expression, Constant):
        return item.type in (INTEGER, BIGINT) or isinstance(item.type, DecimalType)
    return (
        isinstance(item.type, DecimalType)
        and item.type.scale <= to.scale
        and item.type.precision - item.type.scale <= to.precision - to.scale
    )
