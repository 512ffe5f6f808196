"""Entries of a task's state that are too large for one record of its changelog.

Such an entry is spilled as consecutive pieces, whose keys hold a hash of its key and their number.
The disk notes which entries are in pieces, so that those go when the entry shrinks or goes.
"""

from hashlib import sha256

import msgspec

from tailrace.runtime.queries import PIECE_BYTES, WHOLE_BYTES
from tailrace.runtime.tasks.disk import RocksDisk

PIECE = b"\x00large"
_NOTES_END = b"\x00largf"
_NUMBER_BYTES = 4

Changes = list[tuple[bytes, bytes | None]]

_encode = msgspec.msgpack.encode
_decode_entry = msgspec.msgpack.Decoder(tuple[bytes, bytes]).decode
_decode_note = msgspec.msgpack.Decoder(tuple[bytes, int]).decode


class LargeEntries:
    def __init__(self, disk: RocksDisk) -> None:
        self._disk = disk
        self._counts: dict[bytes, int] = {}
        """The number of pieces of each such key."""
        self._pieces: list[bytes] = []
        self.unfinished: int | None = None
        """During a restore: the offset of the first piece of an entry that lacks its last."""

    def load(self) -> None:
        """Follows a restore."""
        notes = self._disk.scan(PIECE, _NOTES_END, 1 << 62)
        self._counts = dict(_decode_note(note) for _, note in notes)
        self._pieces, self.unfinished = [], None

    def concerns(self, keys: list[bytes], values: list[bytes | None]) -> bool:
        longest = max(map(len, filter(None, values)), default=0) + max(map(len, keys), default=0)
        return longest > WHOLE_BYTES or not self._counts.keys().isdisjoint(keys)

    def spill(self, keys: list[bytes], values: list[bytes | None]) -> tuple[Changes, Changes]:
        """The records for some entries, and the notes that go to the disk with the entries."""
        records: Changes = []
        notes: Changes = []
        for key, value in zip(keys, values, strict=True):
            fits, earlier = len(key) + len(value or b"") <= WHOLE_BYTES, self._counts.pop(key, 0)
            if earlier or not fits:
                name = PIECE + sha256(key).digest()
                pieces = [] if fits or value is None else _cut(_encode((key, value)))
                gone = [None] * (earlier - len(pieces))
                numbered = enumerate([*pieces, *gone])
                records += ((name + n.to_bytes(_NUMBER_BYTES), piece) for n, piece in numbered)
                notes.append((name, _encode((key, len(pieces))) if pieces else None))
                if pieces:
                    self._counts[key] = len(pieces)
            if fits:
                records.append((key, value))
        return records, notes

    def restore(self, key: bytes, value: bytes | None, offset: int) -> Changes:
        """What a piece does to the disk, which must have all the changes before it."""
        name, number = key[:-_NUMBER_BYTES], int.from_bytes(key[-_NUMBER_BYTES:])
        if value is None:
            self._pieces, self.unfinished = [], None
            (note,) = self._disk.get_many([name])
            return [(_decode_note(note)[0], None), (name, None)] if note and not number else []
        if number == 0:
            self._pieces, self.unfinished = [], offset
        if number != len(self._pieces) or offset - number != self.unfinished:
            # Compaction has taken some of its pieces, so a later version follows.
            self._pieces, self.unfinished = [], None
            return []
        self._pieces.append(value[1:])
        if value[0]:
            return []
        entry = _decode_entry(b"".join(self._pieces))
        self._pieces, self.unfinished = [], None
        return [entry, (name, _encode((entry[0], number + 1)))]


def _cut(data: bytes) -> list[bytes]:
    """Each piece starts with whether another follows."""
    return [
        bytes([start + PIECE_BYTES < len(data)]) + data[start : start + PIECE_BYTES]
        for start in range(0, len(data), PIECE_BYTES)
    ]
