"""The records of a replication topic, and parts as chunks of bytes and back."""

import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from msgspec import Struct

from tailrace.errors import Rejected
from tailrace.warehouse.store import sync_path

CHUNK_BYTES = 900_000

# As in `staging/landing.py`, a block number that no table reaches marks a part as ours.
_FIRST_NUMBER = 91 * 10**17
_INCOMING = re.compile(r"(?:attaching_)?(.+_(91[0-9]{17})_\2_0)")
_PIECE_OVERHEAD = 32


class Piece(NamedTuple):
    part: str
    file: str
    data: bytes


class Block(Struct, frozen=True, tag="block"):
    """A transaction's claim. Its chunks follow, perhaps after the claims of others."""

    id: str
    structure: str
    sequence: int = 0
    """Later writes to a unique table outrank this, whatever their nodes' clocks say."""


class Chunk(Struct, frozen=True, tag="chunk"):
    block: str
    pieces: list[Piece]
    last: bool = False


class Barrier(Struct, frozen=True, tag="barrier"):
    """Where a command takes effect. Any replica may write it, and the first one counts."""

    command: int


class Restored(Struct, frozen=True, tag="restored"):
    """SYSTEM RESTORE REPLICA: one replica follows on from here as it is, and the rest copy it."""


Entry = Block | Chunk | Barrier | Restored


def size_of(parts: Sequence[Path]) -> int:
    return sum(file.stat().st_size for part in parts for file in _files(part))


def chunks_of(block: str, parts: Sequence[Path]) -> Iterator[Chunk]:
    pieces: list[Piece] = []
    free = CHUNK_BYTES
    for number, part in enumerate(parts):
        # Parts of different private copies may have one name.
        label = f"{part.name}_{number}"
        for path in _files(part):
            name = path.relative_to(part).as_posix()
            with path.open("rb") as file:
                while True:
                    pieces.append(Piece(label, name, data := file.read(free)))
                    ended = len(data) < free
                    free -= len(data) + len(name) + len(label) + _PIECE_OVERHEAD
                    if free <= 0:
                        yield Chunk(block, pieces)
                        pieces, free = [], CHUNK_BYTES
                    if ended:
                        break
    yield Chunk(block, pieces, last=True)


class IncomingParts:
    """Parts that are being written into a table's `detached` folder."""

    def __init__(self, detached: Path) -> None:
        self.complete = False
        self._detached = detached
        self._names: dict[str, str] = {}

    def add(self, chunk: Chunk) -> None:
        for piece in chunk.pieces:
            inside = PurePosixPath(piece.file)
            if inside.is_absolute() or ".." in inside.parts or "/" in piece.part:
                raise Rejected(f"a replicated part cannot hold the file {piece.file!r}")
            path = self._folder(piece.part) / inside
            path.parent.mkdir(exist_ok=True)
            with path.open("ab") as file:
                file.write(piece.data)
        self.complete = chunk.last

    def sync(self) -> tuple[str, ...]:
        """The parts' names, in order. On return they survive a loss of power."""
        for name in self._names.values():
            for path in (*(self._detached / name).rglob("*"), self._detached / name):
                sync_path(path)
        sync_path(self._detached)
        return tuple(self._names.values())

    def _folder(self, part: str) -> Path:
        if part not in self._names:
            number = _FIRST_NUMBER + secrets.randbelow(10**17)
            self._names[part] = f"{part.partition('_')[0]}_{number}_{number}_0"
            (self._detached / self._names[part]).mkdir()
        return self._detached / self._names[part]


def discard_incoming(detached: Path, keep: Sequence[str]) -> None:
    for folder in detached.glob("*_0"):
        if (ours := _INCOMING.fullmatch(folder.name)) and ours[1] not in keep:
            shutil.rmtree(folder)


def _files(part: Path) -> list[Path]:
    if not (files := [path for path in part.rglob("*") if path.is_file()]):
        raise FileNotFoundError(f"the part {part.name} is gone")
    return files
