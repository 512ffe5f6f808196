"""Stores a short list of commands that stands for the purged beginning of the command log."""

from collections import defaultdict
from contextlib import closing
from typing import NamedTuple
from uuid import uuid4

from msgspec import Struct

from tailrace.cluster.stored import pack, unpack
from tailrace.log import Follower, Log, Partition, partitions_of
from tailrace.log.interface import KEEP_FOREVER

_PIECE_BYTES = 900_000


class Command(NamedTuple):
    number: int
    """How many were accepted before it."""
    data: bytes


class Snapshot(Struct, frozen=True):
    last: str
    """The id of the last command that it stands for, which stays in the log."""
    accepted: int
    commands: list[Command]


class _Piece(Struct, frozen=True):
    snapshot: str
    count: int
    data: bytes


class Snapshots:
    """Any nodes may write at once, since all snapshots of one log are right."""

    def __init__(self, log: Log, commands: str) -> None:
        self._log = log
        self._partition = Partition(f"{commands}-snapshots", 0)

    def stored(self) -> list[Snapshot]:
        """Those that are whole."""
        return [snapshot for _, snapshot in self._read()]

    def add(self, snapshot: Snapshot) -> None:
        data, name = pack(snapshot), uuid4().hex
        starts = range(0, len(data), _PIECE_BYTES)
        pieces = [pack(_Piece(name, len(starts), data[at : at + _PIECE_BYTES])) for at in starts]
        self._log.create_topic(self._partition.topic, 1, config=KEEP_FOREVER)
        with closing(self._log.producer()) as producer:
            producer.send(self._partition.topic, pieces, partition=0)
            producer.flush()

    def purge_older(self, snapshot: Snapshot) -> None:
        """Once the log no longer needs those that stand for fewer commands."""
        if kept := [at for at, each in self._read() if each.accepted >= snapshot.accepted]:
            self._log.purge({self._partition: min(kept)})

    def _read(self) -> list[tuple[int, Snapshot]]:
        """Each with the offset at which it starts."""
        if not (topic := self._log.topic(self._partition.topic)):
            return []
        pieces, found = (
            defaultdict[str, list[tuple[int, bytes]]](list),
            list[tuple[int, Snapshot]](),
        )
        with closing(Follower(self._log, self._log.starts(partitions_of(topic)), [topic])) as read:
            for batch in read.read_to(self._log.ends([self._partition])):
                for record in batch.records():
                    piece: _Piece = unpack(record.value, _Piece, f"a record in {topic.name}")
                    (own := pieces[piece.snapshot]).append((record.offset, piece.data))
                    if len(own) == piece.count:
                        whole = b"".join(data for _, data in own)
                        found.append((own[0][0], unpack(whole, Snapshot, topic.name)))
        return found
