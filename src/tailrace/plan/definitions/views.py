"""Plans CREATE VIEW and DROP VIEW. A query keeps the definition that a view had when it began."""

from dataclasses import replace

from tailrace.errors import NotFound, Rejected
from tailrace.plan.catalog import Catalog, nearest_name
from tailrace.plan.changes import PutView, RemoveView
from tailrace.plan.context import Context
from tailrace.plan.definitions.commands import change, command_id
from tailrace.plan.outcome import Outcome
from tailrace.plan.select import Planned, Purpose, plan_clauses
from tailrace.schema import quoted
from tailrace.sql import statements as st
from tailrace.sql import tree, walking
from tailrace.sql.parser import parse_query
from tailrace.sql.printer import to_sql


def create(statement: st.CreateView, context: Context) -> Outcome:
    name, catalog = statement.name, context.catalog
    command = command_id("view", name, "create")
    if name in catalog.sources or (name in catalog.views and not statement.or_replace):
        if statement.if_not_exists:
            return Outcome(command, f"Cannot add view {quoted(name)}: it exists.", warning=True)
        hint = "use CREATE OR REPLACE, or IF NOT EXISTS" if name in catalog.views else None
        raise Rejected(f"a stream, table or view named {name} already exists", hint=hint)
    if statement.query.emit == "CHANGES":
        raise Rejected("a view has no EMIT CHANGES", hint="say that in the query that reads it")
    text = to_sql(statement.query)
    after = replace(context, catalog=replace(catalog, views={**catalog.views, name: text}))
    if name in _reached(statement.query, after.catalog):
        raise Rejected(f"the view {name} would read itself")
    # Its own text has the positions that an error should show.
    _planned(tree.Derived(statement.query, name), context)
    check_readers(name, after)
    return Outcome(command, "View created", change(statement, context, PutView(name, text)))


def views_over(name: str, catalog: Catalog) -> list[str]:
    """The views that read something, directly or through others."""
    views = catalog.views.items()
    return [view for view, text in views if name in _reached(parse_query(text), catalog)]


def check_readers(name: str, after: Context) -> None:
    """Refuses a new definition that a view could not read."""
    for reader in views_over(name, after.catalog):
        try:
            columns_of(reader, after)
        except (Rejected, NotFound) as error:
            raise Rejected(f"that would break the view {reader}: {error.message}") from None


def columns_of(view: str, context: Context) -> Planned:
    return _planned(tree.Relation(view), context)


def _planned(relation: tree.Relation | tree.Derived, context: Context) -> Planned:
    everything = tree.Select((tree.AllColumns(),), relation)
    return plan_clauses(everything, context, Purpose(check_topics=False, limits_later=True))


def _reached(query: tree.Select, catalog: Catalog) -> set[str]:
    """All that a query reads, through any number of views."""
    names, pending = set[str](), list(walking.names_read(query))
    while pending:
        if (name := pending.pop()) not in names:
            names.add(name)
            if name in catalog.views:
                pending += walking.names_read(parse_query(catalog.views[name]))
    return names


def drop(statement: st.DropView, context: Context) -> Outcome:
    name, views = statement.name, context.catalog.views
    command = command_id("view", name, "drop")
    if name in views:
        if not statement.cascade:
            check_unread(name, context.catalog)
        names = [*views_over(name, context.catalog), name]
        dropped = change(statement, context, *map(RemoveView, names))
        return Outcome(command, f"View {quoted(name)} was dropped.", dropped)
    if not statement.if_exists:
        raise NotFound(f"there is no view {name}", hint=nearest_name(name, list(views)))
    return Outcome(command, f"View {quoted(name)} does not exist.")


def check_unread(name: str, catalog: Catalog) -> None:
    for view, text in catalog.views.items():
        if name in walking.names_read(parse_query(text)):
            raise Rejected(f"the view {view} reads {name}", hint=f"run DROP VIEW {view} first")
