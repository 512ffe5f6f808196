"""The latest row of each key of a table, in RocksDB, with the offsets that it has reached."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import cast
from weakref import finalize

import msgspec
from rocksdict import Options, Rdict, RdictIter, WriteBatch

from tailrace.errors import Unavailable, UnknownVersion
from tailrace.query.passed_over import PassedOver
from tailrace.runtime.damage import is_damage

VERSION = 2
_WRITE_BUFFER_BYTES = 16 * 1024 * 1024
_SCAN_ENTRIES = 256
# Row keys start with a partition number, which is never this large.
_PROGRESS_KEY = b"\xff\xff\xff\xff"
# It is followed by the time at which a key was deleted, and that key.
_DELETED = _PROGRESS_KEY + b"deleted"

Span = tuple[bytes, bytes | None]
"""The keys from the first up to the second, or to the end."""
EVERYTHING: Span = b"", None


class Progress(msgspec.Struct):
    definition: bytes
    """What the rows were read from and how. Any other definition starts again."""
    offsets: dict[int, int] = {}
    stream_time: int = 0
    has_moved_keys: bool = False
    """Whether any key has been seen in two partitions."""
    passed_over: PassedOver = msgspec.field(default_factory=PassedOver)
    version: int = VERSION


def deletion_notes(keys: Iterable[bytes], now: int) -> list[tuple[bytes, bytes]]:
    """The entries by which `deleted_before` finds these keys."""
    return [(_DELETED + now.to_bytes(8) + key, key) for key in keys]


class TableStore:
    """Safe to share between threads. The topic is the truth, so writes need no sync."""

    def __init__(self, path: Path, definition: bytes, failed: Callable[[Exception], None]) -> None:
        """`failed` is told when the files prove damaged. The next store there starts empty."""
        self._path = path
        self._condemned = path / "damaged"
        self._failed = failed
        self._iterators: dict[object, RdictIter] = {}
        self._lock = Lock()
        self._closed = False
        path.parent.mkdir(parents=True, exist_ok=True)
        if not (stored := self._reopened(definition)):
            shutil.rmtree(path, ignore_errors=True)
        self._db, self.progress = stored or (self._open(), Progress(definition))

    def _reopened(self, definition: bytes) -> tuple[Rdict, Progress] | None:
        """None if what is stored is of no use."""
        if self._condemned.exists():
            return None
        try:
            database = self._open()
            data = database.get(_PROGRESS_KEY)
        except Exception as error:
            if is_damage(error):
                return None
            raise Unavailable(f"cannot open the table in {self._path}: {error}") from None
        progress = data and self._decoded(data)
        if progress and progress.definition == definition:
            return database, progress
        database.close()
        return None

    def _failure(self, error: Exception) -> Exception:
        if not is_damage(error):
            return error
        self._condemned.touch()
        failure = Unavailable(
            f"the table's cache was damaged, and is being rebuilt: {error}", hint="ask again"
        )
        self._failed(failure)
        return failure

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise self._failure(error) from None
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        try:
            return cast(list[bytes | None], self._db.get(list(keys)))
        except Exception as error:
            raise self._failure(error) from None

    def deleted_before(self, time: int) -> Iterator[tuple[bytes, bytes]]:
        """Each deletion's note, and its key."""
        return self.scan([(_DELETED, _DELETED + time.to_bytes(8))])

    def scan(self, spans: Iterable[Span] = (EVERYTHING,)) -> Iterator[tuple[bytes, bytes]]:
        """The entries of each span in turn, as they are at the time of this call."""
        name = object()
        with self._lock:
            if self._closed:
                raise _gone()
            self._iterators[name] = self._db.iter()
        entries = self._walk(name, spans)
        finalize(entries, self._iterators.pop, name, None)
        return entries

    def _walk(self, name: object, spans: Iterable[Span]) -> Iterator[tuple[bytes, bytes]]:
        for start, stop in spans:
            with self._lock:
                if self._closed:
                    raise _gone()
                self._iterators[name].seek(start)
            while batch := self._next_batch(name, stop or _PROGRESS_KEY):
                yield from batch

    def _next_batch(self, name: object, stop: bytes) -> list[tuple[bytes, bytes]]:
        batch: list[tuple[bytes, bytes]] = []
        failure = None
        with self._lock:
            if self._closed:
                raise _gone()
            entries = self._iterators[name]
            while len(batch) < _SCAN_ENTRIES and entries.valid() and (key := entries.key()) < stop:
                batch.append((key, entries.value()))
                entries.next()
            try:
                # A cursor that meets a bad block only ends early.
                entries.status()
            except Exception as error:
                failure = error
            del entries
        if failure:
            raise self._failure(failure)
        return batch

    def write(self, entries: Iterable[tuple[bytes, bytes | None]], progress: Progress) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, value in entries:
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        batch.put(_PROGRESS_KEY, msgspec.msgpack.encode(progress))
        try:
            self._db.write(batch)
        except Exception as error:
            raise self._failure(error) from None
        self.progress = progress

    def close(self) -> None:
        """Ends unfinished scans, whose iterators would keep the files locked."""
        with self._lock:
            self._closed = True
            self._iterators.clear()
            # A damaged database reports that once more.
            with suppress(Exception):
                self._db.close()

    def _open(self) -> Rdict:
        options = Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
        options.set_keep_log_file_num(1)
        return Rdict(str(self._path), options)

    def _decoded(self, data: bytes) -> Progress:
        if (version := msgspec.msgpack.decode(data).get("version")) != VERSION:
            raise UnknownVersion(f"the table in {self._path}", version, VERSION)
        return msgspec.msgpack.decode(data, type=Progress)


def _gone() -> Unavailable:
    return Unavailable("the table was changed or dropped while it was being read")
