"""Runs the statements that steer a session or the node: SET, USE, SYSTEM, OPTIMIZE and KILL."""

from tailrace.errors import Rejected
from tailrace.warehouse.catalog.snapshot import Catalog
from tailrace.warehouse.execute import queries, reading
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.execute.running import Running
from tailrace.warehouse.external import Control
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard.sources import RESERVED_DATABASES
from tailrace.warehouse.session import is_on
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree


def usable(catalog: Catalog, database: str) -> str:
    """The database, if a session may be in it."""
    if database not in RESERVED_DATABASES:
        catalog.check_database(database)
    return database


def change_session(context: Context, tree: Tree) -> Result:
    session = context.run.session
    if tree["type"] == "UseQuery":
        session.database = usable(context.catalog, tree["database"]["name"])
        return Result()
    changes, resets = trees.settings_of(tree), tree.get("default_settings", ())
    if is_on(session.settings.get("readonly", 0)) and "readonly" in (*changes, *resets):
        raise failure("READONLY", "Cannot modify 'readonly' setting in readonly mode")
    # chDB judges the values now, so that a bad one cannot fail every later statement.
    context.run.set({name: value for name, value in changes.items() if name != "readonly"})
    session.settings.update(changes)
    for name in resets:
        session.settings.pop(name, None)
    session.parameters.update({p["name"]: p["value"] for p in tree.get("query_parameters", ())})
    return Result()


def control(context: Context, tree: Tree, running: Running) -> Result:
    match tree:
        case {"type": "Control", "action": action, "position": position}:
            if action not in ("replay", "discard"):
                context.catalog.table(context.name)
            context.consumption.control(Control(action, context.name, position))
            return Result()
        case {"type": "SystemQuery", "query_type": "SYNC_REPLICA" | "RESTORE_REPLICA"}:
            # A table that has replicas never gets here, and one that has none is up to date.
            context.catalog.table(context.name)
            return Result()
        case {"type": "KillQueryQuery", "kill_type": "Query"}:
            return _kill(context, tree, running)
        case {"type": "KillQueryQuery"}:
            return queries.plain(context, tree)
    return context.execute(tree)


def _kill(context: Context, tree: Tree, running: Running) -> Result:
    if "where_expression" not in tree:
        raise Rejected("KILL QUERY needs a WHERE, over the columns of system.processes")
    select = context.parser.parse("SELECT query_id, user, query FROM system.processes")
    trees.add_condition(trees.find(select, "SelectQuery")[0], tree["where_expression"])
    reading.resolve(context, select)
    rows = context.run.connection.rows(context.parser.format(select))
    rows = [row for row in rows if row[0] != context.run.id]
    for query_id, *_ in [] if tree.get("test") else rows:
        running.cancel(query_id)
    columns = dict.fromkeys(("kill_status", "query_id", "user", "query"), "String")
    status = "unknown_status" if tree.get("test") else "finished"
    killed = reading.load_rows(context, columns, [(status, *row) for row in rows])
    return context.answer(f"SELECT * FROM {killed}")
