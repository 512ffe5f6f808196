"""HaUniqueMergeTree, as a ReplacingMergeTree that is always read with FINAL.

The table sorts by its unique key, and keeps the row of the highest rank. With no version
column, the rank is the write sequence, which the table computes itself, so a write needs no
rewriting. With one, the rank is (epoch, version, sequence). A delete without a version starts a
new epoch for its key: that is how it beats every earlier row and still loses to every later one.
Finding a key's epoch takes a lookup, so those writes pass through an inlet and a view.
"""

import hashlib
import logging
import re
from collections.abc import Collection

from tailrace.errors import Rejected
from tailrace.warehouse.catalog.snapshot import (
    DELETE_FLAG,
    INTERNAL_PREFIX,
    Catalog,
    Table,
    TableColumn,
    Unique,
)
from tailrace.warehouse.names import HIDDEN, TableName, literal, quote
from tailrace.warehouse.store import Connection
from tailrace.warehouse.syntax import trees
from tailrace.warehouse.syntax.parser import Parser
from tailrace.warehouse.syntax.trees import Tree

DELETED = "_tailrace_deleted"
RANK = "_tailrace_rank"
NEW_RANK = "_tailrace_new_rank"
EPOCH = "_tailrace_epoch"
PARTITION_VERSION = "_tailrace_version"
"""The column that holds the version, where that is the partition's expression."""
SCOPE_SETTING = "partition_level_unique_keys"

READ_SETTINGS = {
    "do_not_merge_across_partitions_select_final": 0,
    "defer_partition_pruning_after_final": 1,
    "use_skip_indexes_if_final_exact_mode": 1,
}
WRITE_SETTINGS = {"max_insert_threads": 1}
"""Rows take their sequence numbers in the order in which they come."""
INLET_SETTINGS = {"min_insert_block_size_rows": 1 << 60, "min_insert_block_size_bytes": 1 << 60}
"""A block cannot see the epochs of the one before it in the same insert, so there is only one."""

_SEQUENCE = "_tailrace_sequence"
_NEXT = "generateSnowflakeID()"
_FLAG = f"{DELETE_FLAG} Int64 EPHEMERAL 0, {DELETED} UInt8 MATERIALIZED {DELETE_FLAG} != 0"
_PLAIN = f"{_FLAG}, {RANK} UInt64 MATERIALIZED {_NEXT} CODEC(Delta, LZ4)"
_VERSIONED = f"""{_FLAG}, {NEW_RANK} UInt256 EPHEMERAL 0, {RANK} UInt256 MATERIALIZED {NEW_RANK},
    {EPOCH} UInt64 MATERIALIZED toUInt64(bitShiftRight({NEW_RANK}, 128)),
    INDEX {EPOCH} {EPOCH} TYPE minmax GRANULARITY 1"""
_UNSIGNED = re.compile(r"UInt(8|16|32|64)|Date|DateTime(\(.*)?")
_SIGNED = re.compile(r"Int(8|16|32|64)|Date32|DateTime64.*")

logger = logging.getLogger(__name__)

_CLOCK_SHIFT = 22
_IDS_A_MILLISECOND = 4096
_MAX_CATCH_UP_MS = 600_000
_NEWEST_PARTS = 8


def inlet_of(table: TableName) -> TableName:
    """It goes by the table's name, as the views that write to it do."""
    return TableName(
        HIDDEN, f"inlet_{hashlib.sha256(repr(tuple(table)).encode()).hexdigest()[:24]}"
    )


def view_of(inlet: TableName) -> TableName:
    return TableName(HIDDEN, inlet.name.replace("inlet_", "settle_"))


def write_settings(reached: Collection[Table]) -> dict[str, int]:
    """For an insert that writes these tables, directly or through views."""
    if not any(table.unique for table in reached):
        return {}
    settings = WRITE_SETTINGS | (INLET_SETTINGS if any(table.inlet for table in reached) else {})
    # Merging each block as it comes would double the cost of a write, and FINAL does not need it.
    # The setting holds for the whole insert, so it is left alone for other engines that merge.
    others = {table.engine for table in reached if not table.unique} - {"MergeTree"}
    if not any(engine.endswith("MergeTree") for engine in others):
        settings["optimize_on_insert"] = 0
    return settings


def make_physical(create: Tree, *, versioned: bool, table_wide: bool, parser: Parser) -> None:
    """Turns the CREATE of a unique table into that of the table which stores it."""
    storage, columns = create["storage"], create["columns_list"]
    added = parser.parse(f"CREATE TABLE t ({_VERSIONED if versioned else _PLAIN})")["columns_list"]
    for kind in ("columns", "indices"):
        if items := trees.children(columns.get(kind)) + trees.children(added.get(kind)):
            columns[kind] = trees.listing(items)
    key = trees.members(storage.pop("unique_key"))
    if not table_wide:
        key += [part for part in trees.members(storage.get("partition_by")) if part not in key]
    if (sample := storage.get("sample_by")) and sample not in key:
        key.append(sample)
    storage["order_by"] = trees.call("tuple", *key)
    storage.pop("primary_key", None)
    operands = trees.identifier(RANK), trees.identifier(DELETED)
    storage["engine"].update(trees.call("ReplacingMergeTree", *operands))


def add_partition_version(create: Tree, parser: Parser) -> None:
    expression = parser.format_expression(create["storage"]["partition_by"])
    added = parser.parse(f"CREATE TABLE t ({PARTITION_VERSION} MATERIALIZED {expression})")
    trees.children(create["columns_list"]["columns"]).extend(trees.find(added, "ColumnDeclaration"))


def ordered(version: TableColumn) -> str:
    """The version as a UInt64 in the same order."""
    name = quote(version.name)
    if _UNSIGNED.fullmatch(version.type):
        return f"toUInt64({name})"
    if _SIGNED.fullmatch(version.type):
        signed = "reinterpretAsInt64" if version.type.startswith("DateTime64") else "toInt64"
        return f"bitXor(toUInt64({signed}({name})), {1 << 63})"
    raise Rejected(
        f"the version column {version.name} cannot be of type {version.type}",
        hint="use an integer of up to 64 bits, a date or a time, and not Nullable",
    )


def inlet_definitions(table: Table, sorting_key: str) -> tuple[str, str]:
    """The statements that make a versioned table's inlet, and the view from it to the table."""
    assert table.unique
    inlet = inlet_of(table.name)
    version = next(column for column in table.all_columns if column.name == table.unique.version)
    columns = dict.fromkeys((*table.columns, version))
    passed = [c for c in table.columns if c.default_kind not in ("MATERIALIZED", "ALIAS")]
    key = f"tuple({sorting_key})"
    no_version = f"{quote(version.name)} = defaultValueOfTypeName({literal(version.type)})"
    wipes = f"({DELETE_FLAG} != 0 AND {no_version})"
    rank = _rank("_tailrace_since", f"if({wipes}, 0, {ordered(version)})", _SEQUENCE)
    create = f"""CREATE TABLE {inlet.sql} ({", ".join(map(_inlet_column, columns))},
        {DELETE_FLAG} Int64 DEFAULT 0, {_SEQUENCE} UInt64 MATERIALIZED {_NEXT}) ENGINE = Null"""
    view = f"""CREATE MATERIALIZED VIEW {view_of(inlet).sql} TO {table.name.sql} AS
        SELECT {", ".join(quote(column.name) for column in passed)}, {DELETE_FLAG},
            {rank} AS {NEW_RANK}
        FROM {inlet.sql}
        ASOF LEFT JOIN (
            SELECT {key} AS _tailrace_key, {_SEQUENCE} AS _tailrace_since
            FROM {inlet.sql} WHERE {wipes}
            UNION ALL
            SELECT {key} AS _tailrace_key, max({EPOCH}) FROM {table.name.sql}
            WHERE {EPOCH} > 0 AND {key} IN (SELECT {key} FROM {inlet.sql})
            GROUP BY _tailrace_key
        ) AS _tailrace_epochs ON {key} = _tailrace_key AND {_SEQUENCE} >= _tailrace_since
        SETTINGS join_use_nulls = 0, join_algorithm = 'hash', transform_null_in = 1, final = 0"""
    return create, view


def _rank(epoch: str, version: str, sequence: str) -> str:
    high = f"bitShiftLeft(toUInt256({epoch}), 128) + bitShiftLeft(toUInt256({version}), 64)"
    return f"{high} + {sequence}"


def _inlet_column(column: TableColumn) -> str:
    kind = "DEFAULT" if column.default_kind == "EPHEMERAL" else column.default_kind
    default = f" {kind} {column.default_expression}" if column.default_expression else ""
    return f"{quote(column.name)} {column.type}{default}"


def deletion(table: Table, predicate: Tree, parser: Parser, lead: int = 0) -> Tree:
    """An INSERT of a delete without a version for each row that matches. See `next_sequence`."""
    stored = (c for c in table.columns if c.default_kind not in ("ALIAS", "EPHEMERAL"))
    names = ", ".join(quote(column.name) for column in stored)
    epoch = next_sequence(lead)
    column, rank = (f", {NEW_RANK}", f", {_rank(epoch, '0', '0')}") if table.inlet else ("", "")
    insert = parser.parse(
        f"INSERT INTO {table.name.sql} ({names}, {DELETE_FLAG}{column}) "
        f"SETTINGS insert_allow_materialized_columns = 1 "
        f"SELECT {names}, 1{rank} FROM {table.name.sql}"
    )
    trees.add_condition(trees.find(insert, "SelectQuery")[0], predicate)
    return insert


def read_final(select: Tree, table_expression: Tree) -> None:
    table_expression["final"] = True
    trees.put_settings(select, "settings", READ_SETTINGS)
    hide(select["select"], f"^{INTERNAL_PREFIX}", "ColumnsRegexpMatcher")
    # PREWHERE runs before FINAL, so it could hide a key's newest row and show an older one.
    if prewhere := select.pop("prewhere", None):
        trees.add_condition(select, prewhere)


def hide(columns: Tree, pattern: str, matcher: str) -> None:
    """Has each matcher of a kind in a list of columns leave out those of ours."""
    for node in trees.find(columns, matcher):
        clause = node.setdefault("transformers", {"type": "ColumnsTransformerList"})
        leave_out = {"type": "ColumnsExceptTransformer", "pattern": pattern}
        if leave_out not in trees.children(clause):
            clause["children"] = [leave_out, *trees.children(clause)]


def read_inserts(select: Tree) -> None:
    """For a materialized view's source. It sees deletes only if it asks for their flag."""
    flags = [node for node in trees.find(select, "Identifier") if node["name"] == DELETE_FLAG]
    if not flags:
        trees.add_condition(select, trees.call("not", trees.identifier(DELETED)))
    for node in flags:
        if any(node is item for item in trees.children(select["select"])):
            node.setdefault("alias", DELETE_FLAG)
        node["name"] = DELETED


def check_ttl(ttl: Tree, unique: Unique) -> None:
    """Rows of a key must expire together, or an older one would come back."""
    together = unique.key_columns | (frozenset() if unique.table_wide else unique.partition_columns)
    for rule in trees.children(ttl):
        if rule["mode"] != "RECOMPRESS" and (others := trees.names_in(rule) - together):
            raise Rejected(
                f"a TTL on {min(others)} could expire a key's newest row and reveal an older one",
                hint="use only columns of the unique key, or of the partition key when keys "
                "are unique within a partition",
            )


def catch_up_sequence(connection: Connection, catalog: Catalog) -> None:
    """Keeps the write sequence rising across a restart, even if the clock was set back.

    The sequence is `generateSnowflakeID()`: the clock's milliseconds and a counter. This draws
    numbers until they pass those stored, since a full counter carries into the clock's part.
    """
    stored = (_highest(connection, table) for table in catalog.tables.values() if table.unique)
    highest = max(stored, default=0) >> _CLOCK_SHIFT
    while highest and (behind := highest + 1 - _now(connection)) > 0:
        if behind > _MAX_CATCH_UP_MS:
            logger.error(
                "the clock is %d s behind the last write to a unique table, so until it is put "
                "right, new rows lose to stored ones of the same key and version",
                behind // 1000,
            )
            return
        count = behind * _IDS_A_MILLISECOND
        connection.execute(f"SELECT max(generateSnowflakeID()) FROM numbers({count})")


def next_sequence(lead: int) -> str:
    """The expression for a write's sequence number, `lead` ahead of this node's clock."""
    return f"{_NEXT} + {lead:d}" if lead else _NEXT


def sequence_column(table: Table) -> str | None:
    """The column that draws the numbers: a unique table's, or if it has a version its inlet's."""
    drawn = (column.name for column in table.all_columns if column.default_expression == _NEXT)
    return next((name for name in drawn if name in (RANK, _SEQUENCE)), None)


def draw_sequence(connection: Connection) -> int:
    return int(connection.query(f"SELECT {_NEXT}", "TSV"))


def sequence_at(time_ms: int) -> int:
    """The least sequence number of a write at this time or later."""
    return time_ms << _CLOCK_SHIFT


def _now(connection: Connection) -> int:
    return draw_sequence(connection) >> _CLOCK_SHIFT


def _highest(connection: Connection, table: Table) -> int:
    database, name = map(literal, table.name)
    newest = f"""SELECT name FROM system.parts WHERE database = {database} AND table = {name}
        AND active ORDER BY max_block_number DESC LIMIT {_NEWEST_PARTS}"""
    sequence = f"greatest(toUInt64({RANK}), {EPOCH if table.inlet else 0})"
    sql = f"SELECT max({sequence}) FROM {table.name.sql} WHERE _part IN ({newest})"
    return int(connection.query(sql, "TSV"))
