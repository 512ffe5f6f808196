"""Plans DROP, TERMINATE, PAUSE and RESUME. None looks at a topic, so all work when one is gone."""

from tailrace.errors import Rejected
from tailrace.plan.catalog import Catalog
from tailrace.plan.changes import Edit, PauseQuery, RemoveQuery, RemoveSource, RemoveView
from tailrace.plan.context import Context
from tailrace.plan.definitions.commands import change, command_id
from tailrace.plan.definitions.views import check_unread, views_over
from tailrace.plan.outcome import Outcome
from tailrace.schema import Source, quoted
from tailrace.sql import statements as st

_DONE = {"TERMINATE": "terminated", "PAUSE": "paused", "RESUME": "resumed"}


def drop(statement: st.DropSource, context: Context) -> Outcome:
    catalog, name = context.catalog, statement.name
    command = command_id(statement.kind, name, "drop")
    if statement.if_exists and name not in catalog.sources:
        return Outcome(command, f"Source {quoted(name)} does not exist.")
    source = catalog.source(name)
    if source.kind != statement.kind:
        raise Rejected(f"{name} is a {source.kind}", hint=f"use DROP {source.kind}")
    if not statement.cascade:
        _check_unused(name, catalog)
        check_unread(name, catalog)
    names = _with_derived(name, catalog)
    dropped = [catalog.sources[each] for each in names]
    deleted = tuple(each for each in dropped if statement.delete_topic or each.is_database_copy)
    for each in deleted if statement.delete_topic else ():
        _check_deletable(each, names, catalog)
    queries = {q.id: None for each in names for q in catalog.readers(each) + catalog.writers(each)}
    views = {view: None for each in names for view in views_over(each, catalog)}
    edits: list[Edit] = [
        *map(RemoveQuery, queries),
        *map(RemoveView, views),
        *map(RemoveSource, names),
    ]
    others = ", ".join(map(quoted, [*names[1:], *views]))
    return Outcome(
        command,
        f"Source {quoted(name)} (topic: {source.topic}) was dropped."
        + (others and f" Dropped with it: {others}."),
        change(statement, context, *edits),
        deleted=deleted,
    )


def _with_derived(name: str, catalog: Catalog) -> list[str]:
    """The name, and all that is computed from it. The target of an INSERT INTO is its own."""
    names = [name]
    for each in names:
        made = [query.sink.name for query in catalog.readers(each) if not query.inserts]
        names += [sink for sink in made if sink not in names]
    return names


def _check_unused(name: str, catalog: Catalog) -> None:
    readers = [query.id for query in catalog.readers(name)]
    inserters = [query.id for query in catalog.writers(name) if query.inserts]
    for verb, queries in (("read", readers), ("written", inserters)):
        if queries:
            raise Rejected(
                f"{name} is still {verb} by {', '.join(queries)}",
                hint="TERMINATE each of those queries first, or add CASCADE",
            )


def _check_deletable(source: Source, dropped: list[str], catalog: Catalog) -> None:
    if source.read_only:
        raise Rejected(f"{source.name} is read-only, so its topic cannot be deleted")
    sharing = [each.name for each in catalog.sources.values() if each.topic == source.topic]
    if sharing := [name for name in sharing if name not in dropped]:
        raise Rejected(
            f"the topic {source.topic} is also used by {', '.join(sharing)}",
            hint="leave out DELETE TOPIC, or drop those first",
        )


def control(statement: st.ControlQuery, context: Context) -> Outcome:
    action, query_id = statement.action, statement.query_id
    ids = (
        list(context.catalog.queries) if query_id is None else [context.catalog.query(query_id).id]
    )
    edits: list[Edit] = [
        RemoveQuery(each) if action == "TERMINATE" else PauseQuery(each, action == "PAUSE")
        for each in ids
    ]
    return Outcome(
        f"{action.lower()}/{query_id or 'ALL'}/execute",
        f"Query {_DONE[action]}.",
        change(statement, context, *edits),
    )
