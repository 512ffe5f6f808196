"""Splits a persistent query's result into key and value columns, and checks that it can be kept."""

from dataclasses import dataclass, replace

from tailrace.errors import Rejected
from tailrace.plan.binding import convert
from tailrace.plan.context import Context
from tailrace.plan.definitions.encoding import key_layout
from tailrace.plan.expressions import Constant
from tailrace.plan.logical import nodes
from tailrace.plan.select import Item, Planned, plan_clauses
from tailrace.plan.select.frame import SYSTEM_COLUMNS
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
from tailrace.sql.printer import to_sql
from tailrace.sql.statements import SourceKind


@dataclass(frozen=True)
class Result:
    step: nodes.Step
    keys: tuple[Item, ...]
    """In the order of the records' key, whatever their order in the SELECT."""
    values: tuple[Item, ...]
    window: KeyWindow | None
    sources: tuple[Source, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        keys = [Column(item.name, item.type, "key") for item in self.keys]
        return (*keys, *(Column(item.name, item.type) for item in self.values))


def result_of(query: tree.Select, kind: SourceKind, context: Context) -> Result:
    if query.limit is not None:
        raise Rejected("a persistent query has no LIMIT", position=query.position)
    planned = plan_clauses(query, context)
    made = "TABLE" if nodes.is_table(planned.step) else "STREAM"
    if made != kind:
        raise Rejected(f"this query gives a {made}, not a {kind}", hint=f"use CREATE {made} AS")
    if made == "TABLE" and not query.group_by and planned.key == ((tree.Constant(1),),):
        raise Rejected("an aggregate needs a GROUP BY to make a table", position=query.position)
    keys = tuple(_key_item(planned, names, query) for names in planned.key)
    values = tuple(
        item for item in planned.items if item not in keys and not _is_window_bound(item, planned)
    )
    check_distinct(keys + values)
    # `SELECT * ... PARTITION BY ROWTIME` has no way to rename its key, and ksqlDB lets it be.
    named_keys = tuple(item for item in keys if isinstance(item.written, tree.Selected))
    for item in named_keys + values:
        if item.name in SYSTEM_COLUMNS:
            raise Rejected(
                f"{item.name} is the name of a system column",
                hint="give it another name with AS",
                position=item.position,
            )
    if not values:
        raise Rejected(
            "the result has no value column",
            hint="to copy a key column into the value, select AS_VALUE of it too",
            position=query.position,
        )
    return Result(planned.step, keys, values, planned.window, planned.sources)


def _key_item(planned: Planned, names: tuple[tree.Expression, ...], query: tree.Select) -> Item:
    found = planned.items_for(names)
    if not found:
        raise Rejected(
            f"the result's key must be selected: {' or '.join(map(to_sql, names))}",
            hint=f"add {to_sql(names[0])} to the SELECT list",
            position=query.position,
        )
    if len(found) > 1:
        raise Rejected(
            f"the key {to_sql(found[0].node)} is selected twice",
            hint=f"to copy it into the value, write AS_VALUE({to_sql(found[0].node)})",
            position=found[1].position,
        )
    return found[0]


def _is_window_bound(item: Item, planned: Planned) -> bool:
    """The bounds are part of the key already, so only one with an alias becomes a column."""
    return (
        planned.window is not None
        and len(planned.sources) == 1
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
    wanted = sorted(target.columns, key=lambda column: column.role != "key")
    if list(result.columns) != wanted:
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
