"""ALTER, RENAME, TRUNCATE and DROP, and what they may not do to our engines."""

from dataclasses import replace

import msgspec

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.definitions import DRAFT
from tailrace.warehouse.catalog.entries import KafkaEntry
from tailrace.warehouse.catalog.snapshot import VIRTUAL_COLUMNS, KafkaTable, Table, Unique
from tailrace.warehouse.ddl import tables, views
from tailrace.warehouse.ddl.change import Change, check_shapes
from tailrace.warehouse.execute import reading
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.statements import rename_subject
from tailrace.warehouse.syntax.trees import Tree

_OF_SETTINGS = ("MODIFY_SETTING", "RESET_SETTING")
_OF_KAFKA_COLUMNS = (
    "ADD_COLUMN",
    "DROP_COLUMN",
    "MODIFY_COLUMN",
    "COMMENT_COLUMN",
    "RENAME_COLUMN",
)
_MOVING_PARTS = ("ATTACH_PARTITION", "REPLACE_PARTITION", "MOVE_PARTITION")


def alter(context: Context, tree: Tree) -> Change:
    table, commands = context.table, trees.children(tree["command_list"])
    if not commands:
        # All that it set has no effect here.
        context.catalog.table(context.name)
        return Change()
    for command in commands:
        if table:
            _check_own_columns(table, command)
        if table and table.unique:
            _check_unique(table, table.unique, command)
        if table and command["command_type"] in _MOVING_PARTS:
            _check_moved_parts(context, table, command)
    if isinstance(table, KafkaTable):
        return _alter_kafka(context, tree, table)
    if table and table.name in context.catalog.refreshed:
        entry = views.modify_refreshable(context, commands, table)
        return Change(tree=tree, after=(table.id, entry))
    modified = [command for command in commands if command["command_type"] == "MODIFY_QUERY"]
    if table and modified and (view := context.catalog.views.get(table.name)):
        if len(commands) > 1:
            raise Rejected("MODIFY QUERY must be the only command of its ALTER")
        return Change(tree=tree, after=(view.id, views.modify_query(context, modified[0], view)))
    reading.resolve_lasting(context, tree, reading.find_references(context, tree))
    return Change(tree=tree)


def _columns_changed(command: Tree) -> set[str]:
    if command["command_type"] in ("ADD_COLUMN", "COMMENT_COLUMN"):
        return set()
    named = [command[key]["name"] for key in ("column", "col_decl") if key in command]
    return {*named, *(item["column_name"] for item in trees.find(command, "Assignment"))}


def _check_own_columns(table: Table, command: Tree) -> None:
    ours = {column.name for column in set(table.all_columns) - set(table.columns)}
    if names := _columns_changed(command) & ours:
        raise Rejected(f"{min(names)} is not one of the declared columns of {table.name}")


def _check_unique(table: Table, keys: Unique, command: Tree) -> None:
    kind = command["command_type"]
    if keys.version in _columns_changed(command):
        raise Rejected(f"{keys.version} is the version column of {table.name}, so it cannot change")
    if kind == "DELETE":
        raise Rejected("DELETE must be the only command of an ALTER on a unique table")
    if kind == "DROP_PARTITION" and (keys.table_wide or command.get("part")):
        raise Rejected(
            f"dropping these rows of {table.name} could bring back older rows of the same keys",
            hint="use DELETE FROM ... WHERE",
        )
    if kind == "MODIFY_ORDER_BY":
        raise Unsupported(f"a unique table takes no {kind.replace('_', ' ')}")
    if unique.SCOPE_SETTING in trees.settings_of(command.get("settings_changes")):
        raise Rejected(f"{unique.SCOPE_SETTING} is fixed when a table is created")
    if kind == "MODIFY_TTL":
        unique.check_ttl(command["ttl"], keys)


def _check_moved_parts(context: Context, table: Table, command: Tree) -> None:
    """A unique table's rows carry the order of their writes, so they merge with any that it has."""
    others = [
        context.catalog.table(TableName(command.get(f"{side}_database") or context.database, name))
        for side in ("from", "to")
        if (name := command.get(f"{side}_table"))
    ]
    if not any(each.unique for each in (table, *others)):
        return
    hint = "use INSERT ... SELECT"
    if table.unique is None or any(other.unique != table.unique for other in others):
        message = "parts move only between unique tables with the same keys and version"
        raise Unsupported(message, hint=hint)
    if command.get("part") or (others and table.unique.table_wide):
        raise Unsupported(
            f"moving these rows of {table.name} could bring back older rows", hint=hint
        )
    if table.unique.version and command["command_type"] != "REPLACE_PARTITION":
        # A row outranks a delete without a version only if the delete was there at its write.
        source, target = (table, *others) if "to_table" in command else (*others, table, table)[:2]
        if _partitions(context, target, "parts") & _partitions(
            context, source, "parts" if others else "detached_parts"
        ):
            message = f"{target.name} has a version, so it takes parts only for empty partitions"
            raise Unsupported(message, hint=hint)


def _partitions(context: Context, table: Table, listing: str) -> set[str]:
    database, name = map(literal, table.name)
    rows = context.run.connection.rows(
        f"SELECT DISTINCT partition_id FROM system.{listing} WHERE database = {database} "
        f"AND table = {name} AND {'active AND rows > 0' if listing == 'parts' else 'empty(reason)'}"
    )
    return {partition for (partition,) in rows}


def _alter_kafka(context: Context, tree: Tree, table: KafkaTable) -> Change:
    commands = trees.children(tree["command_list"])
    settings = dict(table.settings)
    for command in commands:
        kind = command["command_type"]
        if kind not in (*_OF_SETTINGS, *_OF_KAFKA_COLUMNS, "MODIFY_COMMENT"):
            raise Rejected(f"{table.name} stores nothing, so it takes no {kind.replace('_', ' ')}")
        if (added := command.get("col_decl", {}).get("name")) in VIRTUAL_COLUMNS:
            raise Rejected(f"{added} is a virtual column of {table.name}")
        settings |= tables.kafka_settings(command.get("settings_changes"))
        for name in trees.children(command.get("settings_resets")):
            settings.pop(name["name"], None)
    native = [command for command in commands if command["command_type"] not in _OF_SETTINGS]
    tree["command_list"] = trees.listing(native)
    columns = table.all_columns
    if native:
        current = context.parser.parse(context.definitions.stored[table.name].statement)
        with tables.draft(context, current["columns_list"]):
            trial = trees.copy(tree)
            rename_subject(trial, DRAFT)
            context.execute(trial)
            columns = context.definitions.columns_of(DRAFT)
    context.consumption.validate_table(replace(table, all_columns=columns, settings=settings))
    entry = context.definitions.entries.by_id[table.id]
    assert isinstance(entry, KafkaEntry)
    changed = msgspec.structs.replace(entry, settings=settings)
    return Change(tree=tree if native else None, after=(table.id, changed))


def rename(context: Context, tree: Tree) -> Change:
    names = context.statement.tables
    moves = list(zip(names[::2], names[1::2], strict=True))
    tables_now = context.catalog.tables
    if tree.get("database"):
        _check_not_default(names[0])
        old, new = (name.database for name in names[:2])
        moves = [(name, TableName(new, name.name)) for name in tables_now if name.database == old]
    after: dict[TableName, Table | None] = dict(tables_now)
    for source, target in moves:
        moved = after.get(source)
        after[source] = after.get(target) if tree.get("exchange") else None
        after[target] = moved
    touched = {name for move in moves for name in move}
    check_shapes(context, {name: after[name] for name in touched if after[name]})
    for view in context.catalog.views.values():
        for name in touched & {view.source, view.table} if not view.name.hidden else ():
            if name in tables_now and after[name] is None:
                hint = "drop the view, rename the table, and create the view again"
                raise Rejected(f"the materialized view {view.name} uses {name}", hint=hint)
    return Change(tree=tree)


def drop(context: Context, tree: Tree) -> Change:
    for name in context.statement.tables:
        if not name.name and tree["kind"] != "Truncate":
            _check_not_default(name)
        if not name.name and tree["kind"] == "Detach":
            raise Unsupported("a whole database cannot be detached", hint="detach its tables")
    return Change(tree=tree)


def _check_not_default(name: TableName) -> None:
    if name.database == "default":
        raise Rejected("the database `default` must stay, since every connection starts in it")
