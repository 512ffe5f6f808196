"""Decides whether a view over a table can keep its target equal to its SELECT.

That holds when each row of the table gives at most one row of the target, by itself, and the
table's key names that row. An update then replaces the right row, and a delete finds it.
"""

from collections.abc import Collection

from tailrace.errors import Rejected
from tailrace.schema import WINDOW_BOUNDS, Source
from tailrace.warehouse.catalog.snapshot import DELETE_FLAG, Catalog, Table, Unique, View
from tailrace.warehouse.names import quote
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree

_CLAUSES = {
    "group_by": "GROUP BY",
    "having": "HAVING",
    "distinct": "DISTINCT",
    "limit_length": "LIMIT",
    "limit_offset": "OFFSET",
    "limit_by": "LIMIT BY",
    "qualify": "QUALIFY",
    "prewhere": "PREWHERE",
}
_OTHER_TABLES = ("dictget", "dicthas", "dictisin", "joinget")
_IN = ("in", "notin", "globalin", "globalnotin", "nullin", "notnullin")
_ONE_TO_ONE = ("assumenotnull", "tonullable", "tostring", "tolowcardinality")
_DO_IT_UPSTREAM = "do that in CREATE TABLE ... AS SELECT, and read the result"


def mirrored_key(
    view: View, source: Source, catalog: Catalog, changing: Collection[str]
) -> tuple[str, ...]:
    """The view's columns that name a row. `changing` are the non-deterministic functions."""
    target = catalog.table(view.table)
    try:
        query = _row_by_row(view.select)
        if not target.unique:
            raise Rejected(
                "its rows are updated and deleted, so the target must be a HaUniqueMergeTree"
            )
        _check_filter(query, changing)
        return _key(query, view, source, target, target.unique)
    except Rejected as error:
        prefix = f"view {view.name} cannot keep {view.table} equal to table {source.name}"
        raise Rejected(f"{prefix}: {error.message}", hint=error.hint) from None


def _row_by_row(select: Tree) -> Tree:
    query, *others = trees.find(select, "SelectQuery")
    found = [words for clause, words in _CLAUSES.items() if query.get(clause)]
    if others:
        found.append("a subquery or a UNION")
    if len(trees.children(query.get("tables"))) != 1:
        found.append("a JOIN")
    aliases = {node.get("alias") for node in trees.walk(query)}
    for call in trees.find(query, "Function"):
        name, operands = call["name"].lower(), trees.arguments(call)
        listed = operands[-1] if name in _IN else {}
        reads_table = listed.get("type") == "Identifier" and listed["name"] not in aliases
        if name == "arrayjoin" or name.startswith(_OTHER_TABLES) or reads_table:
            found.append(call["name"])
        elif call.get("is_window_function"):
            found.append("a window function")
    if found:
        raise Rejected(f"with {found[0]}, one row does not give one row", hint=_DO_IT_UPSTREAM)
    return query


def _check_filter(query: Tree, changing: Collection[str]) -> None:
    aliases = {node["alias"]: node for node in trees.walk(query) if "alias" in node}
    pending = [query.get("where"), aliases.get(DELETE_FLAG)]
    while pending:
        condition = pending.pop()
        for call in trees.find(condition, "Function"):
            if call["name"].lower() in changing:
                raise Rejected(f"{call['name']}() can change which rows pass when no row changes")
        pending += (aliases.pop(name) for name in trees.names_in(condition) & aliases.keys())


def _key(query: Tree, view: View, source: Source, target: Table, unique: Unique) -> tuple[str, ...]:
    keys = [field.name for field in source.key_fields] + [*WINDOW_BOUNDS] * bool(source.window)
    outputs = _copied_columns(query, view)
    fixed = {name for name, origin in outputs.items() if origin is None or origin in keys}
    if source.window and source.window.kind != "SESSION":
        keys.remove("WINDOWEND")
    whole = [name for name in fixed if name in unique.key or quote(name) in unique.key]
    if missing := [key for key in keys if key not in map(outputs.get, whole)]:
        raise Rejected(
            f"no column of the target's UNIQUE KEY is its key column {missing[0]}",
            hint="select each key column as it is, into a column of the UNIQUE KEY",
        )
    if others := unique.key_columns - fixed:
        raise Rejected(f"the UNIQUE KEY uses {min(others)}, which is not part of its key")
    if not unique.table_wide and (others := unique.partition_columns - fixed):
        raise Rejected(
            f"keys are unique within a partition, and an update of {min(others)} would move a row",
            hint="create the target with SETTINGS partition_level_unique_keys = 0",
        )
    if unique.version:
        raise Rejected(
            f"the target would ignore an update that lowers {unique.version}",
            hint="create the target without a version column",
        )
    return tuple(column.name for column in target.columns if column.name in fixed)


def _copied_columns(query: Tree, view: View) -> dict[str, str | None]:
    """From each output that copies a column to that column, and from a constant to None."""
    names = view.stream.columns if view.stream else {}
    origins = {name.casefold(): name for name in names} | {new: old for old, new in names.items()}
    items = trees.children(query["select"])
    aliased = {node["alias"]: node for node in trees.walk(query) if "alias" in node}
    outputs: dict[str, str | None] = {}
    for item in items:
        inner = item
        while inner["type"] == "Function" and inner["name"].lower() in _ONE_TO_ONE:
            if len(operands := trees.arguments(inner)) != 1:
                break
            inner = operands[0]
        if item["type"] in ("Asterisk", "QualifiedAsterisk"):
            changed = {node.get("name") for node in trees.walk(item.get("transformers"))}
            outputs |= {new: old for old, new in names.items() if not {new} & {*changed, *aliased}}
        elif inner["type"] == "Literal" and "alias" in item:
            outputs[item["alias"]] = None
        elif inner["type"] == "Identifier" and (inner is item or "alias" in item):
            name = trees.parts(inner)[-1]
            origin = origins.get(name) or origins.get(name.casefold())
            # An alias hides the column of the same name.
            if origin and aliased.get(inner["name"], item) is item:
                outputs[item.get("alias", name)] = origin
    return outputs
