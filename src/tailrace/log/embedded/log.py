"""Embedded topics: durable and transactional, with nothing to install."""

import fcntl
import json
import logging
import sqlite3
import threading
import uuid
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path

from tailrace.errors import Rejected, Unavailable
from tailrace.log.batch import Partition
from tailrace.log.embedded import chunks, cleaner, wakeups
from tailrace.log.embedded.consumer import EmbeddedConsumer
from tailrace.log.embedded.database import (
    Database,
    bounds,
    truncate,
)
from tailrace.log.embedded.groups import live_members
from tailrace.log.embedded.producer import EmbeddedProducer
from tailrace.log.interface import Committed, Consumer, Offsets, Producer, Topic
from tailrace.log.names import check_topic, is_legal, no_topic

logger = logging.getLogger(__name__)

_CLEAN_SECONDS = 60
_TOPICS = """SELECT name, (SELECT count(*) FROM partitions WHERE topic = name), 1, identity
    FROM topics"""


class EmbeddedLog:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder.absolute())
        self._closing = threading.Event()
        self._cleaner = threading.Thread(target=self._keep_clean, name="log-cleaner", daemon=True)
        self._cleaner.start()

    def topics(self) -> list[Topic]:
        with self._database.reading() as connection:
            return [Topic(*row) for row in connection.execute(f"{_TOPICS} ORDER BY name")]

    def topic(self, name: str) -> Topic | None:
        with self._database.reading() as connection:
            return _topic(connection, name) if is_legal(name) else None

    def create_topic(
        self,
        name: str,
        partitions: int,
        *,
        replicas: int | None = None,
        config: Mapping[str, str] | None = None,
    ) -> Topic:
        """There is one copy, whatever `replicas` says, so scripts written for a cluster run."""
        check_topic(name, partitions)
        cleaner.policy_of(config or {})
        with self._database.writing() as connection:
            if existing := _topic(connection, name):
                return existing
            topic = Topic(name, partitions, 1, uuid.uuid4().hex)
            connection.execute(
                "INSERT INTO topics VALUES (?, ?, ?)",
                (name, topic.identity, json.dumps(dict(config or {}))),
            )
            _grow(connection, name, partitions)
        self._ring(name)
        return topic

    def retention_ms(self, name: str) -> int | None:
        text = self.settings(name).get("retention.ms")
        return None if text is None else int(text)

    def settings(self, name: str) -> dict[str, str]:
        query = "SELECT config FROM topics WHERE name = ?"
        with self._database.reading() as connection:
            row = is_legal(name) and connection.execute(query, (name,)).fetchone()
        return dict(json.loads(row[0])) if row else {}

    def configure(self, name: str, settings: Mapping[str, str]) -> None:
        cleaner.policy_of(settings)
        change = "UPDATE topics SET config = json_patch(config, ?) WHERE name = ?"
        with self._database.writing() as connection:
            if not connection.execute(change, (json.dumps(dict(settings)), name)).rowcount:
                raise no_topic(name)

    def add_partitions(self, name: str, total: int) -> None:
        check_topic(name, total)
        with self._database.writing() as connection:
            if not _topic(connection, name):
                raise no_topic(name)
            _grow(connection, name, total)
        self._ring(name)

    def delete_topic(self, name: str) -> None:
        with self._database.writing() as connection:
            connection.execute("DELETE FROM topics WHERE name = ?", (name,))
            for table in ("partitions", "chunks", "offsets"):
                connection.execute(f"DELETE FROM {table} WHERE topic = ?", (name,))
        self._ring(name)

    def _ring(self, topic: str) -> None:
        with self._database.reading() as connection:
            listeners = wakeups.listening_to(connection, [topic])
        wakeups.wake(self._database.folder, listeners)

    def starts(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        with self._database.reading() as connection:
            return {p: bounds(connection, p)[0] for p in partitions}

    def ends(
        self, partitions: Iterable[Partition], *, uncommitted: bool = False
    ) -> dict[Partition, int]:
        # Records take their offsets at commit, so there is only one end.
        with self._database.reading() as connection:
            return {p: bounds(connection, p)[1] for p in partitions}

    def offsets_at(self, partitions: Iterable[Partition], timestamp: int) -> dict[Partition, int]:
        with self._database.reading() as connection:
            return {p: _offset_at(connection, p, timestamp) for p in partitions}

    def purge(self, before: Offsets) -> None:
        with self._database.writing() as connection:
            for partition, offset in before.items():
                if offset > bounds(connection, partition)[1]:
                    raise Rejected(f"cannot purge {partition.topic} past its end")
                truncate(connection, partition, offset)

    def committed(self, group: str, partitions: Iterable[Partition]) -> dict[Partition, Committed]:
        query = "SELECT next, note FROM offsets WHERE team = ? AND topic = ? AND number = ?"
        with self._database.reading() as connection:
            rows = {p: connection.execute(query, (group, *p)).fetchone() for p in partitions}
        return {partition: Committed(*row) for partition, row in rows.items() if row}

    def delete_group(self, group: str) -> None:
        with self._database.writing() as connection:
            if live_members(self._database, connection, group):
                raise Unavailable(f"cannot delete group {group}: it still has members")
            for table in ("offsets", "members"):
                connection.execute(f"DELETE FROM {table} WHERE team = ?", (group,))

    def consumer(
        self,
        group: str | None = None,
        *,
        member: str | None = None,
        options: Mapping[str, str] | None = None,
    ) -> Consumer:
        return EmbeddedConsumer(self._database, group, member)

    def producer(
        self, transactional_id: str | None = None, *, options: Mapping[str, str] | None = None
    ) -> Producer:
        return EmbeddedProducer(self._database, transactional_id, options or {})

    def clean(self) -> None:
        """Applies retention and compaction now, unless another process is doing so."""
        with (self._database.folder / "clean.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return
            for _ in cleaner.clean(self._database):
                if self._closing.is_set():
                    return

    def _keep_clean(self) -> None:
        while not self._closing.wait(_CLEAN_SECONDS):
            try:
                self.clean()
            except (Unavailable, OSError) as error:
                logger.warning("cannot clean the embedded topics: %s", error)

    def close(self) -> None:
        self._closing.set()
        self._cleaner.join()
        self._database.close()


def _topic(connection: sqlite3.Connection, name: str) -> Topic | None:
    row = connection.execute(f"{_TOPICS} WHERE name = ?", (name,)).fetchone()
    return Topic(*row) if row else None


def _grow(connection: sqlite3.Connection, name: str, total: int) -> None:
    connection.executemany(
        "INSERT OR IGNORE INTO partitions (topic, number) VALUES (?, ?)",
        [(name, number) for number in range(total)],
    )


def _offset_at(connection: sqlite3.Connection, partition: Partition, timestamp: int) -> int:
    first, end = bounds(connection, partition)
    query = """SELECT start, data FROM chunks WHERE topic = ? AND number = ? AND max_timestamp >= ?
        ORDER BY stop"""
    with closing(connection.execute(query, (*partition, timestamp))) as rows:
        for start, data in rows:
            chunk, offsets = chunks.decode(data, start)
            for offset, time in zip(offsets, chunk.timestamps, strict=True):
                if time >= timestamp and offset >= first:
                    return offset
    return end
