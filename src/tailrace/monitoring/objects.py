"""The streams and tables of both dialects: a listing, and the definition and plan of one."""

from collections.abc import Iterator

from msgspec import Struct

from tailrace.errors import NotFound
from tailrace.monitoring.diagram import DrawnStage, diagram
from tailrace.monitoring.visibility import visible_streams
from tailrace.plan.catalog import Catalog as StreamCatalog
from tailrace.plan.explain import explain
from tailrace.rights import READ_ALL, Rights
from tailrace.schema import quoted
from tailrace.warehouse.catalog.snapshot import Catalog, KafkaTable, Table, View
from tailrace.warehouse.execute.results import ROWS, Rows
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.names import TableName, quote
from tailrace.warehouse.session import Request, Session


class ListedColumn(Struct):
    name: str
    sql_name: str
    type: str


class Listed(Struct):
    name: str
    sql_name: str
    dialect: str
    kind: str
    columns: list[ListedColumn]


class Definition(Struct):
    statement: str
    plan: str | None = None
    stages: list[DrawnStage] = []


def user_tables(catalog: Catalog, rights: Rights = READ_ALL) -> list[Table]:
    tables = sorted(catalog.tables.items())
    return [table for name, table in tables if not name.hidden and rights.reads(*name)]


def engine_of(table: Table) -> str:
    if isinstance(table, KafkaTable):
        return "HaKafka"
    return "HaUniqueMergeTree" if table.unique else "Ha" * bool(table.path) + table.engine


def listing(streams: StreamCatalog, catalog: Catalog, rights: Rights) -> list[Listed]:
    listed = []
    for name, source in sorted(visible_streams(streams, rights).sources.items()):
        columns = [ListedColumn(c.name, quoted(c.name), str(c.type)) for c in source.columns]
        listed.append(Listed(name, quoted(name), "ksql", source.kind, columns))
    for table in user_tables(catalog, rights):
        columns = [ListedColumn(c.name, quote(c.name), c.type) for c in table.columns]
        name = str(table.name).removeprefix("default.")
        listed.append(Listed(name, table.name.sql, "clickhouse", engine_of(table), columns))
    return listed


def definition(streams: StreamCatalog, executor: Executor, id: str, rights: Rights) -> Definition:
    streams = visible_streams(streams, rights)
    kind, _, name = id.partition(":")
    if kind == "query":
        query = streams.query(name)
        return Definition(query.statement, explain(query.plan), diagram(query.physical))
    if kind == "source":
        plans = [explain(query.plan) for query in streams.writers(name)]
        return Definition(streams.source(name).statement, "\n\n".join(plans) or None)
    catalog = executor.warehouse.catalog
    for table in user_tables(catalog, rights):
        if id == f"table:{table.name}":
            # SHOW CREATE masks secrets.
            text, request = f"SHOW CREATE TABLE {table.name.sql}", Request(default_format=ROWS)
            with executor.execute(text, Session(), request) as result:
                [[statement]] = Rows(result)
            return Definition(statement, "\n".join(_flow(table, catalog)) or None)
    raise NotFound(f"the pipeline has nothing with a definition called {id[:300]}")


def _flow(table: Table, catalog: Catalog) -> Iterator[str]:
    """The views and tables that a block of rows passes through from here."""
    if view := catalog.views.get(table.name):
        yield f"Read {f'streams.{view.stream.name}' if view.stream else view.source}"
        yield from _through([view], catalog, (table.name,))
    elif isinstance(table, KafkaTable):
        settings = table.settings
        yield f"Read {settings.get('kafka_topic_list')} as {settings.get('kafka_format')}"
        yield from _through(catalog.views_from(table.name), catalog, (table.name,))


def _through(views: list[View], catalog: Catalog, seen: tuple[TableName, ...]) -> Iterator[str]:
    indent = "  " * len(seen)
    for view in views:
        if (target := catalog.tables.get(view.table)) and view.table not in seen:
            yield f"{indent}Select with {view.name}"
            yield f"{indent}  {'Upsert into' if target.unique else 'Append to'} {view.table}"
            onward = catalog.views_from(view.table)
            yield from _through(onward, catalog, (*seen, view.name, view.table))
