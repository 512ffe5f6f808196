"""Builds a private copy of a view graph, and the statements that push a block through it.

Views are not copied as views. Each becomes an INSERT ... SELECT from a Memory table that holds
what its source received, so that a failure names its view and a trial run can store nothing.
"""

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.errors import Rejected
from tailrace.warehouse.catalog import unique
from tailrace.warehouse.catalog.snapshot import (
    DELETE_FLAG,
    INTERNAL_PREFIX,
    DistributedTable,
    Table,
    View,
)
from tailrace.warehouse.names import HIDDEN, TableName, quote
from tailrace.warehouse.staging.column_types import guarded
from tailrace.warehouse.staging.graph import Graph, input_columns, is_stored, virtual_columns
from tailrace.warehouse.staging.loading import listed, mentioned, stored_columns
from tailrace.warehouse.staging.screening import Conversion
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

STAGING = f"{HIDDEN}_staging"
"""The database of the private copies. Nothing in it outlives the process."""

TOMBSTONE = "_tombstone"
_PLACE = f"{INTERNAL_PREFIX}place"
_INTEGER = re.compile(r"(LowCardinality\()?(U?Int(8|16|32|64)|Bool|Date|DateTime(\(.*)?)\)?")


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
    """Private tables, shaped like real ones. Distributed tables route rows among `shards`."""

    def __init__(self, connection: Connection, parser: Parser, shards: Sequence[int]) -> None:
        self.shards = shards
        self._parser = parser
        self._connection = connection
        self._prefix = secrets.token_hex(8)
        self._made: dict[TableName, TableName] = {}
        self.lead = 0
        """How far the sequence numbers of unique tables' rows are ahead of this node's clock."""
        self.memory: list[TableName] = []
        self.staged: dict[TableName, TableName] = {}
        """From each copy that makes parts to its real table."""
        self.shard_of: dict[TableName, int] = {}
        """For those of them whose parts were routed."""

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

    def linked(self, graph: Graph, shard: int | None = None) -> TableName:
        """Copies a whole graph with its views, so that rows stream through. Gives the source."""
        names = {name: self.sink(table, graph) for name, table in graph.tables.items()}
        if shard is not None:
            self.shard_of |= dict.fromkeys(self.staged.keys() & names.values(), shard)
        for view in graph.views:
            self._link(self._parser.format(view.reading(names[view.source])), names[view.target])
        return names[graph.source.name]

    def sink(self, table: Table, graph: Graph) -> TableName:
        """What keeps the table's rows, if anything does."""
        if isinstance(table, DistributedTable):
            return self._routing(table, graph.routes[table.name])
        return self.on_disk(table.name) if is_stored(table) else self.discarding(table.name)

    def _routing(self, table: DistributedTable, route: Graph) -> TableName:
        copy, key = self.discarding(table.name), self._sharding_key(table)
        # The key is worked out once for each row, since it may be random.
        self._connection.execute(
            f"ALTER TABLE {copy.sql} ADD COLUMN {_PLACE} UInt64 "
            f"MATERIALIZED reinterpretAsUInt64({key}) % {len(self.shards):d}"
        )
        wanted = {name for name, _ in input_columns(route.source)}
        columns = listed([name for name in stored_columns(table) if name in wanted])
        for place, shard in enumerate(self.shards):
            select = f"SELECT {columns} FROM {copy.sql} WHERE {_PLACE} = {place:d}"
            self._link(select, self.linked(route, shard))
        return copy

    def _sharding_key(self, table: DistributedTable) -> str:
        if not table.sharding_key and len(self.shards) > 1:
            raise Rejected(
                f"{table.name} has no sharding key, so it cannot tell which shard takes a row",
                hint="give Distributed a fourth argument, such as cityHash64(id) or rand()",
            )
        key = table.sharding_key or "0"
        [[_, kind, *_]] = self._connection.rows(f"DESCRIBE (SELECT {key} FROM {table.name.sql})")
        if not _INTEGER.fullmatch(kind):
            message = f"the sharding key of {table.name} must be an integer, not {kind}"
            raise Rejected(message, hint="use cityHash64 of it")
        return key

    def _link(self, select: str, target: TableName) -> None:
        view = TableName(STAGING, f"{self._prefix}_{len(self._made)}")
        self._connection.execute(f"CREATE MATERIALIZED VIEW {view.sql} TO {target.sql} AS {select}")
        self._made[view] = view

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
        tables = {table.name: table for table in graph.reached}
        for copy, name in self._made.items():
            if (table := tables.get(name)) and (column := unique.sequence_column(table)):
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
        self.conversions: list[Conversion] = []
        """Of the views that read `entry`."""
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
        return self._copies.sink(table, self._graph) if self._keeps(table) else nowhere, nowhere

    def _keeps(self, table: Table) -> bool:
        return is_stored(table) or table.name in self._graph.routes

    def _without_tombstones(self) -> TableName:
        source = self._graph.source
        live, columns = self._copies.in_memory(source.name), listed(stored_columns(source))
        rest = f"({columns}) SELECT {columns} FROM {self.entry.sql} WHERE NOT {TOMBSTONE}"
        self.steps.append(Step(f"table {source.name}", self.entry, live, live, rest))
        return live

    def _pass_on(self, table: Table) -> None:
        received = self._received.get(table.name)
        if received and self._keeps(table):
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
        if reads == self.entry and not deleting:
            computed = dict.fromkeys([*map(quote, values), *values.values()])
            self.conversions.append(Conversion(subject, select, list(computed)))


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
