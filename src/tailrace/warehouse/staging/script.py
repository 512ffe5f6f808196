"""Builds a private copy of a view graph, and the statements that push a block through it.

Views are not copied as views. Each becomes an INSERT ... SELECT from a Memory table that holds
what its source received, so that a failure names its view and a trial run can store nothing.
"""

import secrets
from collections import Counter
from dataclasses import dataclass

from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.snapshot import DELETE_FLAG, Table, View
from tailrace.warehouse.names import HIDDEN, TableName
from tailrace.warehouse.staging.column_types import guarded
from tailrace.warehouse.staging.graph import Graph, is_stored, virtual_columns
from tailrace.warehouse.staging.loading import listed, mentioned, stored_columns
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

STAGING = f"{HIDDEN}_staging"
"""The database of the private copies. Nothing in it outlives the process."""

TOMBSTONE = "_tombstone"


@dataclass(frozen=True)
class Step:
    subject: str
    """The view or table that an error in this step is reported against."""
    reads: TableName
    into: TableName
    trial_into: TableName
    rest: str
    """The columns and the SELECT."""

    def sql(self, trial: bool) -> str:
        return f"INSERT INTO {(self.trial_into if trial else self.into).sql} {self.rest}"


class Copies:
    """Private tables, shaped like real ones."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._prefix = secrets.token_hex(8)
        self._made: dict[TableName, TableName] = {}
        self.lead = 0
        """How far the sequence numbers of unique tables' rows are ahead of this node's clock."""
        self.memory: list[TableName] = []
        self.staged: dict[TableName, TableName] = {}
        """From each copy that makes parts to its real table."""

    def in_memory(self, table: TableName) -> TableName:
        self.memory.append(copy := self._copy(table, "ENGINE = Memory"))
        return copy

    def discarding(self, table: TableName) -> TableName:
        return self._copy(table, "ENGINE = Null")

    def on_disk(self, table: TableName) -> TableName:
        copy = self._copy(table, "")
        self._connection.execute(f"SYSTEM STOP MERGES {copy.sql}")
        # Linking syncs the parts that are kept, and `PartLimits` checks the real table.
        self._connection.execute(
            f"ALTER TABLE {copy.sql} MODIFY SETTING fsync_after_insert = 0, "
            "fsync_part_directory = 0, parts_to_delay_insert = 100000, "
            "parts_to_throw_insert = 100000, max_parts_in_total = 100000"
        )
        self.staged[copy] = table
        return copy

    def _copy(self, table: TableName, engine: str) -> TableName:
        copy = TableName(STAGING, f"{self._prefix}_{len(self._made)}")
        self._connection.execute(f"CREATE TABLE {copy.sql} AS {table.sql} {engine}")
        self._made[copy] = table
        return copy

    def rank_after(self, sequence: int, graph: Graph) -> None:
        """Makes the next rows outrank a write that a node with a faster clock has made."""
        lead = sequence and max(0, sequence + 1 - unique.draw_sequence(self._connection))
        if lead == self.lead:
            return
        # If a statement below fails, the next call must run them all again.
        self.lead = -1
        for copy, name in self._made.items():
            if (table := graph.tables.get(name)) and (column := unique.sequence_column(table)):
                self._connection.execute(
                    f"ALTER TABLE {copy.sql} MODIFY COLUMN {column} "
                    f"MATERIALIZED {unique.next_sequence(lead)}"
                )
        self.lead = lead

    def last_sequence(self) -> int:
        """No row that has been written has a greater one."""
        return unique.draw_sequence(self._connection) + self.lead

    def drop(self) -> None:
        while self._made:
            self._connection.execute(f"DROP TABLE IF EXISTS {self._made.popitem()[0].sql} SYNC")


def wants_tombstones(graph: Graph) -> bool:
    return bool(graph.mirrored_key) or any(
        sees_tombstones(view.select) for view in _first_views(graph)
    )


def used_virtuals(graph: Graph) -> list[str]:
    """The virtual columns that are worth loading."""
    virtuals = virtual_columns(graph.source)
    names = {name for view in _first_views(graph) for name in trees.names_in(view.select)}
    for column in graph.source.all_columns:
        names.update(mentioned(virtuals, column.default_expression))
    if wants_tombstones(graph):
        names.add(TOMBSTONE)
    return [name for name in virtuals if name in names or name.partition(".")[0] in names]


def _first_views(graph: Graph) -> list[View]:
    return [view for view in graph.views if view.source == graph.source.name]


class Script:
    """Once a block is in `entry`, running `steps` in order stages it."""

    def __init__(
        self, graph: Graph, copies: Copies, connection: Connection, parser: Parser
    ) -> None:
        self._graph = graph
        self._copies = copies
        self._connection = connection
        self._parser = parser
        self.steps: list[Step] = []
        self._sinks = {table.name: self._sink(table) for table in graph.tables.values()}
        # A table with several writers is gathered in memory too, so that they share its parts.
        writers = Counter(view.target for view in graph.views)
        gathered = {graph.source.name, *(view.source for view in graph.views)}
        gathered.update(name for name in writers if writers[name] > 1 or graph.mirrored_key)
        self._received = {name: copies.in_memory(name) for name in gathered}
        self.entry = self._received[graph.source.name]
        self._live = self._without_tombstones() if wants_tombstones(graph) else self.entry
        for table in graph.tables.values():
            self._pass_on(table)

    def _sink(self, table: Table) -> tuple[TableName, TableName]:
        """Where the table's rows go in a real run, and where in a trial."""
        nowhere = self._copies.discarding(table.name)
        return self._copies.on_disk(table.name) if is_stored(table) else nowhere, nowhere

    def _without_tombstones(self) -> TableName:
        source = self._graph.source
        live, columns = self._copies.in_memory(source.name), listed(stored_columns(source))
        rest = f"({columns}) SELECT {columns} FROM {self.entry.sql} WHERE NOT {TOMBSTONE}"
        self.steps.append(Step(f"table {source.name}", self.entry, live, live, rest))
        return live

    def _pass_on(self, table: Table) -> None:
        received = self._received.get(table.name)
        if received and is_stored(table):
            columns = listed(stored_columns(table))
            rest = f"({columns}) SELECT {columns} FROM {received.sql}"
            self.steps.append(Step(f"table {table.name}", received, *self._sinks[table.name], rest))
        for view in self._graph.views:
            if received and view.source == table.name:
                self._add_view(view, received)

    def _add_view(self, view: View, received: TableName) -> None:
        entry, live, key = self.entry, self._live, self._graph.mirrored_key
        if received != entry:
            self._add(view, received, view.reading(received))
        elif key:
            self._add(view, live, view.reading(live))
            self._add(view, entry, only_tombstones(view.reading(entry)), key)
            if filtered_out := only_filtered_out(view.reading(live)):
                self._add(view, live, filtered_out, key)
        elif sees_tombstones(view.select):
            self._add(view, entry, without_stray_tombstones(view.reading(entry)))
        else:
            self._add(view, live, view.reading(live))

    def _add(
        self, view: View, reads: TableName, select: Tree, deleting: tuple[str, ...] = ()
    ) -> None:
        """With `deleting`, the rows are deletes, and those are the columns that name them."""
        sql = self._parser.format(select)
        target = self._graph.tables[view.target]
        wanted = {c.name: c.type for c in target.all_columns if c.default_kind != "ALIAS"}
        values = {
            name: guarded(name, given, wanted[name])
            for name, given, *_ in self._connection.rows(f"DESCRIBE ({sql})")
            if name in (deleting or wanted)
        }
        if deleting:
            values[DELETE_FLAG] = "1"
        rest = f"({listed(list(values))}) SELECT {', '.join(values.values())} FROM ({sql})"
        gathered = self._received.get(view.target)
        into = (gathered, gathered) if gathered else self._sinks[view.target]
        subject = f"table {view.table}" if view.name.hidden else f"view {view.name}"
        self.steps.append(Step(subject, reads, *into, rest))


def sees_tombstones(select: Tree) -> bool:
    """To any other view a tombstone would be a row of defaults that nobody wrote."""
    return TOMBSTONE in trees.names_in(select) or _deletes_by_key(select)


def without_stray_tombstones(select: Tree) -> Tree:
    """A view that does not name `_tombstone` keeps only the tombstones that it makes deletes."""
    if TOMBSTONE not in trees.names_in(select):
        [query] = trees.find(select, "SelectQuery")
        live = trees.call("not", trees.identifier(TOMBSTONE))
        flagged = trees.call("notEquals", trees.identifier(DELETE_FLAG), trees.constant(0))
        trees.add_condition(query, trees.call("or", live, flagged))
    return select


def _deletes_by_key(select: Tree) -> bool:
    queries = trees.find(select, "SelectQuery")
    return (
        len(queries) == 1
        and {"_key", "_content"} <= trees.names_in(select)
        and any(item.get("alias") == DELETE_FLAG for item in trees.children(queries[0]["select"]))
    )


def only_tombstones(select: Tree) -> Tree:
    trees.find(select, "SelectQuery")[0]["where"] = trees.identifier(TOMBSTONE)
    return select


def only_filtered_out(select: Tree) -> Tree | None:
    """The rows that the view's WHERE turns away, if it has one."""
    query = trees.find(select, "SelectQuery")[0]
    if not query.get("where"):
        return None
    query["where"] = trees.call("not", trees.call("ifNull", query["where"], trees.constant(0)))
    return select
