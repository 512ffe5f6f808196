"""Shows the rows that messages give, and stores nothing: for a sample, or a HaKafka table."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from tailrace.delivery.consuming import offsets
from tailrace.delivery.consuming.block import Block
from tailrace.delivery.consuming.offsets import source_log
from tailrace.delivery.consuming.writer import FeedContext
from tailrace.delivery.definition.builder import check_with_guard
from tailrace.delivery.definition.settings import check_format_settings
from tailrace.delivery.reading.opening import Encoding, Readers
from tailrace.errors import BadRecord, LimitExceeded, Rejected
from tailrace.formats import Registry
from tailrace.log import Batch, Follower, Log, Offsets, Record
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.staging.graph import virtual_columns
from tailrace.warehouse.staging.loading import Loader, Rows, insert_rows
from tailrace.warehouse.store import Connection, SettingValue
from tailrace.warehouse.warehouse import Warehouse

MAX_MESSAGES = 1000

_TABLE = "_tailrace_preview"
_OUTPUT: dict[str, SettingValue] = {
    "output_format_json_validate_utf8": 1,
    "output_format_json_quote_denormals": 1,
    "max_threads": 1,
}

_MIN_PEEK_MESSAGES = 65_536
_MAX_PEEK_BYTES = 128 << 20


class Previewed(NamedTuple):
    rows: list[dict[str, Any]]
    """With values as JSON has them."""
    reason: str | None = None
    """Why the message would be a dead letter."""


def preview(
    warehouse: Warehouse,
    registry: Registry,
    columns: Sequence[tuple[str, str]],
    format: str,
    messages: Sequence[bytes | None],
    settings: Mapping[str, SettingValue] | None = None,
    topic: str = "",
) -> list[Previewed]:
    """One result a message. `columns` are names with ClickHouse types."""
    if len(messages) > MAX_MESSAGES:
        raise LimitExceeded(f"a preview takes at most {MAX_MESSAGES} messages")
    check_format_settings(settings or {})
    check_with_guard(warehouse, settings or {})
    with warehouse.store.connect(_OUTPUT) as connection:
        declared = [(name, _canonical(connection, kind)) for name, kind in columns]
        encoding = Encoding(format, settings=settings or {})
        reader = Readers(warehouse.store, registry).open(encoding, declared)
        structure = ", ".join(f"{quote(name)} {kind}" for name, kind in declared)
        connection.execute(f"CREATE TEMPORARY TABLE {_TABLE} ({structure}) ENGINE = Memory")
        block = Block(reader, (), tombstones=False)
        block.add(Batch.of([Record(topic, 0, at, 0, None, m) for at, m in enumerate(messages)]))
        names, failures = [name for name, _ in declared], block.reading.failures
        return [
            Previewed([], failures[at])
            if at in failures
            else _loaded(connection, names, block.rows(range(at, at + 1)))
            for at in range(len(block))
        ]


def _canonical(connection: Connection, kind: str) -> str:
    """ClickHouse's own spelling, which also keeps the caller's text out of a statement."""
    [[name]] = connection.rows(f"SELECT toTypeName(defaultValueOfTypeName({literal(kind)}))")
    return str(name)


def _loaded(connection: Connection, columns: Sequence[str], rows: Rows) -> Previewed:
    if not rows.count:
        return Previewed([])
    connection.execute(f"TRUNCATE TABLE {_TABLE}")
    try:
        insert_rows(connection, _TABLE, columns, rows)
    except (ClickHouseError, BadRecord) as error:
        return Previewed([], error.message)
    lines = connection.query(f"SELECT * FROM {_TABLE}", "JSONEachRow")
    return Previewed(msgspec.json.Decoder().decode_lines(lines))


def peek(
    context: FeedContext, own_log: Log, limit: int | None, connection: Connection, into: str
) -> None:
    """A SELECT from a HaKafka table: loads up to a block of its next messages, moving no offset.

    Damaged messages are passed over, unless there is nothing else.
    """
    subscription, table = context.spec.subscription, context.spec.graph.source
    virtuals = virtual_columns(table)
    block = Block(context.spec.open_reader(), virtuals, tombstones=False)
    with source_log(subscription, own_log) as log:
        starts, ends = _unread(context, log)
        with closing(Follower(log, starts, options=subscription.options)) as follower:
            _fill(block, follower, ends, limit, max(subscription.block_size, _MIN_PEEK_MESSAGES))
    rows = block.rows(range(len(block)))
    if not rows.count and (failures := block.failures(range(len(block)))):
        record = block.record(failures[0][0])
        raise Rejected(
            f"none of the next messages of {table.name} can be read. Topic {record.topic}, "
            f"partition {record.partition}, offset {record.offset}: {failures[0][1]}"
        )
    Loader(connection, table, into, virtuals).load(rows)


def _unread(context: FeedContext, log: Log) -> tuple[Offsets, Offsets]:
    subscription, stored = context.spec.subscription, context.committer.stored()
    topics = offsets.look_up(log, subscription)
    offsets.require(topics)
    positions = {**stored, **offsets.starting_points(log, subscription, topics, stored)[0]}
    own = [p for p in offsets.all_partitions(topics) if subscription.owns(p)]
    first, ends = log.starts(own), log.ends(own)
    return {p: min(max(positions[p].offset, first[p]), ends[p]) for p in own}, ends


def _fill(block: Block, follower: Follower, ends: Offsets, rows: int | None, messages: int) -> None:
    for batch in follower.read_to(ends, max(1, min(rows or messages, 8192))):
        block.add(batch)
        counts = block.reading.counts
        enough = rows is not None and len(block) - len(counts) + sum(counts.values()) >= rows
        if enough or len(block) >= messages or block.reading.size >= _MAX_PEEK_BYTES:
            return
