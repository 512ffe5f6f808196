"""Walks one statement's tree and refuses whatever is not on the lists."""

import re
from collections.abc import Collection

from tailrace.config import Config
from tailrace.errors import did_you_mean
from tailrace.warehouse.catalog.snapshot import Catalog, KafkaTable
from tailrace.warehouse.failures import failure
from tailrace.warehouse.guard import allowed, filters, remote, sources
from tailrace.warehouse.guard.allowed import AllowedLocations, denied
from tailrace.warehouse.guard.rights import ReadCheck, Reader
from tailrace.warehouse.guard.settings import Settings
from tailrace.warehouse.names import HIDDEN, STREAMS, TableName
from tailrace.warehouse.store import Connection, SettingValue
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.statements import effect_of, subjects
from tailrace.warehouse.syntax.trees import Tree

# Text that ClickHouse prints without quotes must not be able to read as more SQL.
_BARE = re.compile(r"\w*", re.ASCII)
_BARE_FIELDS = {
    "InsertQuery": "format",
    "ColumnsApplyTransformer": "func_name",
    "Pair": "first",
    "FunctionWithKeyValueArguments": "name",
    "DictionaryLayout": "layout_type",
}
_TYPE_NAME = re.compile(r"[\w ]*", re.ASCII)
# Under these keys a Function node names a codec, a kind of index or an engine.
_NOT_CALLS = ("codec", "recompression_codec", "statistics_desc", "index_type", "projection_type")
_TABLE_FUNCTION_KEYS = ("table_function", "as_table_function")
_DATABASE_KEYS = ("as_database", "from_database", "to_database", "table_database")
_REFUSED_KEYS = {
    "sql_security": "DEFINER and SQL SECURITY",
    "has_uuid": "choosing a UUID",
    "has_inner_uuid_clause": "choosing a UUID",
    "uuid": "choosing a UUID",
    "has_attach_from_path": "ATTACH FROM",
    "from_path": "ATTACH FROM",
    "is_into_outfile_with_stdout": "AND STDOUT",
    "is_time_series_table": "time series tables",
}


class Guard:
    def __init__(self, connection: Connection, parser: Parser, config: Config) -> None:
        self.parser = parser
        self.locations = AllowedLocations(config)
        self.functions = Functions(connection)
        self.formats = {n for (n,) in connection.rows("SELECT lower(name) FROM system.formats")}
        self.settings = Settings(connection, config, self.locations)

    def check(
        self, tree: Tree, database: str, catalog: Catalog, system: Collection[str], reader: Reader
    ) -> None:
        """Raises, or leaves the tree with its paths and names spelled out.

        `system` names the tables of that database which may be read.
        """
        _Check(self, database, catalog, system, reader).statement(tree)

    def setting(
        self, name: str, value: SettingValue, database: str, catalog: Catalog, reader: Reader
    ) -> SettingValue:
        """The value to use for a setting of a session or a request."""
        if name == filters.SETTING:
            return _Check(self, database, catalog, (), reader).filters(value)
        return self.settings.checked(name, value)


class _Check:
    def __init__(
        self, guard: Guard, database: str, catalog: Catalog, system: Collection[str], reader: Reader
    ) -> None:
        self._reader = reader
        self._reads = ReadCheck(reader, database, catalog) if reader.rights.limited else None
        self._guard = guard
        self._database = database
        self._catalog = catalog
        self._system = system
        self._defined: set[str] = set(catalog.functions)
        self._settled: set[int] = set()
        """Nodes that were checked as what their parent makes them, not as what they look like."""

    def statement(self, tree: Tree) -> None:
        effect = effect_of(tree)
        for name in subjects(tree, self._database):
            if effect in ("read", "session"):
                self._readable(name)
            elif (tree["type"], name.database) != ("InsertQuery", STREAMS):
                sources.check_database(name.database)
        self._kind(tree)
        self._nodes(tree)
        remote.check_password_is_not_kept(tree)
        if self._reads:
            self._reads.statement(tree)

    def _kind(self, tree: Tree) -> None:
        match tree:
            case {"type": "ExplainQuery"}:
                if tree.get("query", {}).get("type") != "SelectWithUnionQuery":
                    raise denied("EXPLAIN of anything but a SELECT")
                self._settled.add(id(tree.get("settings")))
            case {"type": "SystemQuery", "query_type": command}:
                of_table = command in allowed.SYSTEM_TABLE_COMMANDS and "table" in tree
                if command not in allowed.SYSTEM_COMMANDS and not of_table:
                    raise denied(f"SYSTEM {command.replace('_', ' ')} in this form")
            case {"type": "ShowTablesQuery", "from": {"name": database}}:
                self._readable(TableName(database, ""))
            case {"type": "ShowTablesQuery", "caches": True}:
                raise denied("SHOW FILESYSTEM CACHES")
            case {"type": "CreateQuery"}:
                self._create(tree)
            case {"type": "AlterQuery"}:
                self._alter(tree)
            case {"type": "InsertQuery", "format": format} if format.lower() != "values":
                sources.check_input_format(format)

    def _create(self, tree: Tree) -> None:
        if tree.get("attach") and tree.keys() & {"storage", "columns_list", "select", "dictionary"}:
            raise denied("ATTACH with a definition")
        if tree.get("as_table_function", {}).get("name", "").lower() in ("view", "merge"):
            raise denied("a table AS view() or merge()", "create a view, or a Merge table")
        if tree.get("as_table"):
            sources.check_database(tree.get("as_database") or self._database)
        if "dictionary" in tree and (query := sources.dictionary_query(tree, self._database)):
            select = self._nested(query)
            if select["type"] != "SelectWithUnionQuery" or "out_file" in select:
                raise denied("anything but a SELECT as a dictionary's query")
            if remote.has_password(select):
                raise remote.kept_password()
            # It is run from the text, so the text becomes what was checked.
            value = trees.constant(text := self._guard.parser.format(select))
            if "{condition}" in text:
                raise denied("{condition} in a dictionary's query, where keys would become SQL")
            pair = {"type": "Pair", "first": "query", "second": value}
            tree["dictionary"]["source"]["elements"]["children"] = [pair]
        for storage in trees.find(tree, "Storage"):
            engine = storage.get("engine", {"name": "MergeTree"})
            sources.check_engine(engine, of_database=not tree["table"])
            self._settled.add(id(engine))
            self._table_settings(storage.get("settings"), engine["name"] in allowed.KAFKA_ENGINES)

    def _alter(self, tree: Tree) -> None:
        table = self._catalog.tables.get(subjects(tree, self._database)[0])
        for command in trees.find(tree, "AlterCommand"):
            kind = command["command_type"]
            elsewhere = command.get("move_destination_type", "TABLE") != "TABLE"
            if kind not in allowed.ALTER_COMMANDS or elsewhere:
                raise denied(f"ALTER ... {kind.replace('_', ' ')} in this form")
            self._table_settings(command.get("settings_changes"), isinstance(table, KafkaTable))

    def _table_settings(self, clause: Tree | None, of_kafka: bool = False) -> None:
        if clause is None:
            return
        self._settled.add(id(clause))
        # Those of a HaKafka table never reach chDB from here: ingestion has its own list.
        if not of_kafka:
            self._guard.settings.check_clause(clause, of_table=True)

    def filters(self, value: object) -> str:
        name_of = self._reads.filtered if self._reads else str
        return filters.checked(value, self._guard.parser, self._nested, name_of)

    def _nested(self, sql: str) -> Tree:
        tree = self._guard.parser.parse(sql)
        _Check(self._guard, self._database, self._catalog, self._system, self._reader).statement(
            tree
        )
        return tree

    def _nodes(self, tree: Tree) -> None:
        for node in trees.find(tree, "Function"):
            if node["name"] == "lambda":
                self._defined |= trees.names_in(trees.arguments(node)[:1]) | {node.get("alias", "")}
        for node in trees.walk(tree):
            self._fields(node)
            if id(node) not in self._settled:
                self._node(node)
        self._guard.functions.check_passed_names(tree, self._defined)

    def _fields(self, node: Tree) -> None:
        for key in node.keys() & _REFUSED_KEYS.keys():
            if node[key]:
                raise denied(_REFUSED_KEYS[key])
        for key in node.keys() & _DATABASE_KEYS:
            sources.check_database(node[key])
        for key in node.keys() & _NOT_CALLS:
            codecs = trees.arguments(node[key]) if key != "index_type" else []
            self._settled.update(id(named) for named in (node[key], *codecs))
        for key in node.keys() & _TABLE_FUNCTION_KEYS:
            self._table_function(node[key])
        for key in node.keys() & {"out_file", "infile"}:
            path = self._guard.locations.path(sources.text_argument(node[key], "a file's name"))
            node[key] = trees.constant(path)
        if "infile" in node and "format" not in node:
            node["format"] = sources.format_of_file(node["infile"]["value"]["value"])
        _check_bare_text(node)

    def _table_function(self, call: Tree) -> None:
        self._settled.add(id(call))
        path = call["name"].split(".", 1) if call.get("is_compound_name") else [call["name"]]
        view = self._catalog.tables.get(trees.table_of(trees.identifier(*path), self._database))
        if view and view.engine == "View" and not view.name.hidden:
            # With its database in front, a view's name cannot be that of a table function.
            call.update(name=str(view.name), is_compound_name=True)
        else:
            sources.check_table_function(
                call, self._guard.locations, self._guard.formats, self._nested
            )

    def _node(self, node: Tree) -> None:
        match node.get("type"):
            case "Function":
                self._call(node)
            case "ColumnsApplyTransformer" if node.get("func_name"):
                self._guard.functions.check(node["func_name"], self._defined)
            case "TableIdentifier":
                self._readable(trees.table_of(node, self._database))
            case "Identifier" if len(path := trees.parts(node)) > 1:
                # `x IN db.table` reads a table, but `system.x` may be a tuple's element.
                if path[0].startswith(HIDDEN) or (path[0] == "system" and len(path) == 2):
                    self._readable(TableName(*path[:2]))
            case "SetQuery" | "DictionarySettings":
                self._guard.settings.check_clause(node, self.filters)
            case "QueryParameter" if node["param_type"].strip().lower() == "identifier":
                raise denied("an Identifier parameter here")
            case "ColumnDeclaration":
                self._table_settings(node.get("settings"))

    def _call(self, call: Tree) -> None:
        if call["name"].lower() == "file" and (operands := trees.arguments(call)):
            written = sources.text_argument(operands[0], "a file's name")
            operands[0] = trees.constant(self._guard.locations.path(written))
        else:
            self._guard.functions.check(call["name"], self._defined)

    def _readable(self, name: TableName) -> None:
        if name.hidden:
            raise denied(f"the database {name.database}, which is internal")
        if name.database == "system" and name.name and name.name not in self._system:
            raise denied(f"the table {name}")


def _check_bare_text(node: Tree) -> None:
    kind = node.get("type", "")
    bare = [node.get(_BARE_FIELDS.get(kind, ""), ""), node.get("format_ast", {}).get("name", "")]
    bare += (change["name"] for change in node.get("changes", []))
    bare += node.get("default_settings", [])
    bare += (parameter["name"] for parameter in node.get("query_parameters", []))
    for text in bare:
        if not _BARE.fullmatch(text):
            raise denied(f"the name {text!r} here")
    if kind.endswith("DataType") and not _TYPE_NAME.fullmatch(node.get("name", "")):
        raise denied(f"the type {node['name']!r}")


class Functions:
    """Which functions a statement may call, directly or by passing their names."""

    def __init__(self, connection: Connection) -> None:
        rows = connection.rows(
            "SELECT name, alias_to, replaceAll(categories, ' ', ''), is_aggregate, higher_order "
            "FROM system.functions WHERE origin = 'System'"
        )
        harmless = allowed.FUNCTIONS | {
            name for name, _, category, _, _ in rows if category in allowed.FUNCTION_CATEGORIES
        }
        self._spellings = [name for name, real, *_ in rows if (real or name) in harmless]
        self._allowed = {name.lower() for name in self._spellings} | allowed.SYNTAX_FUNCTIONS
        self._forbidden = {
            name.lower() for name, real, *_ in rows if (real or name) not in harmless
        }
        self._aggregates = {name.lower() for name, _, _, aggregate, _ in rows if aggregate}
        takers = {name for name, *_, higher_order in rows if higher_order}
        self._higher_order = {name.lower() for name, real, *_ in rows if (real or name) in takers}
        steady = connection.rows("SELECT lower(name) FROM system.functions WHERE deterministic")
        self.deterministic = {name for (name,) in steady}
        combinators = connection.rows("SELECT name FROM system.aggregate_function_combinators")
        self._combinators = sorted((name.lower() for (name,) in combinators), key=len)

    def is_aggregate(self, name: str) -> bool:
        candidates = {name.lower()} if len(name) < 200 else set()
        while candidates and not candidates & self._aggregates:
            candidates = {
                candidate.removesuffix(suffix)
                for candidate in candidates
                for suffix in self._combinators
                if candidate.endswith(suffix)
            }
        return bool(candidates)

    def check(self, name: str, defined: Collection[str]) -> None:
        """`defined` are the user's own: SQL functions, and names that may stand for lambdas."""
        if name.lower() in self._forbidden:
            raise denied(f"the function {name}")
        if (
            name.lower() not in self._allowed
            and name not in defined
            and not self.is_aggregate(name)
        ):
            hint = did_you_mean(name, [*self._spellings, *defined])
            raise failure("UNKNOWN_FUNCTION", f"Function {name} does not exist", hint=hint)

    def check_passed_names(self, tree: Tree, defined: Collection[str]) -> None:
        """`arrayMap(file, paths)` calls `file`, and the name may get there through an alias."""
        if not any(self._takes_a_name(call, defined) for call in trees.find(tree, "Function")):
            return
        for node in trees.find(tree, "Identifier"):
            if node["name"].lower() in self._forbidden:
                hint = "if it is a column, write its table's name in front"
                raise denied(f"the function {node['name']}", hint)

    def _takes_a_name(self, call: Tree, defined: Collection[str]) -> bool:
        operands = trees.arguments(call)
        if call["name"].lower() in self._higher_order:
            return len(operands) > 1 and operands[0]["type"] == "Identifier"
        return call["name"] in defined and call["name"].lower() not in self._allowed
