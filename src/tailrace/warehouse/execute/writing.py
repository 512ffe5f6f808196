"""Runs INSERT, DELETE and UPDATE."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from tailrace.errors import Rejected, Unsupported
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.snapshot import DELETE_FLAG, DistributedTable, KafkaTable, Table
from tailrace.warehouse.execute import reading
from tailrace.warehouse.execute.context import Context
from tailrace.warehouse.execute.results import Result
from tailrace.warehouse.failures import CURLY_QUOTES, curly_quote, failure
from tailrace.warehouse.guard.allowed import denied
from tailrace.warehouse.guard.rights import Reader
from tailrace.warehouse.names import STREAMS, TableName, decode, encode, quote
from tailrace.warehouse.store import Summary
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.lexer import tokens
from tailrace.warehouse.syntax.references import table_functions
from tailrace.warehouse.syntax.trees import Tree

_BY_NAME = re.compile(
    r".*withnames.*|json(eachrow|lines|l|stringseachrow|objecteachrow|columns|)"
    r"|ndjson|tskv|bsoneachrow|native|parquet|arrow|arrowstream|orc"
)
_ONLY_LITERALS = re.compile(
    rb"""(?: [\s\d(),\[\]{}:.+]++ | -(?!-) | null | true | false | nan | inf | e
           | '(?: [^'\\]++ | \\[^x] | \\x[0-9a-f]{2} )*+' )*+ ;?\s*""",
    re.VERBOSE | re.IGNORECASE,
)
_MARKS = frozenset("()[]{},;:.+-*/%<>=!|?_")
_EXPRESSIONS = {
    "input_format_values_interpret_expressions": 1,
    "input_format_values_deduce_templates_of_expressions": 1,
}


def goes_to_topic(context: Context) -> bool:
    if context.statement.tree["type"] != "InsertQuery" or not context.statement.tables:
        return False
    return isinstance(context.table, KafkaTable) or (
        context.name.database == STREAMS and not context.is_about_temporary
    )


def target_of(context: Context) -> Table | None:
    """The table that takes a statement's rows. A materialized view passes them to its target."""
    if not context.statement.tables or context.is_about_temporary or goes_to_topic(context):
        return None
    table: Table | None = context.catalog.table(context.name)
    while table and (view := context.catalog.views.get(table.name)):
        table = context.catalog.tables.get(view.table)
    if isinstance(table, KafkaTable):
        raise Unsupported(f"{table.name} stores no rows, and takes only an INSERT of its own")
    if isinstance(table, DistributedTable):
        if context.statement.tree["type"] != "InsertQuery":
            hint = f"change {table.remote}, ON CLUSTER"
            raise Unsupported(f"the Distributed table {table.name} takes only inserts", hint=hint)
        require_routing(context, table)
    if table and (error := context.definitions.unwritable.get(table.name)):
        raise Rejected(f"{table.name} takes no writes as it is now defined: {error.message}")
    return table


def require_routing(context: Context, table: DistributedTable) -> None:
    if not context.config.node.zookeeper:
        hint = f"write to {table.remote} on a node of the shard that should hold the rows"
        raise Unsupported(
            f"without ZooKeeper, the Distributed table {table.name} only reads", hint=hint
        )


def inlets_reached(context: Context, table: Table) -> set[TableName]:
    reached = context.catalog.downstream(table.inlet or table.name)
    return {name for name in reached if name.hidden} | ({table.inlet} if table.inlet else set())


def insert(context: Context, tree: Tree, table: Table | None) -> Result:
    settings: dict[str, int] = {"async_insert": 0}
    if table and table.unique:
        _redirect(tree, table)
    if table:
        names = (
            context.catalog.downstream(table.inlet or table.name) & context.catalog.tables.keys()
        )
        settings |= unique.write_settings([context.catalog.tables[name] for name in names])
    trees.put_settings(tree, "settings_ast", settings)
    reading.resolve(context, tree)
    if "infile" in tree:
        return context.execute(tree)
    format = tree.pop("format", None)
    if "select" in tree:
        _load_input(context, tree, format)
        return context.execute(tree)
    clause = context.parser.format(tree.pop("settings_ast") | {"is_standalone": False})
    sql = context.parser.format(tree | {"format": "Values"}).removesuffix(" FORMAT Values")
    return Result(summary=_feed(context, sql, format or "Values", f"SETTINGS {clause}"))


def _redirect(tree: Tree, table: Table) -> None:
    tree["database"], tree["table"] = map(trees.identifier, table.inlet or table.name)
    if "columns" not in tree:
        names = [column.name for column in table.columns if column.in_asterisk]
        if "select" in tree:
            last = trees.children(trees.find(tree["select"], "SelectQuery")[0]["select"])[-1]
            has_flag = (last.get("alias") or last.get("name")) == DELETE_FLAG
        else:
            has_flag = bool(_BY_NAME.fullmatch(tree.get("format", "Values").lower()))
        tree["columns"] = trees.listing(map(trees.identifier, names + [DELETE_FLAG] * has_flag))
    unique.hide(tree["columns"], f"^{DELETE_FLAG}$", "Asterisk")


def _load_input(context: Context, tree: Tree, format: str | None) -> None:
    """chDB takes data only in a plain INSERT, so the data of `input()` goes to a table first."""
    for expression, _ in list(table_functions(tree)):
        call = expression["table_function"]
        if call["name"].lower() == "input":
            if not format or len(trees.arguments(call)) != 1:
                raise Rejected("input() takes the data's structure, and the INSERT its FORMAT")
            structure = trees.text_of(trees.arguments(call)[0])
            parsed = context.parser.parse(f"CREATE TABLE t ({structure}\n) ENGINE = Null")
            temporary = context.run.temporary_table(
                f"{quote(column['name'])} {context.parser.format(column['data_type'])}"
                for column in trees.children(parsed["columns_list"]["columns"])
            )
            _feed(context, f"INSERT INTO {temporary}", format)
            name = trees.identifier(temporary, type="TableIdentifier")
            alias = {"alias": call["alias"]} if "alias" in call else {}
            trees.become(
                expression, {"type": "TableExpression", "database_and_table_name": name | alias}
            )


def _feed(context: Context, sql: str, format: str, settings: str = "") -> Summary:
    data: Iterable[bytes] = _watched(context)
    if format.lower() == "values":
        data = _vetted_values(context, iter(data))
    return context.run.connection.load(sql, format, data, settings)


def _watched(context: Context) -> Iterator[bytes]:
    size, limit = 0, context.config.server.max_upload_bytes
    for chunk in chain([encode(context.statement.data)], context.run.request.data):
        context.run.check()
        if (size := size + len(chunk)) > limit:
            message = f"an INSERT may have at most {limit:,} bytes of data, once decompressed"
            raise failure("TOO_MANY_BYTES", message, hint="see http.max_upload_bytes")
        if chunk:
            yield chunk


def _vetted_values(context: Context, chunks: Iterator[bytes]) -> Iterable[bytes]:
    """Values may hold expressions. They are evaluated only if the guard has seen them all."""
    held = bytearray()
    for chunk in chunks:
        held += chunk
        if len(held) > context.config.server.max_request_bytes:
            return chain([bytes(held)], chunks)
    values = bytes(held)
    if not _ONLY_LITERALS.fullmatch(values):
        values = encode(_checked_rows(context, decode(values)))
    context.run.set(_EXPRESSIONS)
    return [values]


def _checked_rows(context: Context, values: str) -> str:
    limit = context.config.warehouse.max_query_size
    if len(values) > limit:
        message = f"VALUES with expressions may have at most {limit} characters"
        raise failure("QUERY_IS_TOO_LARGE", message, hint="write only literals, or use a format")
    rows = list(_rows(values))
    tree = context.parser.parse(f"SELECT {', '.join([*(f'tuple{row}' for row in rows), '1'])}")
    before = trees.copy(tree)
    reader = Reader(context.run.session.rights, context.temporary)
    context.guard.check(tree, context.database, context.catalog, context.system.names, reader)
    context.incomplete.check(lambda reads: reads.of_query(tree, context.database))
    reading.resolve(context, tree, with_rows=False)
    # The text is what runs, so it must be right as it stands.
    if tree != before or trees.find(tree, "SetQuery"):
        raise denied("this file or table inside VALUES", "use INSERT ... SELECT")
    return ",".join(rows)


def _rows(values: str) -> Iterator[str]:
    """Without comments and odd quotes, which the readers of SQL and of Values take differently."""
    row: list[str] = []
    end = 0
    for token in tokens(values):
        if token.text in CURLY_QUOTES:
            raise failure("SYNTAX_ERROR", curly_quote(token.text))
        is_odd = len(token.text) == 1 and not token.text.isalnum() and token.text not in _MARKS
        if is_odd or (token.depth <= 0 and token.text not in ("(", ")", ",", ";")):
            raise failure("SYNTAX_ERROR", f"unexpected {token.text[:40]!r} in VALUES")
        if row or token.text == "(":
            row += [" " * (token.start > end), values[token.start : token.end]]
        if token.depth <= 0 and token.text == ")":
            yield "".join(row)
            row = []
        end = token.end
    if row:
        raise failure("SYNTAX_ERROR", "the last row of VALUES has no closing parenthesis")


def delete(context: Context, tree: Tree, table: Table | None) -> Result:
    if table and table.unique:
        if "partition" in tree:
            raise Unsupported("a unique table takes no IN PARTITION", hint="say it in the WHERE")
        tree = unique.deletion(table, tree["predicate"], context.parser)
    reading.resolve_lasting(context, tree, reading.find_references(context, tree))
    return context.execute(tree)


def update(context: Context, tree: Tree, table: Table | None) -> Result:
    if table and table.unique:
        hint = "insert the row again, or use ALTER TABLE ... UPDATE"
        raise Unsupported(f"{table.name} is a unique table, which takes no UPDATE", hint=hint)
    reading.resolve_lasting(context, tree, reading.find_references(context, tree))
    return context.execute(tree)


def alter_as_delete(context: Context, tree: Tree) -> Tree:
    """Removing rows of a unique table would reveal older ones, so ALTER DELETE writes deletes."""
    match trees.children(tree.get("command_list")):
        case [{"command_type": "DELETE"} as command] if context.table and context.table.unique:
            return command | {"type": "DeleteQuery"}
    return tree
