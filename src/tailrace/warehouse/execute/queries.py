"""Runs the statements that give a result: SELECT, EXPLAIN, DESCRIBE, EXISTS and SHOW."""

from tailrace.errors import Unsupported
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.execute import reading
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard.sources import RESERVED_DATABASES, format_of_file
from tailrace.warehouse.names import STREAMS, TableName, literal, quote
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.trees import Tree


def select(context: Context, tree: Tree) -> Result:
    reading.resolve(context, tree)
    if file := tree.get("out_file"):
        format = context.statement.format or format_of_file(file["value"]["value"])
        return context.execute(tree | {"format_ast": trees.identifier(format)})
    return context.stream(context.parser.format(tree))


def plain(context: Context, tree: Tree) -> Result:
    reading.resolve(context, tree, with_rows=False)
    return context.answer(context.parser.format(tree))


def describe(context: Context, tree: Tree) -> Result:
    subject = tree["subject"]
    name = _bare_table(subject) if tree["object"] == "TABLE" else None
    if name and _is_temporary(context, name):
        return context.answer(f"DESCRIBE TABLE {quote(name['name'])}")
    if name and (full := trees.table_of(name, context.database)).database not in RESERVED_DATABASES:
        return _describe_table(context, context.catalog.table(full))
    reading.resolve(context, subject, with_rows=False)
    return context.answer(f"DESCRIBE ({context.parser.format(subject)})")


def _describe_table(context: Context, table: Table) -> Result:
    sql = f"DESCRIBE TABLE {table.name.sql}"
    if table.columns == table.all_columns:
        return context.answer(sql)
    added = tuple(f"{column.name}." for column in set(table.all_columns) - set(table.columns))
    with_header = context.run.connection.query(sql, "TSVWithNamesAndTypes").decode(errors="replace")
    names, types = (line.split("\t") for line in with_header.split("\n")[:2])
    rows = [row for row in context.run.connection.rows(sql) if not f"{row[0]}.".startswith(added)]
    temporary = reading.load_rows(context, dict(zip(names, types, strict=True)), rows)
    return context.answer(f"SELECT * FROM {temporary}")


def inspect(context: Context, tree: Tree) -> Result:
    """SHOW CREATE and EXISTS."""
    verb, kind = tree["verb"], tree["object"]
    name = _bare_table(tree["subject"])
    if name is None:
        raise failure("SYNTAX_ERROR", f"{verb} takes the name of one {kind.lower()}")
    if kind in ("DATABASE", "TEMPORARY TABLE") or _is_temporary(context, name):
        if TableName(name["name"], "").hidden:
            raise failure("ACCESS_DENIED", f"the database {name['name']} is internal")
        kind = kind if kind == "DATABASE" else "TEMPORARY TABLE"
        return context.answer(f"{verb} {kind} {quote(name['name'])}")
    full = trees.table_of(name, context.database)
    if verb == "EXISTS" and full.database in ("system", STREAMS):
        exists = full.database == "system" or context.streams.find(full.name) is not None
        return context.answer(f"SELECT {int(exists)} AS result")
    if full.database == STREAMS:
        hint = f"DESCRIBE {full.name} EXTENDED shows the statement that made it"
        raise Unsupported(f"{full} is defined in ksqlDB's dialect", hint=hint)
    table = context.catalog.tables.get(full)
    if verb == "SHOW CREATE" and table and (create := context.show_create.create(table)):
        statement = literal(context.parser.format(create))
        return context.answer(f"SELECT formatQuery({statement}) AS statement")
    return context.answer(f"{verb} {kind} {full.sql}")


def _bare_table(subject: Tree) -> Tree | None:
    selects = trees.find(subject, "SelectQuery")
    clauses = {key for key, value in selects[0].items() if value}
    tables = trees.find(subject, "TableExpression")
    if len(selects) == len(tables) == 1 and clauses == {"type", "select", "tables"}:
        return tables[0].get("database_and_table_name")
    return None


def _is_temporary(context: Context, name: Tree) -> bool:
    return len(trees.parts(name)) == 1 and name["name"] in context.temporary


def show_tables(context: Context, tree: Tree) -> Result:
    if any(tree.get(key) for key in ("settings", "merges", "temporary", "dictionaries")):
        return plain(context, tree)
    column = "name"
    if tree.get("databases"):
        sql = "SELECT name FROM system.databases"
    elif tree.get("clusters") or tree.get("cluster"):
        column, sql = "cluster", "SELECT DISTINCT cluster FROM system.clusters"
    elif (database := tree.get("from", {}).get("name", context.database)) == STREAMS:
        names = ", ".join(map(literal, context.streams.names()))
        sql = f"SELECT name FROM (SELECT arrayJoin(CAST([{names}], 'Array(String)')) AS name)"
    else:
        context.run.connection.execute(f"SHOW TABLES FROM {quote(database)} LIMIT 0")
        columns = "name, engine" if tree.get("full") else "name"
        sql = f"SELECT {columns} FROM system.tables WHERE database = {literal(database)}"
    query = context.parser.parse(f"{sql} ORDER BY {column}")
    inner = trees.find(query, "SelectQuery")[0]
    for condition in _conditions(tree, column):
        trees.add_condition(inner, condition)
    if "limit_length" in tree:
        inner["limit_length"] = tree["limit_length"]
    return select(context, query)


def show_columns(context: Context, tree: Tree) -> Result:
    if context.name.database == STREAMS:
        raise Unsupported("SHOW COLUMNS does not list a stream's", hint=f"DESCRIBE {context.name}")
    if table := context.table:
        names = trees.call("array", *(trees.constant(column.name) for column in table.columns))
        declared = trees.call("has", names, trees.identifier("field"))
        tree["where_expression"] = trees.call(
            "and", declared, trees.constant(1), *_conditions(tree, "field")
        )
        tree.pop("like", None)
    return plain(context, tree)


def _conditions(show: Tree, column: str) -> list[Tree]:
    conditions = [show["where_expression"]] if "where_expression" in show else []
    if pattern := show.get("like"):
        name = "ilike" if show.get("case_insensitive_like") else "like"
        like = trees.call(name, trees.identifier(column), trees.constant(pattern))
        conditions.append(trees.call("not", like) if show.get("not_like") else like)
    return conditions
