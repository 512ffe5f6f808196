"""Commits parts to their tables' topics, and the source's offsets with them, all or nothing."""

from collections.abc import Sequence
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Protocol
from uuid import uuid4

from tailrace.cluster.replication.entries import Block, chunks_of, size_of
from tailrace.cluster.replication.positions import Move, Positions
from tailrace.cluster.replication.transactions import (
    FencedProducer,
    Transaction,
)
from tailrace.cluster.stored import pack
from tailrace.log import Partition

_SEEN_SECONDS = 1.0


class Destination(Protocol):
    """A replica that follows the table's topic, on this node or on another shard."""

    partition: Partition
    structure: str

    def await_current(self) -> None: ...
    def check_claim(self, claim: int, structure: str) -> None: ...
    def reach(self, offset: int, seconds: float) -> None: ...


class TableParts(NamedTuple):
    replica: Destination
    structure: str
    """The table's, when the parts were made."""
    parts: Sequence[Path]
    sequence: int = 0


def commit(
    producer: FencedProducer,
    writes: Sequence[TableParts],
    positions: Positions,
    move: Move | None = None,
) -> dict[Destination, int]:
    """Gives the offset that each replica must reach for the parts to be visible there."""
    for write in writes:
        write.replica.await_current()
    written, moved = {}, {}
    with producer.transaction(sum(size_of(write.parts) for write in writes)) as transaction:
        # A second claim in one topic would wait for the first to end.
        for _, alike in groupby(sorted(writes, key=_topic_of), _topic_of):
            first, *rest = alike
            parts = [part for write in (first, *rest) for part in write.parts]
            written[first.replica] = _write(transaction, first._replace(parts=parts)) + 1
        if move:
            moved = positions.write(transaction, move)
    # Wait for our own record, so that the next read of the positions is not stale.
    positions.reach(moved, _SEEN_SECONDS)
    return written


def _topic_of(write: TableParts) -> Partition:
    return write.replica.partition


def _write(transaction: Transaction, write: TableParts) -> int:
    replica, block = write.replica, Block(uuid4().hex, write.structure, write.sequence)
    claim = transaction.claim(replica.partition, pack(block))
    replica.check_claim(claim, write.structure)
    for chunk in chunks_of(block.id, write.parts):
        transaction.send(replica.partition, pack(chunk))
    return claim
