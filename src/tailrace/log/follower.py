"""Reads topics from given offsets, outside any consumer group."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from threading import Condition, Event, Thread, current_thread

from tailrace.errors import NotFound, TailraceError, Unavailable
from tailrace.log.batch import Batch, Partition, Record
from tailrace.log.interface import Consumer, Log, OffsetOutOfRange, Offsets, Topic, partitions_of

BATCH_RECORDS = 1024
POLL_SECONDS = 0.25
_METADATA_SECONDS = 5.0
# Less than it takes to delete a topic, create it again and fill it past where it was.
_IDENTITY_SECONDS = 0.1
_RETRY_SECONDS = 0.5
# A poll does not return for a transaction's marker, so polls are short while one may be awaited.
_SHORT_POLL_SECONDS, _SHORT_POLLS_FOR_SECONDS = 0.01, 0.2

logger = logging.getLogger(__name__)


def reached(positions: Offsets, ends: Offsets) -> bool:
    return all(positions.get(partition, 0) >= end for partition, end in ends.items())


class Follower:
    """Reads the committed records of the partitions in `offsets`. One thread uses it at a time.

    `topics` are followed whole: a partition that `offsets` lacks or that is added later is read
    from its start, records that have expired are skipped, and a topic that was deleted and created
    again raises `NotFound`. In any other topic, a missing offset raises `OffsetOutOfRange`.
    """

    def __init__(
        self,
        log: Log,
        offsets: Offsets,
        topics: Iterable[Topic] = (),
        *,
        options: Mapping[str, str] | None = None,
    ) -> None:
        self._log = log
        self._options = options
        self._topics = {topic.name: topic for topic in topics}
        self._topics_checked = self._identified = time.monotonic()
        self._paused: set[Partition] = set()
        self.positions: Offsets = self._with_new_partitions(offsets)
        """The next offset of each partition. It is replaced, never changed, so it can be kept."""
        self._consumer = self._connect()
        self._failed = False

    def poll(self, max_records: int = BATCH_RECORDS, timeout: float = POLL_SECONDS) -> Batch:
        """After `Unavailable` it can be called again, and goes on with a new connection."""
        if self._failed:
            self._consumer.close()
            self._consumer, self._failed = self._connect(), False
        if time.monotonic() - self._topics_checked > _METADATA_SECONDS:
            self._check_topics()
        while True:
            try:
                batch = self._consumer.poll(max_records, timeout)
                if batch and time.monotonic() - self._identified > _IDENTITY_SECONDS:
                    # A consumer follows a name into a new topic, at its old offsets.
                    self._same_topics()
            except OffsetOutOfRange as gap:
                if gap.partition.topic not in self._topics:
                    raise
                self._skip(gap)
            except Unavailable:
                self._failed = True
                raise
            else:
                self.positions = self._consumer.positions()
                return batch

    def read_to(
        self, ends: Offsets, max_records: int = BATCH_RECORDS, patience: float = 20.0
    ) -> Iterator[Batch]:
        """Polls until the positions reach `ends`. A batch may be empty, or run past them.

        Raises `Unavailable` if no position moves for `patience` seconds.
        """
        deadline = time.monotonic() + patience
        # The last record's offset would not tell: markers and compaction leave gaps.
        while not reached(before := self.positions, ends):
            if time.monotonic() > deadline:
                topic = next(p.topic for p, end in ends.items() if before.get(p, 0) < end)
                raise Unavailable(
                    f"cannot read the topic {topic}: "
                    f"the brokers sent nothing for {patience:g} seconds"
                )
            yield self.poll(max_records, 0.1)
            if self.positions != before:
                deadline = time.monotonic() + patience

    def apply(self, batch: Batch, handle: Callable[[Record], None]) -> None:
        """Hands over the last batch's records. If one fails, it and the rest are read again."""
        records = batch.records()
        for at, record in enumerate(records):
            try:
                handle(record)
            except BaseException:
                for partition, rest in Batch.of(records[at:]).by_partition().items():
                    self._seek(partition, rest.record(0).offset)
                raise

    def pause_only(self, partitions: Iterable[Partition]) -> None:
        """Pauses these partitions, and resumes all others."""
        was, self._paused = self._paused, set(partitions)
        if was != self._paused and not self._failed:
            self._consumer.pause(self._paused - was)
            self._consumer.resume(was - self._paused)

    def check_topics_soon(self) -> None:
        """Has the next poll look for new partitions. Any thread may call it."""
        self._topics_checked = -math.inf

    def known_ends(self) -> dict[Partition, int]:
        """As `Consumer.known_ends`."""
        return {} if self._failed else self._consumer.known_ends()

    def close(self) -> None:
        self._consumer.close()

    def _connect(self) -> Consumer:
        consumer = self._log.consumer(options=self._options)
        try:
            self._assign(consumer)
        except BaseException:
            consumer.close()
            raise
        return consumer

    def _assign(self, consumer: Consumer) -> None:
        consumer.assign(self.positions)
        if self._paused:
            consumer.pause(self._paused)

    def _seek(self, partition: Partition, offset: int) -> None:
        self.positions = {**self.positions, partition: offset}
        self._consumer.seek(partition, offset)

    def _skip(self, gap: OffsetOutOfRange) -> None:
        try:
            start = self._log.starts([gap.partition])[gap.partition]
            if gap.offset > start:
                # It is past the end, which usually means that the topic is a new one.
                self._check_topics()
            self._seek(gap.partition, start)
        except Unavailable:
            # The consumer reports a gap once, and then leaves that partition alone.
            self._failed = True
            raise

    def _with_new_partitions(self, offsets: Offsets) -> Offsets:
        return {p: 0 for topic in self._topics.values() for p in partitions_of(topic)} | {**offsets}

    def _check_topics(self) -> None:
        self._topics_checked = time.monotonic()
        for now in self._same_topics():
            if now.partitions != self._topics[now.name].partitions:
                self._topics[now.name] = now
                self.positions = self._with_new_partitions(self.positions)
                self._assign(self._consumer)

    def _same_topics(self) -> list[Topic]:
        """The topics as they are now. Raises unless they are still the same ones."""
        self._identified, found = time.monotonic(), []
        for name, was in self._topics.items():
            now = self._log.topic(name)
            if now is None:
                raise NotFound(
                    f"topic {name} does not exist", hint="create it, or drop what reads it"
                )
            if now.identity != was.identity:
                raise NotFound(
                    f"the topic '{name}' was deleted and created again", hint="run the query again"
                )
            found.append(now)
        return found


class FollowerThread:
    """Runs `follow`, a loop over `batches`, and lets other threads wait for what it reads.

    If `ended` is given, it is told the error that ended `follow`, or None. Otherwise `follow` is
    run again until the thread is stopped.
    """

    def __init__(
        self,
        name: str,
        follow: Callable[[], None],
        ended: Callable[[Exception | None], None] | None = None,
    ) -> None:
        self.error = ""
        """Why nothing is being read at the moment."""
        self.stopping = Event()
        self._follow = follow
        self._ended = ended
        self._changed = Condition()
        self._short_polls_until = 0.0
        self._thread = Thread(target=self._run, name=name, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def batches(self, follower: Follower, max_records: int = BATCH_RECORDS) -> Iterator[Batch]:
        """Polls through outages until stopped. Those who wait look again after every batch."""
        while not self.stopping.is_set():
            is_short = time.monotonic() < self._short_polls_until
            try:
                batch = follower.poll(
                    max_records, _SHORT_POLL_SECONDS if is_short else POLL_SECONDS
                )
            except Unavailable as error:
                self._back_off(error)
                continue
            yield batch
            self.error = ""
            with self._changed:
                self._changed.notify_all()

    def notify(self) -> None:
        """Has those who wait look again, and polls more often for a moment."""
        with self._changed:
            self._short_polls_until = time.monotonic() + _SHORT_POLLS_FOR_SECONDS
            self._changed.notify_all()

    def wait(self, condition: Callable[[], object], seconds: float) -> bool:
        """Says whether the condition came to hold. Stopping the thread ends the wait."""
        with self._changed:
            self._changed.wait_for(lambda: condition() or self.stopping.is_set(), seconds)
            return bool(condition())

    def stop(self) -> None:
        self.stopping.set()
        self.notify()

    def join(self, seconds: float = 5.0) -> None:
        if self._thread.is_alive() and self._thread is not current_thread():
            self._thread.join(seconds)

    def _run(self) -> None:
        if self._ended:
            self._ended(self._follow_once())
            return
        while not self.stopping.is_set():
            try:
                self._follow()
            except Exception as error:
                self._back_off(error)

    def _follow_once(self) -> Exception | None:
        try:
            self._follow()
        except Exception as error:
            if not isinstance(error, TailraceError):
                logger.exception("%s failed", self._thread.name)
            return error
        return None

    def _back_off(self, error: Exception) -> None:
        if str(error) != self.error and not self.stopping.is_set():
            expected = isinstance(error, TailraceError | OSError)
            logger.warning("%s: %s", self._thread.name, error, exc_info=not expected)
        self.error = str(error) or repr(error)
        self.stopping.wait(_RETRY_SECONDS)
