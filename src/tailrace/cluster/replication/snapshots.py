"""Copies a whole table from another replica, with the offset from which to follow on."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from msgspec import Struct

from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.progress import CommandProgress
from tailrace.cluster.replication.entries import Chunk, chunks_of
from tailrace.cluster.replication.replica import Replica
from tailrace.cluster.rpc.network import Network
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import Rejected, TailraceError, Unavailable

ROUTE = "snapshot"

_LENGTH_BYTES = 4
_STEADY_SECONDS = 1.0
_POLL_SECONDS = 0.01


class Wanted(Struct, frozen=True):
    topic: str
    structure: str
    oldest: int
    """The source must have finished this command. The asker can run later ones on the copy."""


class _Header(Struct, frozen=True):
    offset: int
    command: int
    finished: int
    """The last command that the source had finished, on whichever table."""
    sequence: int


def send(replica: Replica, wanted: Wanted, progress: CommandProgress) -> Iterator[bytes]:
    if not replica.is_current:
        raise replica.unready()
    with ExitStack() as stack:
        with _between_commands(replica, progress) as is_steady:
            finished, applied = progress.done(), replica.table.applied
            if not is_steady or applied.lost or finished < wanted.oldest:
                raise Unavailable("it is at another point in the command log")
            if replica.structure != wanted.structure:
                raise Rejected(
                    "its table has other columns or keys, so drop this one and create it as it is "
                    "there"
                )
            # It may itself be a copy that has yet to catch up with this node's commands.
            if replica.missed.last > applied.command:
                finished = applied.command
            applied, parts = stack.enter_context(replica.table.frozen())
        yield _frame(_Header(applied.offset, applied.command, finished, applied.sequence))
        yield from map(_frame, chunks_of("", parts))


@contextmanager
def _between_commands(replica: Replica, progress: CommandProgress) -> Iterator[bool]:
    """Locks the table, which keeps the next command from it, and lets the last one finish."""
    with replica.table.lock:
        deadline = time.monotonic() + _STEADY_SECONDS
        while not (is_steady := progress.begun() == progress.done()):
            if time.monotonic() > deadline:
                break
            time.sleep(_POLL_SECONDS)
        yield is_steady


def restore(
    replica: Replica, peers: Network, sources: Sequence[NodeName], progress: CommandProgress
) -> None:
    failures = []
    for source in sources:
        try:
            return _copy(replica, peers, source, progress)
        except TailraceError as error:
            failures.append(f"{source}: {error.message}")
            replica.table.recover()
    alone = "no other replica is alive; SYSTEM RESTORE REPLICA would go on without what is missing"
    raise Unavailable(f"no snapshot can be copied: {'; '.join(failures) or alone}")


def _copy(replica: Replica, peers: Network, source: NodeName, progress: CommandProgress) -> None:
    table = replica.table
    with table.lock:
        wanted = Wanted(replica.partition.topic, replica.structure, replica.missed.since)
    frames = _frames(peers.fetch(source, ROUTE, pack(wanted)))
    incoming = table.incoming()
    header: _Header | None = None
    for frame in frames:
        if replica.follower.stopping.is_set():
            break
        if header:
            incoming.add(unpack(frame, Chunk, "a snapshot"))
        else:
            header = unpack(frame, _Header, "a snapshot")
    if not header or not incoming.complete:
        raise Unavailable("the snapshot was cut short")
    parts = incoming.sync()
    while not replica.follower.stopping.is_set():
        # A command that was interrupted must find the table as it left it.
        with _between_commands(replica, progress) as is_steady:
            is_alike = replica.structure == wanted.structure
            if not is_alike or not table.applied.lost or replica.missed.since > header.finished:
                raise Unavailable("the table was changed meanwhile")
            # A command that the copy already holds must not run on it again.
            if is_steady and progress.done() >= header.command:
                table.record(
                    offset=header.offset,
                    command=max(min(table.applied.command, header.finished), header.command),
                    sequence=header.sequence,
                    lost="",
                    pending=parts,
                    replacing=True,
                )
                table.land()
                return
        time.sleep(_POLL_SECONDS * 5)
    raise Unavailable("the node is stopping")


def _frame(value: _Header | Chunk) -> bytes:
    data = pack(value)
    return len(data).to_bytes(_LENGTH_BYTES) + data


def _frames(pieces: Iterable[bytes]) -> Iterator[bytes]:
    held = bytearray()
    for piece in pieces:
        held += piece
        while len(held) >= (end := _LENGTH_BYTES + int.from_bytes(held[:_LENGTH_BYTES])):
            yield bytes(held[_LENGTH_BYTES:end])
            del held[:end]
