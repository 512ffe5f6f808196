"""A task's committed state: its partition of the changelog topic, and a disk that follows it.

A record for each changed key would cost more than the query itself. So a commit writes all its
changes as a few *journal* records, and keeps them in memory. Once enough have gathered they are
*spilled*, a part with each commit: every key that has not changed again gets a record of its own,
which compaction can work on, and goes to the disk. Then the old journal records are deleted.

The state is therefore always the single records, overlaid with the journal records not yet deleted.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import msgspec

from tailrace.errors import UnknownVersion
from tailrace.log import Batch, Partition, Topic
from tailrace.runtime.key_map import new_key_map
from tailrace.runtime.queries import PIECE_BYTES, WHOLE_BYTES
from tailrace.runtime.tasks.budget import Budget
from tailrace.runtime.tasks.disk import Checkpoint, RocksDisk
from tailrace.runtime.tasks.large_entries import PIECE, Changes, LargeEntries
from tailrace.runtime.tasks.layout import TOMBSTONE_SECONDS

JOURNAL_VERSION = 1
SPILL_SECONDS = 300.0
# A scan first copies the whole journal to the disk, so one that is scanned is kept short.
_SCANNED_SPILL_SECONDS = 30.0

# The keys of stores begin with 1 or more.
_JOURNAL = b"\x00journal"
# Starts a journal record that the next one continues.
_CONTINUED = 0x80 | JOURNAL_VERSION
_RECORD_BYTES = 512 << 10
_RECORD_KEYS = 4096
_SPILL_KEYS = 2000
_SCANNING_SECONDS = 1.0
_NOT_IN_JOURNAL: Any = object()

Keys = list[bytes]
Values = list[bytes | None]

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Keys, Values]).decode


class _Generation:
    """Some consecutive journal records, and the last value of each key in them."""

    def __init__(self, start: int) -> None:
        self.start = start
        """None of its records lies before this offset."""
        self.entries = new_key_map()
        self.records: Keys = []
        self.record_bytes = 0
        self.began = 0.0
        self.scanned = False

    def add(self, keys: Keys, values: Values, records: dict[bytes, bytes]) -> None:
        self.began = self.began or time.monotonic()
        self.entries.put_many(keys, values)
        self.records += records
        self.record_bytes += sum(map(len, records.values()))


class Draft(NamedTuple):
    """What one commit does to a changelog."""

    keys: Keys
    values: Values
    """With `keys`, the records to write."""
    changed: tuple[Keys, Values]
    spilled: tuple[Keys, Values]
    notes: Changes
    """For the disk, about the large entries among those spilled."""


class Changelog:
    """It serves as the operators' `Disk`. If a draft fails to commit, it must be thrown away."""

    def __init__(self, topic: Topic, number: int, disk: RocksDisk, budget: Budget) -> None:
        self.partition = Partition(topic.name, number)
        self._disk = disk
        self._budget = budget
        self._large = LargeEntries(disk)
        self._checkpoint = Checkpoint(topic.identity, 0, time.time())
        self._restored: dict[bytes, tuple[int, bytes]] = {}
        self._new = _Generation(0)
        self._old: _Generation | None = None
        self._end = self._opened_at = self._serial = 0
        self._scanned: float | None = None
        """When the last scan was. While it is set, the disk has every change."""

    def get_many(self, keys: Keys) -> Sequence[bytes | None]:
        found = [_NOT_IN_JOURNAL] * len(keys)
        for generation in filter(None, (self._old, self._new)):
            found = generation.entries.get_many(keys, found)
        if places := [place for place, value in enumerate(found) if value is _NOT_IN_JOURNAL]:
            stored = self._disk.get_many([keys[place] for place in places])
            for place, value in zip(places, stored, strict=True):
                found[place] = value
        return found

    def scan(self, start: bytes, stop: bytes, limit: int) -> Sequence[tuple[bytes, bytes]]:
        return self._whole_disk().scan(start, stop, limit)

    def last(self, start: bytes, stop: bytes) -> bytes | None:
        return self._whole_disk().last(start, stop)

    def _whole_disk(self) -> RocksDisk:
        if self._scanned is None:
            for generation in (self._old, self._new):
                if generation and generation.entries:
                    generation.scanned = True
                    keys = sorted(generation.entries.columns(0, len(generation.entries))[0])
                    self._write(keys, list(map(generation.entries.get, keys)))
        self._scanned = time.monotonic()
        return self._disk

    def _write(self, keys: Keys, values: Values) -> None:
        seen = max(self._end, self._checkpoint.offset, self._checkpoint.seen)
        self._disk.write(keys, values, msgspec.structs.replace(self._checkpoint, seen=seen))

    def _move_checkpoint(self, offset: int) -> None:
        """It never passes a live journal record."""
        self._checkpoint = Checkpoint(self._checkpoint.changelog, offset, time.time())

    @property
    def wants_commit(self) -> bool:
        """Whether there is spilling to do, even though nothing has changed."""
        began = self._new.began
        lifetime = _SCANNED_SPILL_SECONDS if self._new.scanned else SPILL_SECONDS
        return bool(self._old or (began and time.monotonic() - began >= lifetime))

    def draft(self, keys: Keys, values: Values) -> Draft:
        self._disk.require_sound()
        if self._old is None and (self.wants_commit or self._is_large()):
            self._old, self._new = self._new, _Generation(self._end)
        journal = {self._journal_key(): data for data in _pack(keys, values)}
        if journal:
            self._new.add(keys, values, journal)
        spilled = self._spill(len(keys) + _SPILL_KEYS)
        done = self._old.records if self._old and not self._old.entries else []
        singles = spilled
        notes: Changes = []
        if self._large.concerns(*spilled):
            records, notes = self._large.spill(*spilled)
            singles = _columns(records)
        return Draft(
            [*journal, *singles[0], *done],
            [*journal.values(), *singles[1], *[None] * len(done)],
            (keys, values),
            spilled,
            notes,
        )

    def _is_large(self) -> bool:
        # A restore holds the records as well, and two generations can be alive at once.
        size = max(self._new.entries.memory(), self._new.record_bytes // 2)
        return size > self._budget.allowance(self, 2 * size) // 2

    def _journal_key(self) -> bytes:
        self._serial += 1
        return _JOURNAL + self._opened_at.to_bytes(8) + self._serial.to_bytes(8)

    def _spill(self, most: int) -> tuple[Keys, Values]:
        if self._old is None:
            return [], []
        entries, newer = self._old.entries, self._new.entries
        taken = dict(zip(*entries.columns(0, most), strict=True))
        entries.drop_oldest(most)
        keys = sorted(key for key in taken if key not in newer)
        return keys, list(map(taken.get, keys))

    def apply(self, draft: Draft, end: int) -> None:
        """Follows the commit of a draft whose records lie before `end`."""
        self._end = max(self._end, end)
        finished = self._old is not None and not self._old.entries
        if finished:
            self._old = None
            if not self._new.records:
                self._new.start = self._end
            self._move_checkpoint(self._new.start)
        if self._scanned and time.monotonic() - self._scanned > _SCANNING_SECONDS:
            self._scanned = None
        keys, values = draft.changed if self._scanned else draft.spilled
        if draft.notes:
            note_keys, note_values = _columns(draft.notes)
            keys, values = keys + note_keys, values + note_values
        if keys or finished:
            self._write(keys, values)

    def find_place(self, end: int) -> int:
        """Where to restore from. A disk that cannot be trusted is emptied."""
        if (found := self._disk.checkpoint()) is None:
            return 0
        # Deletes that the disk has missed may have been compacted away. One offset is a marker.
        stale = end - found.seen > 1 and time.time() - found.written > TOMBSTONE_SECONDS / 2
        if found.changelog != self._checkpoint.changelog or found.seen > end or stale:
            self._disk.wipe()
            return 0
        self._checkpoint = found
        return found.offset

    def restore(self, batch: Batch) -> None:
        keys: Keys = []
        values: Values = []
        offsets = batch.offsets()
        for key, value, offset in zip(batch.keys(), batch.values(), offsets, strict=True):
            assert key is not None
            if key.startswith(PIECE):
                self._write(keys, values)
                keys, values = _columns(self._large.restore(key, value, offset))
            elif not key.startswith(_JOURNAL):
                keys.append(key)
                values.append(value)
            elif value is None:
                self._restored.pop(key, None)
            else:
                self._restored[key] = offset, value
        unfinished = self._large.unfinished
        reached = offsets[-1] + 1 if unfinished is None else unfinished
        self._move_checkpoint(min(reached, self._journal_start(reached)))
        self._write(keys, values)

    def _journal_start(self, otherwise: int) -> int:
        return next((offset for offset, _ in self._restored.values()), otherwise)

    def restored(self, end: int) -> None:
        """Everything before `end` has been given to `restore`."""
        self._end = self._opened_at = end
        # A changelog from a backup has new offsets, so these alone do not make a key unique.
        self._serial = max((int.from_bytes(key[-8:]) for key in self._restored), default=0)
        self._new = _Generation(self._journal_start(end))
        self._large.load()
        records: dict[bytes, bytes] = {}
        for key, (_, data) in self._restored.items():
            records[key] = data
            if data[0] == _CONTINUED:
                continue
            if data[0] != JOURNAL_VERSION:
                what = f"a record of {self.partition.topic}"
                raise UnknownVersion(what, data[0], JOURNAL_VERSION)
            whole = b"".join(memoryview(each)[1:] for each in records.values())
            self._new.add(*_decode(whole), records)
            records = {}
        self._restored = {}

    @property
    def size(self) -> int:
        generations = filter(None, (self._old, self._new))
        return self._disk.size + sum(each.entries.memory() for each in generations)

    def close(self) -> None:
        self._budget.release(self)
        with closing(self._disk):
            if self._end:
                self._write([], [])


def _columns(changes: Changes) -> tuple[Keys, Values]:
    return [key for key, _ in changes], [value for _, value in changes]


def _pack(keys: Keys, values: Values) -> Iterator[bytes]:
    if not keys:
        return
    step = _RECORD_KEYS
    if len(keys) <= step:
        data = _encode((keys, values))
        if len(keys) == 1 and len(data) > WHOLE_BYTES:
            *starts, last = range(0, len(data), PIECE_BYTES)
            yield from (bytes([_CONTINUED]) + data[at : at + PIECE_BYTES] for at in starts)
            data = data[last:]
        if len(data) <= _RECORD_BYTES or len(keys) == 1:
            yield bytes([JOURNAL_VERSION]) + data
            return
        step = max(1, len(keys) // (len(data) // _RECORD_BYTES + 2))
    for start in range(0, len(keys), step):
        yield from _pack(keys[start : start + step], values[start : start + step])
