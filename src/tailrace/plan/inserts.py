"""Plans INSERT ... VALUES as typed records, and DELETE as a query for the keys."""

from dataclasses import dataclass

from tailrace.errors import NotFound, Position, Rejected
from tailrace.plan.catalog import Catalog, nearest_name
from tailrace.plan.context import Context
from tailrace.plan.expressions import Expression, constant
from tailrace.plan.select.frame import SYSTEM_COLUMNS
from tailrace.plan.transient import ComputedPull, Pull, plan_pull
from tailrace.schema import BIGINT, Field, Source, SqlType
from tailrace.sql import tree
from tailrace.sql.statements import Delete, InsertValues


@dataclass(frozen=True)
class Insert:
    """The expressions read no column."""

    target: Source
    key: tuple[Expression, ...]
    value: tuple[Expression, ...]
    timestamp: Expression | None


class _NoColumns:
    def resolve(self, node: tree.Expression) -> None:
        if isinstance(node, tree.ColumnRef):
            raise Rejected(
                f"VALUES cannot read a column, and {node.name} would be one",
                hint="put text in single quotes",
                position=node.position,
            )


def insertable(name: str, catalog: Catalog, position: Position | None = None) -> Source:
    target = catalog.source(name, position)
    if target.read_only:
        raise Rejected(f"{name} is a read-only SOURCE {target.kind}", position=position)
    if target.envelope:
        raise Rejected(f"{name} follows a database, so change it there", position=position)
    if target.window:
        raise Rejected(f"{name} is windowed, and a row cannot name its window", position=position)
    return target


def plan_insert(statement: InsertValues, context: Context) -> list[Insert]:
    target = insertable(statement.target, context.catalog, statement.position)
    return [_plan_row(statement, values, target, context) for values in statement.rows]


def plan_delete(statement: Delete, context: Context) -> tuple[Source, Pull | ComputedPull]:
    """The table, and a query for the keys of the rows that must go."""
    at = statement.position
    target = insertable(statement.target, context.catalog, at)
    if target.kind != "TABLE":
        raise Rejected(f"{target.name} is a stream, whose rows stay", position=at)
    if writers := context.catalog.writers(target.name):
        hint = "delete from its sources"
        raise Rejected(f"the query {writers[0].id} keeps {target.name}", hint=hint, position=at)
    keys = tuple(tree.Selected(tree.ColumnRef(field.name)) for field in target.key_fields)
    relation = tree.Relation(target.name, position=at)
    return target, plan_pull(
        tree.Select(keys, relation, where=statement.where, position=at), context
    )


def _plan_row(
    statement: InsertValues, values: tuple[tree.Expression, ...], target: Source, context: Context
) -> Insert:
    fields = target.key_fields + target.value_fields
    names = statement.columns or [c.name for c in target.columns if c.role != "headers"]
    if len(names) != len(values):
        raise Rejected(
            f"{len(values)} values were given for {len(names)} columns: " + ", ".join(names),
            position=statement.position,
        )
    types: dict[str, SqlType] = {"ROWTIME": BIGINT} | {field.name: field.type for field in fields}
    binder = context.binder(_NoColumns())
    given: dict[str, Expression] = {}
    for name, node in zip(names, values, strict=True):
        if name in given:
            raise Rejected(f"the column {name} is given twice", position=node.position)
        if name not in types:
            raise _not_writable(target, name, statement.position)
        given[name] = binder.assigned(node, types[name])
    missing = [field.name for field in target.key_fields if field.name not in given]
    if missing and target.kind == "TABLE":
        raise Rejected(
            f"a table's row needs its primary key: {', '.join(missing)}",
            position=statement.position,
        )

    def row(of: tuple[Field, ...]) -> tuple[Expression, ...]:
        return tuple(given.get(field.name) or constant(None, field.type) for field in of)

    return Insert(target, row(target.key_fields), row(target.value_fields), given.get("ROWTIME"))


def _not_writable(target: Source, name: str, position: Position | None) -> Rejected:
    known = [column.name for column in target.columns]
    if name in known or name in SYSTEM_COLUMNS:
        return Rejected(f"{name} can be read, but not written", position=position)
    hint = nearest_name(name, known)
    return NotFound(f"{target.name} has no column {name}", hint=hint, position=position)
