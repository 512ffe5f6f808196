"""The steps for a file's statements of the ClickHouse dialect."""

from collections.abc import Iterator
from graphlib import TopologicalSorter

from tailrace.engine.core import Engine
from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.sql.script import Piece
from tailrace.tools.applying.steps import Step, defined_twice, no_definition
from tailrace.warehouse import session as sessions
from tailrace.warehouse.catalog.definitions import leftmost_table
from tailrace.warehouse.catalog.entries import ViewEntry
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.ddl.comparing import Difference
from tailrace.warehouse.ddl.named_collections import settings_in
from tailrace.warehouse.names import STREAMS, TableName, quote
from tailrace.warehouse.syntax import extensions, trees
from tailrace.warehouse.syntax.statements import subjects
from tailrace.warehouse.syntax.trees import Tree

_KINDS = {"View": "view", "MaterializedView": "materialized view", "Dictionary": "dictionary"}
_FLAGS = {
    "is_ordinary_view": "view",
    "is_materialized_view": "materialized view",
    "is_dictionary": "dictionary",
}


class ColumnarPlanner:
    def __init__(self, engine: Engine, session: Session) -> None:
        self._executor = engine.columnar.executor
        self._everywhere = engine.columnar.on_every_node
        self._warehouse, self._catalog = engine.warehouse, engine.warehouse.catalog
        self._session = sessions.Session(session.database, user=session.user or "default")
        self._names: set[TableName] = set()
        self._functions: set[str] = set()
        self._collections = dict(self._warehouse.definitions.entries.collections)
        """Those that the file has not named so far."""
        self._databases = {"default"}
        self._new_views: list[tuple[TableName, str, TableName]] = []
        """Each with the stream that it reads, and its target."""
        self._dropped_columns: list[Step] = []

    def knows(self, name: str) -> bool:
        database = self._session.database
        return (database, name) in self._names or self._warehouse.exists(name, database)

    def steps(self, piece: Piece) -> list[Step]:
        tree = extensions.read(piece.text.rstrip(), self._warehouse.parser)
        match tree["type"]:
            case "UseQuery":
                self._session.database = tree["database"]["name"]
            case "SetQuery":
                self._session.settings |= trees.settings_of(tree)
            case "NamedCollection" if tree["action"] == "create":
                return [self._of_collection(piece, tree)]
            case "CreateSQLFunctionQuery":
                return self._of_function(piece, tree)
            case "CreateQuery" if not tree.get("attach") and not tree.get("is_temporary"):
                return self._of_object(piece, tree)
            case _:
                raise no_definition(piece)
        return [Step("set", "a setting", piece.text)]

    def _of_collection(self, piece: Piece, tree: Tree) -> Step:
        name = tree["collection"]
        subject, known = f"named collection {name}", self._collections.pop(name, None)
        if known is None:
            return Step("create", subject, piece.text)
        if known == settings_in(tree):
            return Step("keep", subject)
        cluster = f" ON CLUSTER {quote(tree['cluster'])}" if tree["cluster"] else ""
        return Step(
            "replace", subject, f"DROP NAMED COLLECTION {quote(name)}{cluster};{piece.text}"
        )

    def _of_function(self, piece: Piece, tree: Tree) -> list[Step]:
        if (name := tree["function_name"]["name"]) in self._functions:
            raise defined_twice(name)
        self._functions.add(name)
        if name not in self._catalog.functions:
            return [Step("create", f"function {name}", piece.text)]
        return self._changes(f"function {name}", piece, tree)

    def _of_object(self, piece: Piece, tree: Tree) -> list[Step]:
        name = subjects(tree, self._session.database)[0]
        if name in self._names:
            raise defined_twice(name)
        self._names.add(name)
        self._databases.add(name.database)
        if not name.name:
            subject, exists = f"database {name.database}", name.database in self._catalog.databases
            return [Step("keep", subject) if exists else Step("create", subject, piece.text)]
        subject = f"{next((k for flag, k in _FLAGS.items() if tree.get(flag)), 'table')} {name}"
        if name in self._catalog.tables:
            return self._changes(subject, piece, tree)
        if tree.get("is_materialized_view"):
            self._note_new_view(name, tree)
        return [Step("create", subject, piece.text)]

    def _changes(self, subject: str, piece: Piece, tree: Tree) -> list[Step]:
        steps: list[Step] = []
        for each in self._executor.compare(piece.text, self._session):
            sql = self._statement(each, tree)
            step = Step(each.risk, subject, sql, each.what, pauses_writes=each.copies_rows)
            (self._dropped_columns if each.risk == "drop" else steps).append(step)
        return steps or [Step("keep", subject)]

    def _statement(self, difference: Difference, tree: Tree) -> str:
        if difference.command:
            cluster = f" ON CLUSTER {quote(tree['cluster'])}" if tree.get("cluster") else ""
            name = subjects(tree, self._session.database)[0]
            return f"ALTER TABLE {name.sql}{cluster} {difference.command}"
        flags = ["replace_table", "create_or_replace"]
        if tree["type"] == "CreateSQLFunctionQuery":
            flags = ["or_replace"]
        elif tree.get("is_ordinary_view"):
            flags = ["replace_view"]
        replacing = tree | dict.fromkeys(flags, True) | {"if_not_exists": False}
        if tree["type"] == "CreateQuery":
            # A bare name could be taken for a view of the other dialect.
            name = subjects(tree, self._session.database)[0]
            replacing |= {
                "database": name.database,
                "database_ast": trees.identifier(name.database),
            }
        if difference.copies_rows:
            select = self._warehouse.parser.parse(f"SELECT * FROM {name.sql}")
            replacing |= {"select": select, "is_create_empty": False}
        return self._warehouse.parser.format(replacing)

    def _note_new_view(self, name: TableName, tree: Tree) -> None:
        database, to = self._session.database, tree.get("targets", {}).get("targets", [{}])[0]
        first = leftmost_table(tree["select"])
        if first and (source := trees.table_of(first, database)).database == STREAMS:
            target = TableName(to.get("table_database") or database, to.get("table_name", ""))
            self._new_views.append((name, source.name.casefold(), target))

    def refuse_renamed_views(self) -> None:
        """A new view reads its stream from the beginning, so the target would get rows twice."""
        for name, stream, target in self._new_views:
            for view in self._catalog.stream_views:
                is_alike = view.stream and view.stream.name.casefold() == stream
                if is_alike and view.table == target and view.name not in self._names:
                    raise Rejected(
                        f"the file adds {name}, and does not have {view.name}, which has filled "
                        f"{target} from the same stream",
                        hint=f"run RENAME TABLE {view.name} TO {name}, or add that one to the file",
                    )

    def unlisted_feeding_views(self) -> list[Step]:
        return [self._dropping(t) for t in self._unlisted() if t.engine == "MaterializedView"]

    def unlisted(self) -> Iterator[Step]:
        """All but materialized views, and whatever reads something before what it reads."""
        tables = {t.name: t for t in self._unlisted() if t.engine != "MaterializedView"}
        order = TopologicalSorter[TableName](dict.fromkeys(tables, ()))
        for table in tables.values():
            if isinstance(
                entry := self._warehouse.definitions.entries.by_id.get(table.id), ViewEntry
            ):
                for read in {TableName(*shape[:2]) for shape in entry.shapes} & tables.keys():
                    order.add(read, table.name)
        yield from (self._dropping(tables[name]) for name in order.static_order())
        yield from self._dropped_columns
        for name in sorted(self._collections):
            sql = f"DROP NAMED COLLECTION IF EXISTS {quote(name)}{self._everywhere}"
            yield Step("drop", f"named collection {name}", sql)
        for name in sorted(self._catalog.functions - self._functions):
            sql = f"DROP FUNCTION IF EXISTS {quote(name)}{self._everywhere}"
            yield Step("drop", f"function {name}", sql)

    def _unlisted(self) -> list[Table]:
        """A database that the file does not name is none of its business."""
        return [
            table
            for name, table in sorted(self._catalog.tables.items())
            if name.database in self._databases
            and name not in self._names
            and not name.name.startswith((".inner", ".tmp"))
        ]

    def _dropping(self, table: Table) -> Step:
        word = "DICTIONARY" if table.engine == "Dictionary" else "TABLE"
        sql = f"DROP {word} IF EXISTS {table.name.sql}{self._everywhere}"
        return Step("drop", f"{_KINDS.get(table.engine, 'table')} {table.name}", sql)
