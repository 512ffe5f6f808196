"""Commits parts to their tables' topics, and the source's offsets with them, all or nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from tailrace.cluster.replication.entries import Block, chunks_of, size_of
from tailrace.cluster.replication.positions import Move, Positions
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.transactions import (
    CLAIM_SECONDS,
    Contended,
    FencedProducer,
    Transaction,
)
from tailrace.cluster.stored import pack

_SEEN_SECONDS = 1.0


class TableParts(NamedTuple):
    replica: Replica
    structure: str
    """The table's, when the parts were made."""
    parts: Sequence[Path]
    sequence: int = 0


def commit(
    producer: FencedProducer,
    writes: Sequence[TableParts],
    positions: Positions,
    move: Move | None = None,
) -> dict[Replica, int]:
    """Gives the offset that each replica must reach for the parts to be visible there."""
    for write in writes:
        _await_current(write.replica)
    written, moved = {}, {}
    with producer.transaction(sum(size_of(write.parts) for write in writes)) as transaction:
        for write in sorted(writes, key=lambda write: write.replica.partition):
            written[write.replica] = _write(transaction, write) + 1
        if move:
            moved = positions.write(transaction, move)
    # Wait for our own record, so that the next read of the positions is not stale.
    positions.reach(moved, _SEEN_SECONDS)
    return written


def last_sequence(replicas: Sequence[Replica], letters: Replica, seconds: float) -> int:
    """Of all the writes to these unique tables that were committed before the call.

    Dead letters count too, since a replay must see which rows came after its message failed.
    """
    for replica in replicas:
        replica.read_to_end(seconds)
    return max(replica.sequence for replica in (*replicas, letters))


def _await_current(replica: Replica) -> None:
    """A claim holds up every other writer, so a replica that is far behind makes none."""
    if not replica.follower.wait(lambda: replica.is_current or replica.is_changing, CLAIM_SECONDS):
        raise Contended(replica.unready().message)
    _refuse_during_change(replica)


def _write(transaction: Transaction, write: TableParts) -> int:
    replica, block = write.replica, Block(uuid4().hex, write.structure, write.sequence)
    claim = transaction.claim(replica.partition, pack(block))
    replica.follower.notify()
    if not replica.follower.wait(
        lambda: replica.read >= claim or replica.is_changing, CLAIM_SECONDS
    ):
        raise Contended(replica.error or f"another node's write to {replica} has not ended")
    _refuse_during_change(replica)
    if replica.structure != write.structure or replica.error:
        raise Contended(replica.error or f"{replica} was altered while the rows were read")
    for chunk in chunks_of(block.id, write.parts):
        transaction.send(replica.partition, pack(chunk))
    return claim


def _refuse_during_change(replica: Replica) -> None:
    # The change waits for this write to end, so this write must not wait for the change.
    if replica.is_changing:
        raise Contended(f"{replica} is being altered")
