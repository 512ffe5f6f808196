"""Compares a CREATE statement with the object of its name, and says what would close the gap."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tailrace.errors import Rejected
from tailrace.warehouse.catalog.definitions import DRAFT
from tailrace.warehouse.catalog.entries import (
    DistributedEntry,
    Entry,
    HaEntry,
    KafkaEntry,
    ViewEntry,
)
from tailrace.warehouse.catalog.show_create import ADDED_BY_CHDB
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.ddl import tables, views
from tailrace.warehouse.ddl.change import assign_id
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.statements import rename_subject
from tailrace.warehouse.syntax.trees import Tree

_KEYS = {
    "engine": "ENGINE",
    "partition_by": "PARTITION BY",
    "order_by": "ORDER BY",
    "primary_key": "PRIMARY KEY",
    "sample_by": "SAMPLE BY",
}
_ELEMENTS = {"indices": "INDEX", "constraints": "CONSTRAINT", "projections": "PROJECTION"}
_PROPERTIES = {"comment": "COMMENT", "codec": "CODEC", "ttl": "TTL", "settings": "SETTINGS"}
_WITHOUT_ROWS = ("Null", "Merge", "View", "Dictionary")
_OF_QUERIES = ("select", "dictionary", "dictionary_attributes_list", "aliases_list")

Risk = Literal["alter", "replace", "drop"]
"""`alter` keeps every value and result, `replace` may change some, and `drop` deletes a column."""


class Difference(NamedTuple):
    risk: Risk
    what: str
    """For people. It has no values, since a setting may be a password."""
    command: str = ""
    """For ALTER TABLE. Without one, the object is made again with OR REPLACE."""
    copies_rows: bool = False
    """Whether the new table takes the rows of the old one, which must get no more meanwhile."""


def differences(context: Context, tree: Tree) -> list[Difference]:
    """The caller holds the lock of definitions. Raises if nothing closes the gap in place."""
    if tree["type"] == "CreateSQLFunctionQuery":
        return _of_function(context, tree)
    table = context.catalog.table(context.name)
    kinds = {"is_ordinary_view": "View", "is_materialized_view": "MaterializedView"}
    kinds |= {"is_dictionary": "Dictionary"}
    wanted = next((engine for flag, engine in kinds.items() if tree.get(flag)), None)
    if wanted != (table.engine if table.engine in kinds.values() else None):
        raise _fixed(table, "kind")
    return _of_view(context, tree, table) if wanted else list(_of_table(context, tree, table))


def _fixed(table: Table, what: str) -> Rejected:
    return Rejected(
        f"the {what} of {table.name} cannot be changed in place",
        hint="give it a new name in the file and copy the rows, or DROP it first",
    )


def _of_function(context: Context, tree: Tree) -> list[Difference]:
    name = literal(tree["function_name"]["name"])
    [[stored]] = context.run.connection.rows(
        f"SELECT create_query FROM system.functions WHERE name = {name}"
    )
    old, new = (_plain(context, each) for each in (context.parser.parse(stored), tree))
    return [] if old["function_core"] == new["function_core"] else [Difference("replace", "body")]


def _of_view(context: Context, tree: Tree, table: Table) -> list[Difference]:
    entry = context.definitions.entries.by_id.get(table.id)
    declared = (entry.declared or entry.statement) if isinstance(entry, ViewEntry) else ""
    stored = context.parser.parse(declared or context.definitions.stored[table.name].statement)
    old, new = _plain(context, stored), _plain(context, views.as_declared(context, tree))
    is_same = all(old.get(key) == new.get(key) for key in _OF_QUERIES)
    if table.engine != "MaterializedView":
        return [] if is_same else [Difference("replace", "query")]
    if _target(old, whole=bool(declared)) != _target(new, whole=bool(declared)):
        raise _fixed(table, "target")
    select = context.parser.format(tree["select"])
    found = [] if is_same else [Difference("replace", "query", f"MODIFY QUERY {select}")]
    had, wanted = (each.get("refresh_strategy") for each in (old, new))
    if (had and had.get("append", False)) != (wanted and wanted.get("append", False)):
        raise _fixed(table, "kind")
    if had != wanted:
        alter = context.parser.parse("ALTER TABLE t MODIFY REFRESH EVERY 1 DAY")
        trees.children(alter["command_list"])[0]["refresh"] = wanted
        found.append(Difference("alter", "schedule", _command_of(context, alter)))
    return found


def _target(view: Tree, *, whole: bool) -> object:
    """chDB adds settings to the engine of a view's own table, so its text cannot be compared."""
    to = view.get("targets", {}).get("targets", [{}])[0]
    return to.get("table_database"), to.get("table_name"), whole and to.get("inner_engine")


def _plain(context: Context, tree: Tree) -> Tree:
    """Printed and read again, and without what tells spellings of one call apart."""
    plain = context.parser.parse(context.parser.format(tree))
    for node in trees.walk(plain):
        node.pop("parenthesized", None)
        if node.get("type") == "Function":
            node["name"] = node["name"].lower()
            node.pop("is_operator", None)
    return plain


def _of_table(context: Context, tree: Tree, table: Table) -> Iterator[Difference]:
    change = tables.create_table(context, tree)
    assert change.tree is not None
    entry = change.before[1] if change.before else None
    old_entry = context.definitions.entries.by_id.get(table.id)
    old = context.parser.parse(context.definitions.stored[table.name].statement)
    new = _as_stored(context, change.tree)
    changed = [word for key, word in _KEYS.items() if _key(old, key) != _key(new, key)]
    changed += ["ENGINE or UNIQUE KEY"] * (_identity(old_entry) != _identity(entry))
    ours = {column.name for column in set(table.all_columns) - set(table.columns)}
    columns = list(_of_columns(context, old, new, ours))
    if changed and (table.engine not in _WITHOUT_ROWS or isinstance(old_entry, KafkaEntry)):
        if not _can_copy(context, table, new, entry) or any(d.risk == "drop" for d in columns):
            raise _fixed(table, changed[0])
        yield from columns
        yield Difference("replace", f"{changed[0]}, by copying the rows", copies_rows=True)
        return
    found = [
        *columns,
        *_of_elements(context, old, new),
        *_of_ttl(context, old, new),
        *_of_settings(context, _settings(old, old_entry), _settings(new, entry)),
    ]
    if (comment := new.get("comment")) != old.get("comment"):
        text = literal(trees.text_of(comment) or "" if comment else "")
        found.append(Difference("alter", "comment", f"MODIFY COMMENT {text}"))
    yield from [Difference("replace", changed[0])] if changed else found


def _can_copy(context: Context, table: Table, new: Tree, entry: Entry | None) -> bool:
    """Only where one statement on this node does it. A unique table is filled too late for that."""
    node, engines = context.config.node, (table.engine, tables.engine_of(new))
    is_unique = table.unique or (isinstance(entry, HaEntry) and entry.unique)
    is_replicated = node.zookeeper and (entry or table.path is not None)
    is_shared = is_replicated or (node.bootstrap_servers and context.statement.on_cluster)
    return all(each.endswith("MergeTree") for each in engines) and not (is_unique or is_shared)


def _as_stored(context: Context, create: Tree) -> Tree:
    """As chDB spells it, which it shows only for a table that exists."""
    rename_subject(create, DRAFT)
    assign_id(create)
    create.update(replace_table=False, create_or_replace=False, is_clone_as=False)
    context.execute(create | {"is_create_empty": "select" in create})
    try:
        [[statement]] = context.definitions.connection.rows(
            "SELECT create_table_query FROM system.tables "
            f"WHERE database = {literal(DRAFT.database)} AND name = {literal(DRAFT.name)}"
        )
    finally:
        context.definitions.connection.execute(f"DROP TABLE {DRAFT.sql} SYNC")
    return context.parser.parse(statement)


def _key(create: Tree, key: str) -> object:
    part = create.get("storage", {}).get(key)
    return (
        (part["name"], trees.arguments(part)) if part and key == "engine" else trees.members(part)
    )


def _identity(entry: Entry | None) -> object:
    """What we keep of a table's engine. A path with no macro of its name outlasts a RENAME."""
    match entry:
        case HaEntry(engine=engine, unique=unique):
            return engine, unique
        case KafkaEntry(engine=engine) | DistributedEntry(engine=engine):
            return engine
    return None


def _listed(create: Tree, key: str) -> dict[str, Tree]:
    return {each["name"]: each for each in trees.children(create["columns_list"].get(key))}


def _declaration(context: Context, key: str, element: Tree) -> str:
    create = context.parser.parse("CREATE TABLE t (c Int8)")
    create["columns_list"] = {"type": create["columns_list"]["type"], key: trees.listing([element])}
    return context.parser.format(create).partition("(")[2].removesuffix(")").strip()


def _of_columns(context: Context, old: Tree, new: Tree, ours: set[str]) -> Iterator[Difference]:
    had, wanted = (
        {name: each for name, each in _listed(create, "columns").items() if name not in ours}
        for create in (old, new)
    )
    order, place = [name for name in had if name in wanted], "FIRST"
    for name, column in wanted.items():
        what, text = f"column {name}", _declaration(context, "columns", column)
        if (was := had.get(name)) is None:
            risk: Risk = "replace" if "ttl" in column else "alter"
            yield Difference(risk, f"new {what}", f"ADD COLUMN {text} {place}")
        else:
            is_moved = order[0] != name
            order.remove(name)
            yield from _of_column(was, column, what, f"{text} {place}" if is_moved else text)
            if is_moved and was == column:
                yield Difference("replace", f"place of {what}", f"MODIFY COLUMN {text} {place}")
        place = f"AFTER {quote(name)}"
    for name in had:
        if name not in wanted:
            yield Difference("drop", f"column {name}", f"DROP COLUMN {quote(name)}")


def _of_column(old: Tree, new: Tree, what: str, declaration: str) -> Iterator[Difference]:
    changed = {key for key in old.keys() | new.keys() if old.get(key) != new.get(key)}
    # Parts from before a column was added compute its default as they are read.
    risk: Risk = "alter" if changed <= {"comment", "codec"} else "replace"
    removable = _PROPERTIES | {"default_expression": old.get("default_specifier", "")}
    for key, word in removable.items():
        if key in old and key not in new:
            yield Difference(risk, what, f"MODIFY COLUMN {quote(old['name'])} REMOVE {word}")
    if changed:
        yield Difference(risk, what, f"MODIFY COLUMN {declaration}")


def _of_elements(context: Context, old: Tree, new: Tree) -> Iterator[Difference]:
    for key, word in _ELEMENTS.items():
        had, wanted = _listed(old, key), _listed(new, key)
        for name in had:
            if had[name] != wanted.get(name):
                yield Difference("replace", f"{word.lower()} {name}", f"DROP {word} {quote(name)}")
        for name, element in wanted.items():
            if had.get(name) != element:
                command = f"ADD {_declaration(context, key, element)}"
                yield Difference("alter", f"new {word.lower()} {name}", command)


def _of_ttl(context: Context, old: Tree, new: Tree) -> Iterator[Difference]:
    had, wanted = (create.get("storage", {}).get("ttl_table") for create in (old, new))
    if had and not wanted:
        yield Difference("alter", "TTL", "REMOVE TTL")
    elif had != wanted:
        alter = context.parser.parse("ALTER TABLE t MODIFY TTL t")
        trees.children(alter["command_list"])[0]["ttl"] = wanted
        yield Difference("replace", "TTL", _command_of(context, alter))


def _settings(create: Tree, entry: Entry | None) -> dict[str, Tree]:
    if isinstance(entry, KafkaEntry):
        return {name: trees.field(value) for name, value in entry.settings.items()}
    listed = trees.changes(create.get("storage", {}), "settings")
    return {
        c["name"]: c["value"] for c in listed if ADDED_BY_CHDB.get(c["name"]) != c["value"]["value"]
    }


def _of_settings(
    context: Context, had: dict[str, Tree], wanted: dict[str, Tree]
) -> Iterator[Difference]:
    """Those of a HaKafka table change together, since some depend on others."""
    changed = {name: value for name, value in wanted.items() if had.get(name) != value}
    commands, gone = [], [name for name in had if name not in wanted]
    if changed:
        alter = context.parser.parse("ALTER TABLE t MODIFY SETTING s = 1")
        clause = trees.children(alter["command_list"])[0]["settings_changes"]
        clause["changes"] = [{"name": name, "value": value} for name, value in changed.items()]
        commands.append(_command_of(context, alter))
    if gone:
        commands.append(f"(RESET SETTING {', '.join(map(quote, gone))})")
    if names := [*changed, *gone]:
        # What a feed reads, and how, decides its rows.
        risk: Risk = "replace" if any(name.startswith("kafka_") for name in names) else "alter"
        yield Difference(risk, f"setting {', '.join(names)}", ", ".join(commands))


def _command_of(context: Context, alter: Tree) -> str:
    return context.parser.format(alter).removeprefix("ALTER TABLE t").strip()
