"""chDB itself: the process's one data directory, and unguarded connections to it."""

import html
import json
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self
from uuid import uuid4

import chdb

from tailrace import native
from tailrace.errors import ConfigError, TailraceError, Unavailable
from tailrace.warehouse.failures import failure, translate
from tailrace.warehouse.names import HIDDEN, TableName, decode, encode, literal, quote

_chdb: Any = chdb._chdb
"""The bindings themselves. The wrappers around them take no bytes, and add nothing we use."""

_write_errors = native.load("tailrace.warehouse._write_errors")
SEES_WRITE_ERRORS = bool(_write_errors and _write_errors.install(os.fsencode(_chdb.__file__)))
"""Whether chDB gives up a part or a definition that the disk has not taken whole."""

SettingValue = str | int | float | bool

# A part must be on disk before its offsets count as stored, and before its sources are removed.
# At its usual pace, the thread that tracks memory is the busiest one in an idle node.
_ENGINE_CONFIG = """\
<clickhouse>
  <merge_tree>
    <fsync_after_insert>1</fsync_after_insert>
    <fsync_part_directory>1</fsync_part_directory>
    <min_rows_to_fsync_after_merge>1</min_rows_to_fsync_after_merge>
  </merge_tree>
  <s3_max_redirects>0</s3_max_redirects>
  <s3_retry_attempts>5</s3_retry_attempts>
  <memory_worker_period_ms>500</memory_worker_period_ms>
  <database_atomic_delay_before_drop_table_sec>0</database_atomic_delay_before_drop_table_sec>
{}</clickhouse>
"""
# chDB takes this setting only from a profile, which must come with the user that it has anyway.
_VIEWS_STOPPED = """\
  <users_config>{}</users_config>
  <profiles><default>
    <stop_refreshable_materialized_views_on_startup>1</stop_refreshable_materialized_views_on_startup>
  </default></profiles>
  <users><default>
    <password/><profile>default</profile><named_collection_control>1</named_collection_control>
  </default></users>
"""
_FROZEN = "shadow"
_FAILED_WRITES = """SELECT sum(value) FROM system.events
WHERE event = 'WriteBufferFromFileDescriptorWriteFailed'"""


class Summary(NamedTuple):
    read_rows: int = 0
    read_bytes: int = 0
    written_rows: int = 0
    """Rows that views wrote count too."""
    written_bytes: int = 0


def sync_path(path: Path | str) -> None:
    """Makes a file, or a folder's list of files, survive a loss of power."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, UnicodeDecodeError) as error:
        raise translate(error) from None


class Connection:
    """Runs one statement at a time, with its own settings and temporary tables.

    Nothing here passes the SQL guard. Errors are `ClickHouseError`s.
    """

    def __init__(self, path: Path, options: str = "") -> None:
        with _translated():
            self._handle = _chdb.connect(f"{path}{options}")
        self._path = path
        self._busy = threading.RLock()

    def execute(self, sql: str) -> Summary:
        with self._using() as handle:
            done = handle.query(encode(sql), "Null")
            read = done.storage_rows_read(), done.storage_bytes_read()
            return Summary(*read, done.rows_written(), done.bytes_written())

    def query(self, sql: str, format: str) -> bytes:
        with self._using() as handle:
            return bytes(handle.query(encode(sql), format).bytes())

    def rows(self, sql: str) -> list[list[Any]]:
        """A small result, with its values as JSON has them."""
        lines = self.query(sql, "JSONCompactEachRow").splitlines()
        return [json.loads(decode(line)) for line in lines]

    def load(
        self, into: str, format: str, data: bytes | Iterable[bytes], settings: str = ""
    ) -> Summary:
        """Runs `INSERT INTO t [(columns)]` on data, with the text of a SETTINGS clause.

        The data waits in a file that has no name, so none is written if `data` raises.
        """
        with self._spool(in_memory=isinstance(data, bytes)) as file:
            file.writelines((data,) if isinstance(data, bytes) else data)
            if not file.tell():
                format = "TabSeparated"  # Some formats take no bytes for a damaged file.
            file.flush()
            source = f"FROM INFILE '/dev/fd/{file.fileno()}'"
            done = self.execute(f"{into} {source} {settings} FORMAT {quote(format)}")
        return Summary(done.written_rows, done.written_bytes, *done[2:])

    def _spool(self, in_memory: bool) -> BinaryIO:
        # System tables are loaded this way, and must still answer when the disk is full.
        if in_memory:
            return os.fdopen(os.memfd_create("rows"), "wb")
        return tempfile.TemporaryFile(dir=self._path)

    def insert(self, sql: str, format: str, data: bytes | Iterable[bytes]) -> Summary:
        """Feeds data to `INSERT INTO t [(columns)] [SETTINGS ...]`, which has no FORMAT.

        It starts faster than `load`, but chDB reports only errors in parsing. When a default, a
        constraint, a view or the table fails, the rows are lost and still counted as written.
        So the caller must count what has arrived, and ask `load` for the cause.
        """
        with self._using() as handle:
            stream = handle.send_insert(encode(sql), format)
            try:
                for chunk in (data,) if isinstance(data, bytes) else data:
                    handle.insert_append(stream, chunk)
            except BaseException:
                with suppress(RuntimeError):
                    handle.insert_cancel(stream)
                raise
            done = handle.insert_done(stream)
            written = done.rows_written(), done.bytes_written()
            return Summary(*written, *written)

    def set(self, settings: Mapping[str, SettingValue]) -> None:
        if settings:
            pairs = (f"{quote(name)} = {literal(value)}" for name, value in settings.items())
            self.execute(f"SET {', '.join(pairs)}")

    def close(self) -> None:
        """Waits for the running statement."""
        with self._busy:
            handle, self._handle = self._handle, None
            if handle is not None:
                handle.close()

    @contextmanager
    def _using(self) -> Iterator[Any]:
        with self._busy, _translated():
            if self._handle is None:
                raise Unavailable("the connection to the columnar store is closed")
            yield self._handle

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Store:
    """A data directory. chDB allows a process one at a time."""

    def __init__(self, path: Path, *, loads_views_stopped: bool = False) -> None:
        self.path = path.resolve()
        self.loads_views_stopped = loads_views_stopped
        """Whether refreshable views, new ones too, wait for SYSTEM START VIEW."""
        if set("?&") & set(str(self.path)):
            raise ConfigError(f"the data directory's path cannot contain ? or &: {self.path}")
        self.path.mkdir(parents=True, exist_ok=True)
        shutil.rmtree(self.path / _FROZEN, ignore_errors=True)
        config = self.path / "engine.xml"
        stopped = _VIEWS_STOPPED.format(html.escape(str(config))) if loads_views_stopped else ""
        config.write_text(_ENGINE_CONFIG.format(stopped))
        # chDB's own handlers would take SIGINT and SIGTERM from the process.
        _chdb.set_signal_handlers_enabled(False)
        self._connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._lock = threading.Lock()
        self._freezing = threading.Lock()
        self._closed = False
        try:
            # The engine stops when its last connection closes.
            self._anchor = Connection(self.path, f"?config-file={config}")
        except Exception as error:
            raise ConfigError(f"cannot open the tables in {self.path}: {error}") from error
        self._seal_default_database()
        self._anchor.execute(f"CREATE DATABASE IF NOT EXISTS {HIDDEN}")

    def connect(self, settings: Mapping[str, SettingValue] | None = None) -> Connection:
        """A new connection, which takes under a millisecond."""
        with self._lock:
            if self._closed:
                raise Unavailable("the columnar store is closed")
            connection = Connection(self.path)
            self._connections.add(connection)
        connection.set(settings or {})
        return connection

    @contextmanager
    def frozen(self, tables: Iterable[TableName]) -> Iterator[Path]:
        """A folder of links to these tables' parts, laid out like the data directory.

        Merges go on, so only ClickHouse can say which parts make up a table.
        """
        folder = self.path / _FROZEN / uuid4().hex
        try:
            with self._freezing, self.connect() as connection:
                # A full disk leaves this counter empty, and ClickHouse then freezes nothing more.
                folder.with_name("increment.txt").unlink(missing_ok=True)
                for table in tables:
                    connection.execute(f"ALTER TABLE {table.sql} FREEZE WITH NAME '{folder.name}'")
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    @contextmanager
    def checking_writes(self) -> Iterator[None]:
        """Raises if the disk has refused any of chDB's writes meanwhile, since chDB only counts it.

        The count is the whole process's, so the write may have been another statement's.
        """
        before = self._anchor.rows(_FAILED_WRITES)
        try:
            yield
        except TailraceError:
            if self._anchor.rows(_FAILED_WRITES) == before:
                raise
        else:
            if self._anchor.rows(_FAILED_WRITES) == before:
                return
        raise failure(
            "CANNOT_WRITE_TO_FILE_DESCRIPTOR",
            "this node's disk has refused a write",
            hint="see whether it is full, and what the statement has written",
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            connections = list(self._connections)
        for connection in (*connections, self._anchor):
            connection.close()

    def _seal_default_database(self) -> None:
        # chDB overlays `default` on the file system, so that FROM 'a.csv' reads a file, and
        # hides its tables' UUIDs. The ordinary database underneath does neither.
        self._anchor.execute("CREATE TABLE IF NOT EXISTS default._tailrace (x Int8) ENGINE = Null")
        self._anchor.execute("DROP TABLE default._tailrace SYNC")
        uuid = (self.path / "metadata" / "default").readlink().name
        self._anchor.execute("DETACH DATABASE default SYNC")
        self._anchor.execute(f"ATTACH DATABASE default UUID {literal(uuid)} ENGINE = Atomic")
