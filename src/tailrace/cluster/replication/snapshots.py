"""Copies a whole table from another replica, with the offset from which to follow on."""

from collections.abc import Iterable, Iterator, Sequence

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


class Wanted(Struct, frozen=True):
    topic: str
    structure: str
    oldest: int
    newest: int
    """The commands that the snapshot may be from, so that none is applied twice or never."""


class _Header(Struct, frozen=True):
    offset: int
    command: int


def send(replica: Replica, wanted: Wanted, progress: CommandProgress) -> Iterator[bytes]:
    finished = progress.done()
    if not replica.is_current:
        raise replica.unready()
    with replica.table.frozen() as (applied, parts):
        is_steady = progress.begun() == finished and not applied.lost
        if not is_steady or applied.command > wanted.newest or finished < wanted.oldest:
            raise Unavailable("it is at another point in the command log")
        if replica.structure != wanted.structure:
            raise Rejected(
                "its table has other columns or keys, so drop this one and create it as it is there"
            )
        yield _frame(_Header(applied.offset, applied.command))
        yield from map(_frame, chunks_of("", parts))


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
        command, structure = table.applied.command, replica.structure
    wanted = Wanted(replica.partition.topic, structure, command, max(command, progress.done()))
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
    with table.lock:
        # A command that was interrupted must find the table as it left it.
        is_steady = progress.begun() == progress.done()
        if not is_steady or not table.applied.lost or table.applied.command != command:
            raise Unavailable("the table was changed meanwhile")
        latest = max(command, header.command)
        table.record(offset=header.offset, command=latest, lost="", pending=parts, replacing=True)
        table.land()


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
