"""A task's committed state in RocksDB, with the changelog offset that it stands for."""

import fcntl
import logging
import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
import rocksdict

from tailrace.errors import Unavailable
from tailrace.runtime.damage import is_damage
from tailrace.versioned import decode_versioned

logger = logging.getLogger(__name__)

VERSION = 1
# The keys of stores begin with 1 or more.
_CHECKPOINT_KEY = b"\x00checkpoint"


class Checkpoint(msgspec.Struct, frozen=True):
    changelog: str
    """The topic's identity."""
    offset: int
    """From there on, the changelog has all that the disk lacks."""
    written: float
    seen: int = 0
    """The single records before this offset are on the disk."""
    version: int = VERSION


class Rocks:
    """The memory that all the databases of one worker share."""

    def __init__(self, memory_bytes: int) -> None:
        self._blocks = rocksdict.Cache(memory_bytes // 2)
        self._buffers = rocksdict.WriteBufferManager(memory_bytes // 2, False)

    def open(self, folder: Path) -> Any:
        table = rocksdict.BlockBasedOptions()
        table.set_block_cache(self._blocks)
        table.set_bloom_filter(10, False)
        table.set_cache_index_and_filter_blocks(True)
        table.set_pin_l0_filter_and_index_blocks_in_cache(True)
        options = rocksdict.Options(raw_mode=True)
        options.create_if_missing(True)
        options.set_block_based_table_factory(table)
        options.set_write_buffer_manager(self._buffers)
        options.set_write_buffer_size(16 << 20)
        # Most reads that reach the disk are for keys that are new.
        options.set_memtable_whole_key_filtering(True)
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_compression_type(rocksdict.DBCompressionType.lz4())
        options.set_max_open_files(256)
        options.set_max_file_opening_threads(1)
        options.set_manifest_preallocation_size(64 << 10)
        options.set_keep_log_file_num(2)
        options.set_max_log_file_size(1 << 20)
        options.set_stats_dump_period_sec(0)
        options.set_stats_persist_period_sec(0)
        return rocksdict.Rdict(str(folder), options)


class RocksDisk:
    """Writes are not synced. A crash can only take it back to an earlier checkpoint."""

    def __init__(self, rocks: Rocks, folder: Path) -> None:
        self._rocks = rocks
        self._folder = folder
        folder.parent.mkdir(parents=True, exist_ok=True)
        self._lock = folder.with_name(f"{folder.name}.lock").open("w")
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._lock.close()
            raise Unavailable(f"another worker still holds the state in {folder}") from None
        self._db: Any = None
        self._failure = ""
        self._is_damaged = False
        try:
            self._db = rocks.open(folder)
        except Exception as error:
            if not is_damage(error):
                self._lock.close()
                raise Unavailable(f"cannot open the state in {folder}: {error}") from None
            logger.warning("%s is damaged, and will be restored: %s", folder, error)
            self.wipe()

    def require_sound(self) -> None:
        """Nothing may be committed after a read has failed, even if its caller went on."""
        if self._failure:
            raise Unavailable(self._failure)

    @contextmanager
    def _using(self) -> Iterator[Any]:
        self.require_sound()
        try:
            yield self._db
        except Exception as error:
            self._is_damaged = is_damage(error)
            what = "is damaged, and will be restored" if self._is_damaged else "cannot be used"
            self._failure = f"the state in {self._folder} {what}: {error}"
        self.require_sound()

    def get_many(self, keys: list[bytes]) -> Sequence[bytes | None]:
        with self._using() as database:
            found: list[bytes | None] = database.get(keys)
        return found

    def scan(self, start: bytes, stop: bytes, limit: int) -> list[tuple[bytes, bytes]]:
        # Without the bound, a scan would walk over all the deleted keys that follow it.
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(stop)
        entries: list[tuple[bytes, bytes]] = []
        with self._using() as database:
            cursor = database.iter(options)
            cursor.seek(start)
            while len(entries) < limit and cursor.valid():
                entries.append((cursor.key(), cursor.value()))
                cursor.next()
            cursor.status()
        return entries

    def last(self, start: bytes, stop: bytes) -> bytes | None:
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(stop)
        with self._using() as database:
            cursor = database.iter(options)
            cursor.seek_to_last()
            key: bytes | None = cursor.key() if cursor.valid() else None
            cursor.status()
        # rocksdict ignores a lower bound.
        return key if key is not None and key >= start else None

    def checkpoint(self) -> Checkpoint | None:
        if (data := self.get_many([_CHECKPOINT_KEY])[0]) is None:
            return None
        return decode_versioned(data, Checkpoint, VERSION, f"the state in {self._folder}")

    def write(
        self,
        keys: Sequence[bytes],
        values: Sequence[bytes | None],
        checkpoint: Checkpoint | None = None,
    ) -> None:
        """Applies changes in order, and stores the checkpoint in the same batch."""
        batch = rocksdict.WriteBatch(raw_mode=True)
        if all(values):
            deque(map(batch.put, keys, values), maxlen=0)
        else:
            for key, value in zip(keys, values, strict=True):
                if value is None:
                    batch.delete(key)
                else:
                    batch.put(key, value)
        if checkpoint:
            batch.put(_CHECKPOINT_KEY, msgspec.json.encode(checkpoint))
        with self._using() as database:
            database.write(batch)

    @property
    def size(self) -> int:
        names = "rocksdb.live-sst-files-size", "rocksdb.cur-size-all-mem-tables"
        return sum(self._db.property_int_value(name) or 0 for name in names)

    def wipe(self) -> None:
        self._close_database()
        self._remove()
        self._db = self._rocks.open(self._folder)

    def _remove(self) -> None:
        # Half a database could look whole, so the folder goes in one step.
        doomed = self._folder.with_name(f"{self._folder.name}.old")
        shutil.rmtree(doomed, ignore_errors=True)
        with suppress(FileNotFoundError):
            self._folder.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)

    def _close_database(self) -> None:
        database, self._db = self._db, None
        try:
            if database is not None:
                database.close()
        except Exception as error:
            logger.warning("while closing %s: %s", self._folder, error)

    def close(self) -> None:
        self._close_database()
        if self._is_damaged:
            self._remove()
        self._lock.close()
