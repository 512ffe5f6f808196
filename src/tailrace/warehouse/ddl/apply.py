"""Takes one definition from its checks to the new catalog."""

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.catalog.entries import Filling, Move, Renaming, Unfinished
from tailrace.warehouse.ddl import altering, named_collections, tables, views
from tailrace.warehouse.ddl.change import Change, assign_id
from tailrace.warehouse.execute import reading, writing
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.failures import failure
from tailrace.warehouse.syntax.trees import Tree


def define(context: Context, tree: Tree) -> Result:
    """The caller holds the lock that keeps definitions from overlapping."""
    try:
        change = _plan(context, tree)
        if not change.pauses_ingestion:
            _apply(context, change)
    except BaseException:
        context.definitions.recover()
        raise
    with context.consumption.changing():
        try:
            if change.pauses_ingestion:
                _apply(context, change)
        except BaseException:
            context.definitions.recover()
            raise
        _publish(context, change)
    if change.fill:
        _fill(context, change.fill)
    return Result()


def define_temporary(context: Context, tree: Tree) -> Result:
    if tree["type"] == "CreateQuery":
        if tables.engine_of(tree) in tables.TRANSLATED_ENGINES or not tree.get("table"):
            raise Unsupported(f"a temporary table cannot have the engine {tables.engine_of(tree)}")
        context.run.session.connection = context.run.connection
    reading.resolve(context, tree)
    return context.execute(tree)


def _plan(context: Context, tree: Tree) -> Change:
    match tree["type"]:
        case "CreateQuery":
            return _create(context, tree)
        case "CreateSQLFunctionQuery":
            return views.create_function(context, tree)
        case "NamedCollection":
            return named_collections.define(context, tree)
        case "AlterQuery":
            return altering.alter(context, tree)
        case "RenameQuery":
            return altering.rename(context, tree)
        case "DropQuery":
            return altering.drop(context, tree)
    return Change(tree=tree)


def _create(context: Context, tree: Tree) -> Change:
    if not tree["table"] or tree.get("attach"):
        return Change(tree=tree)
    context.catalog.check_database(context.name.database)
    if context.table and not (tree.get("replace_table") or tree.get("replace_view")):
        if tree.get("if_not_exists"):
            return Change()
        raise failure("TABLE_ALREADY_EXISTS", f"Table {context.name} already exists")
    if "refresh_strategy" in tree:
        return views.create_refreshable_view(context, tree)
    if tree.get("is_materialized_view"):
        return views.create_materialized_view(context, tree)
    if tree.get("is_ordinary_view"):
        return views.create_view(context, tree)
    if tree.get("is_dictionary"):
        return views.create_dictionary(context, tree)
    return tables.create_table(context, tree)


def _apply(context: Context, change: Change) -> None:
    entries = context.definitions.entries
    if change.before:
        entries.put(*change.before)
    entries.note(_steps_of(context, change))
    if change.tree and change.tree["type"] == "DropFunction":
        as_table = context.parser.format(change.tree | {"type": "DropQuery"})
        context.run.connection.execute(as_table.replace("DROP TABLE", "DROP FUNCTION", 1))
    elif change.tree:
        context.execute(change.tree)
    if change.after:
        entries.put(*change.after)
    entries.note(Filling(change.before[0], context.name) if change.fill and change.before else None)


def _steps_of(context: Context, change: Change) -> Unfinished | None:
    """What must be undone if chDB stops in the middle."""
    tree, names = change.tree or {}, context.statement.tables
    if len(tree.get("elements", ())) > 1 and not tree.get("database"):
        tables = context.catalog.tables
        ids = tuple((name, tables[name].id) for name in set(names) if name in tables)
        return Renaming(tuple(map(Move, names[::2], names[1::2])), bool(tree.get("exchange")), ids)
    is_view = tree.get("is_ordinary_view") or tree.get("is_materialized_view")
    selects = tree.get("type") == "CreateQuery" and "select" in tree and not is_view
    if not (selects or change.fill or tree.get("is_populate")):
        return None
    id = tree["uuid"] if tree.get("has_uuid") else assign_id(tree)
    return Filling(id, context.name, context.table.id if context.table and not change.fill else "")


def _publish(context: Context, change: Change) -> None:
    """A new object that the catalog cannot take in is dropped again."""
    definitions = context.definitions
    if context.statement.tree["type"] in ("CreateSQLFunctionQuery", "DropFunction"):
        definitions.reread_functions()
    try:
        definitions.reconcile()
        for name in definitions.unwritable.keys() & context.statement.tables:
            raise definitions.unwritable[name]
    except (Rejected, Unsupported):
        if change.before:
            _drop(context)
        raise


def _drop(context: Context) -> None:
    context.definitions.connection.execute(f"DROP TABLE {context.name.sql}")
    context.definitions.recover()


def _fill(context: Context, select: Tree) -> None:
    insert = context.parser.parse(f"INSERT INTO {context.name.sql} SELECT 1") | {"select": select}
    try:
        writing.insert(context, insert, context.table)
    except BaseException:
        with context.consumption.changing():
            _drop(context)
        raise
    context.definitions.entries.note(None)
