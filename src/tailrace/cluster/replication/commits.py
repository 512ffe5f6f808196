"""Commits parts to their tables' topics, and the source's offsets with them, all or nothing."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

from tailrace.cluster.replication.entries import Block, chunks_of, size_of
from tailrace.cluster.replication.positions import Move, Positions
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.replication.transactions import CLAIM_SECONDS, Contended, Pen, Transaction
from tailrace.cluster.stored import pack

_SEEN_SECONDS = 1.0


class Load(NamedTuple):
    replica: Replica
    structure: str
    """That the table had when the parts were made."""
    parts: Sequence[Path]


def commit(
    pen: Pen, loads: Sequence[Load], positions: Positions, move: Move | None = None
) -> dict[Replica, int]:
    """Gives the offset that each replica must reach for the parts to be visible there."""
    for load in loads:
        _await_current(load.replica)
    written, moved = {}, {}
    with pen.transaction(sum(size_of(load.parts) for load in loads)) as transaction:
        for load in sorted(loads, key=lambda load: load.replica.partition):
            written[load.replica] = _write(transaction, load) + 1
        if move:
            moved = positions.write(transaction, move)
    # Whoever asks for the positions next should not be told those from before.
    positions.reach(moved, _SEEN_SECONDS)
    return written


def _await_current(replica: Replica) -> None:
    """A claim holds up every other writer, so a replica that is far behind makes none."""
    if not replica.tail.wait(lambda: replica.is_current or replica.is_changing, CLAIM_SECONDS):
        raise Contended(replica.unready().message)
    _refuse_during_change(replica)


def _write(transaction: Transaction, load: Load) -> int:
    replica, block = load.replica, Block(uuid4().hex, load.structure)
    claim = transaction.claim(replica.partition, pack(block))
    replica.tail.notify()
    if not replica.tail.wait(lambda: replica.read >= claim or replica.is_changing, CLAIM_SECONDS):
        raise Contended(replica.trouble or f"another node's write to {replica} has not ended")
    _refuse_during_change(replica)
    if replica.structure != load.structure or replica.trouble:
        raise Contended(replica.trouble or f"{replica} was altered while the rows were read")
    for chunk in chunks_of(block.id, load.parts):
        transaction.send(replica.partition, pack(chunk))
    return claim


def _refuse_during_change(replica: Replica) -> None:
    # The change waits for this write to end, so this write must not wait for the change.
    if replica.is_changing:
        raise Contended(f"{replica} is being altered")
