"""A thread that reads a topic's committed records from given offsets, for as long as it lives."""

import logging
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from threading import Event, Thread, current_thread

from tailrace.errors import NotFound, TailraceError, Unavailable
from tailrace.log import Batch, Log, OffsetOutOfRange, Offsets, Partition, Topic, partitions_of
from tailrace.runtime.queries import source_topic

BATCH_RECORDS = 1024
POLL_SECONDS = 0.25
_METADATA_SECONDS = 10
_CLOSE_SECONDS = 5

logger = logging.getLogger(__name__)


def reached(positions: Offsets, ends: Offsets) -> bool:
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())


class Reader:
    """One consumer outside any group. It takes up new partitions, and skips expired records."""

    def __init__(self, log: Log, topics: Iterable[Topic], offsets: Offsets) -> None:
        self._log = log
        self._topics = list(topics)
        self.positions = self._everywhere(offsets)
        self._checked = time.monotonic()
        self.consumer = log.consumer()
        self.consumer.assign(self.positions)

    def poll(self, max_records: int = BATCH_RECORDS) -> Batch:
        if time.monotonic() - self._checked > _METADATA_SECONDS:
            self._check_topics()
        while True:
            try:
                batch = self.consumer.poll(max_records, POLL_SECONDS)
                break
            except OffsetOutOfRange as gone:
                start = self._log.starts([gone.partition])[gone.partition]
                if gone.offset > start:
                    self._check_topics()
                self.consumer.seek(gone.partition, start)
        self.positions = self.positions | self.consumer.positions()
        return batch

    def close(self) -> None:
        self.consumer.close()

    def _everywhere(self, offsets: Offsets) -> dict[Partition, int]:
        return {p: offsets.get(p, 0) for topic in self._topics for p in partitions_of(topic)}

    def _check_topics(self) -> None:
        self._checked = time.monotonic()
        current = [source_topic(self._log, topic.name) for topic in self._topics]
        for was, now in zip(self._topics, current, strict=True):
            if was.identity != now.identity:
                raise NotFound(
                    f"the topic '{was.name}' was deleted and created again",
                    hint="run the query again",
                )
        if current != self._topics:
            self._topics = current
            self.positions = self._everywhere(self.positions)
            self.consumer.assign(self.positions)


class Follower:
    """Runs `consume` over a reader's batches, and tells `ended` how that ended."""

    def __init__(
        self,
        name: str,
        reader: Reader,
        consume: Callable[[Iterator[Batch]], None],
        ended: Callable[[Exception | None], None],
    ) -> None:
        self.reader = reader
        self.stopping = Event()
        self._thread = Thread(target=self._run, args=(consume, ended), name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self.stopping.set()

    def join(self) -> None:
        if self._thread is not current_thread():
            self._thread.join(_CLOSE_SECONDS)

    def _run(
        self, consume: Callable[[Iterator[Batch]], None], ended: Callable[[Exception | None], None]
    ) -> None:
        with closing(self.reader):
            try:
                consume(self._batches())
            except Exception as error:
                if not isinstance(error, TailraceError):
                    logger.exception("%s failed", self._thread.name)
                ended(error)
            else:
                ended(None)

    def _batches(self) -> Iterator[Batch]:
        while not self.stopping.is_set():
            try:
                batch = self.reader.poll()
            except Unavailable:
                self.stopping.wait(POLL_SECONDS)
            else:
                yield batch
