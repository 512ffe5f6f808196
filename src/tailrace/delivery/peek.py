"""A SELECT from a HaKafka table: the next messages' rows, with no offset moved."""

from contextlib import closing

from tailrace.delivery import offsets
from tailrace.delivery.block import Block
from tailrace.delivery.supervisor import source_log
from tailrace.delivery.writer import Route
from tailrace.errors import Rejected
from tailrace.log import Follower, Log, Offsets
from tailrace.warehouse.staging.graph import virtual_columns
from tailrace.warehouse.staging.loading import Loader
from tailrace.warehouse.store import Connection

_MIN_MESSAGES = 65_536
_MAX_BYTES = 128 << 20


def peek(route: Route, own_log: Log, limit: int | None, connection: Connection, into: str) -> None:
    """Reads at most a block. Damaged messages are passed over, unless there is nothing else."""
    subscription, table = route.spec.subscription, route.spec.graph.source
    virtuals = virtual_columns(table)
    block = Block(route.spec.open_reader(), virtuals, tombstones=False)
    with source_log(subscription, own_log) as log:
        starts, ends = _unread(route, log)
        with closing(Follower(log, starts, options=subscription.options)) as follower:
            _fill(block, follower, ends, limit, max(subscription.block_size, _MIN_MESSAGES))
    rows = block.rows(range(len(block)))
    if not rows.count and (failures := block.failures(range(len(block)))):
        record = block.record(failures[0][0])
        raise Rejected(
            f"none of the next messages of {table.name} can be read. Topic {record.topic}, "
            f"partition {record.partition}, offset {record.offset}: {failures[0][1]}"
        )
    Loader(connection, table, into, virtuals).load(rows)


def _unread(route: Route, log: Log) -> tuple[Offsets, Offsets]:
    subscription, stored = route.spec.subscription, route.committer.stored()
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
        if enough or len(block) >= messages or block.reading.size >= _MAX_BYTES:
            return
