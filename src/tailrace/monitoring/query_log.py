"""The query log: each statement's start, end and failure, with its names and literals hidden.

Entries wait in memory and are written a few times a second, so that a lookup by key pays only
for an append. Two files of bounded size hold them.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from hashlib import blake2b
from pathlib import Path
from threading import Event, Lock, Thread

import msgspec

from tailrace.errors import UnknownVersion

VERSION = 1
QUERY_LOG_COLUMNS = {
    "event_time": "DateTime64(3)",
    "event": "LowCardinality(String)",
    "query_id": "String",
    "structural_id": "String",
    "dialect": "LowCardinality(String)",
    "query": "String",
    "duration_ms": "Float64",
    "error": "String",
    "user": "String",
}
_MAX_FILE_BYTES = 16 * 1024 * 1024
_MAX_WAITING = 200_000
_MAX_TEXT = 8192
_FLUSH_SECONDS = 0.25

logger = logging.getLogger(__name__)


class Entry(msgspec.Struct, gc=False):
    time_ms: int
    event: str
    query_id: str
    structural_id: str
    dialect: str
    query: str
    duration_ms: float
    error: str
    """The kind of error alone, since its message would repeat names and values."""
    user: str = ""
    version: int = VERSION


class Shape(msgspec.Struct, frozen=True):
    """What statements that differ only in names and literals have in common."""

    dialect: str
    anonymized: str
    id: str


Finish = Callable[[BaseException | None], None]


class QueryLog:
    def __init__(self, directory: Path, namespace: str, anonymize: bool) -> None:
        directory.mkdir(exist_ok=True)
        self._current = directory / "current.jsonl"
        self._previous = directory / "previous.jsonl"
        self._namespace = blake2b(namespace.encode() + b"\0", digest_size=16)
        self.anonymizes = anonymize
        self._waiting: deque[Entry] = deque(maxlen=_MAX_WAITING)
        self._lookups: deque[tuple[float, str, str, Shape]] = deque(maxlen=_MAX_WAITING)
        self._lock = Lock()
        self._stop = Event()
        self._thread = Thread(target=self._write_regularly, name="query log", daemon=True)
        self._thread.start()

    def shape(self, dialect: str, anonymized: str) -> Shape:
        return Shape(dialect, anonymized[:_MAX_TEXT], self._id(anonymized))

    def start(self, user: str, text: str, shape: Shape, plain: str | None = None) -> Finish:
        """Logs a statement's start. `plain` stands for it when anonymizing is off."""
        about = self._about(text, shape, plain)
        began = time.time() * 1000
        self._waiting.append(Entry(int(began), "start", *about, 0, "", user))

        def finish(error: BaseException | None) -> None:
            now = time.time() * 1000
            event, kind = ("failure", type(error).__name__) if error else ("end", "")
            self._waiting.append(Entry(int(now), event, *about, now - began, kind, user))

        return finish

    def note(self, user: str, text: str, shape: Shape) -> None:
        """Logs a lookup's start and end at once. Its ids are computed at the next write."""
        self._lookups.append((time.time(), user, text, shape))

    def entries(self) -> Iterator[Entry]:
        self._write()
        with self._lock:
            files = [path.read_bytes() for path in (self._previous, self._current) if path.exists()]
        decode = msgspec.json.Decoder(Entry).decode
        for line in b"".join(files).splitlines():
            try:
                entry = decode(line)
            except msgspec.DecodeError:
                continue  # A crash cut this line short.
            if entry.version != VERSION:
                raise UnknownVersion("the query log", entry.version, VERSION)
            yield entry

    def rows(self) -> Iterator[Sequence[object]]:
        """Those of `system.query_log`."""
        for e in self.entries():
            moment = datetime.fromtimestamp(e.time_ms / 1000, UTC)
            ids = e.query_id, e.structural_id
            yield moment, e.event, *ids, e.dialect, e.query, e.duration_ms, e.error, e.user

    def close(self) -> None:
        self._stop.set()
        self._thread.join()
        self._write()

    def _about(
        self, text: str, shape: Shape, plain: str | None = None
    ) -> tuple[str, str, str, str]:
        shown = shape.anonymized if self.anonymizes else (plain or text)[:_MAX_TEXT]
        return self._id(text), shape.id, shape.dialect, shown

    def _id(self, text: str) -> str:
        digest = self._namespace.copy()
        digest.update(text.encode(errors="replace"))
        return digest.hexdigest()

    def _write_regularly(self) -> None:
        while not self._stop.wait(_FLUSH_SECONDS):
            self._write()

    def _write(self) -> None:
        with self._lock:
            entries = [self._waiting.popleft() for _ in range(len(self._waiting))]
            for _ in range(len(self._lookups)):
                at, user, text, shape = self._lookups.popleft()
                about, time_ms = self._about(text, shape), int(at * 1000)
                entries += (
                    Entry(time_ms, "start", *about, 0, "", user),
                    Entry(time_ms, "end", *about, 0, "", user),
                )
            if not entries:
                return
            try:
                with self._current.open("ab") as file:
                    file.write(msgspec.json.Encoder().encode_lines(entries))
                    if file.tell() > _MAX_FILE_BYTES:
                        self._current.replace(self._previous)
            except OSError as error:
                logger.warning("cannot write the query log: %s", error)
