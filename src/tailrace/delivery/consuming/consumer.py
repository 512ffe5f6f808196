"""One consumer of a feed. A thread polls and checks the next block while another lands the last."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

from tailrace.delivery.committing.coordination import Position, Positions
from tailrace.delivery.consuming import offsets
from tailrace.delivery.consuming.block import Block
from tailrace.delivery.consuming.ddl_lock import Halted
from tailrace.delivery.consuming.offsets import Topics
from tailrace.delivery.consuming.writer import FeedContext, Writer
from tailrace.errors import Fenced, TailraceError
from tailrace.log import Consumer, Log, OffsetOutOfRange, Offsets, Partition

logger = logging.getLogger(__name__)

_POLL_MESSAGES = 1024
# Polls are this short while a block is being written, so that its offsets reach the group soon.
_GROUP_COMMIT_SECONDS = 0.02
_MAX_BLOCK_BYTES = 128 << 20
_FIRST_BACKOFF, _LAST_BACKOFF = 0.1, 3.0


class FeedConsumer:
    """Runs until it is halted or fails. The one that replaces it starts from the stored offsets.

    `sibling_positions` gives the offsets of the other tables in its group, from which a partition
    may have come. `has_successor` says whether another replica will take its place in the group.
    One that `takes_over` from another replica lands its first messages at once: they have already
    waited there.
    """

    def __init__(
        self,
        context: FeedContext,
        log: Log,
        topics: Topics,
        index: int,
        sibling_positions: Callable[[], Positions],
        has_successor: Callable[[], bool],
        *,
        takes_over: bool,
    ) -> None:
        self._has_successor = has_successor
        self._context = context
        self._subscription = context.spec.subscription
        self._log = log
        self._topics = topics
        self._index = index
        self._sibling_positions = sibling_positions
        self._halted = threading.Event()
        self._to_write: queue.SimpleQueue[Block | None] = queue.SimpleQueue()
        self._writer_free = threading.Semaphore()
        self._sent: dict[Partition, Position] = {}
        """The positions after the last block that was given to the writer."""
        self._landed: dict[Partition, Position] = {}
        self._in_group: Offsets = {}
        self._open: Block | None = None
        self._writing: Block | None = None
        self._deadline = 0.0
        self._is_overdue = takes_over
        self._thread = threading.Thread(
            target=self._run, name=f"poll {context.spec.feed.name}", daemon=True
        )
        self._thread.start()

    @property
    def running(self) -> bool:
        return not self._halted.is_set()

    @property
    def assigned(self) -> list[Partition]:
        return list(self._sent) if self.running else []

    @property
    def oldest_unlanded(self) -> int | None:
        """The timestamp of the first message that is read and has not landed."""
        block = self._writing or self._open
        return block.record(0).timestamp if block else None

    def halt(self) -> None:
        self._halted.set()

    def join(self, seconds: float) -> None:
        self._thread.join(seconds)

    def _run(self) -> None:
        name = f"write {self._context.spec.feed.name}"
        writer = threading.Thread(target=self._write, name=name, daemon=True)
        writer.start()
        try:
            self._new_block = self._context.blocks(self._context.spec.open_reader())
            self._consumer = self._connect()
            try:
                self._consume()
            finally:
                self._copy_to_group()
                # A standby that takes this member's place in the group causes no rebalance.
                self._consumer.close(stay=self._has_successor())
        except Halted:
            pass
        except Exception as error:
            self._fail("poll", error)
        finally:
            self.halt()
            self._to_write.put(None)
            writer.join()

    def _connect(self) -> Consumer:
        subscription, spec = self._subscription, self._context.spec
        # As a static member, a node that was killed gets its partitions back without a timeout.
        name = f"{spec.member or spec.feed.id}-{self._index}"
        member = name if subscription.shard is None else None
        return self._log.consumer(subscription.group, member=member, options=subscription.options)

    def _consume(self) -> None:
        if self._subscription.shard is None:
            topics = [name for name, topic in self._topics.items() if topic]
            self._consumer.subscribe(topics, self._assigned, self._revoked, self._lost)
        else:
            partitions = offsets.all_partitions(self._topics)
            own = [p for p in partitions if self._subscription.consumer_of(p) == self._index]
            self._consumer.assign(self._assigned(own))
        while self.running:
            try:
                self._poll()
            except OffsetOutOfRange as gap:
                self._skip(gap)
            self._copy_to_group()
            self._context.report.recovered(("poll", self._index))

    def _poll(self) -> None:
        subscription = self._subscription
        room = subscription.block_size - len(self._open or ())
        wait = subscription.poll_timeout_ms / 1000
        if self._writing:
            wait = min(wait, _GROUP_COMMIT_SECONDS)
        if self._open:
            wait = max(0.0, min(wait, self._deadline - time.monotonic()))
        batch = self._consumer.poll(min(room, _POLL_MESSAGES), wait)
        if not self._open:
            self._open = self._new_block()
            self._deadline = time.monotonic() + subscription.flush_interval_ms / 1000
        block = self._open
        block.add(batch)
        full = len(block) >= subscription.block_size or block.reading.size >= _MAX_BLOCK_BYTES
        # An empty block carries the offsets past transaction markers and aborted records.
        if full or not block or self._is_overdue or time.monotonic() >= self._deadline:
            self._is_overdue &= not block
            self._flush()

    def _flush(self) -> None:
        block, reached = self._open or self._new_block(), self._consumer.positions()
        block.before = dict(self._sent)
        block.after = {
            p: at._replace(offset=reached.get(p, at.offset)) for p, at in self._sent.items()
        }
        if block or block.after != block.before:
            self._wait_for_writer()
            self._sent, self._writing = block.after, block
            self._to_write.put(block)
        self._open = None

    def _wait_for_writer(self) -> None:
        while not self._writer_free.acquire(timeout=0.1):
            if not self.running:
                raise Halted

    def _drain(self) -> None:
        self._wait_for_writer()
        self._writer_free.release()

    def _assigned(self, partitions: Sequence[Partition]) -> Offsets:
        stored, siblings = self._context.committer.stored(), self._sibling_positions()
        for partition in partitions:
            topic, position = self._topics[partition.topic], stored.get(partition)
            if not topic or not position or position.identity != topic.identity:
                # A new partition has no stored offset yet. The supervisor will store one.
                raise Halted
        self._sent = {partition: stored[partition] for partition in partitions}
        self._landed = dict(self._sent)
        ahead = {
            p: at
            for p, at in siblings.items()
            if p in self._sent and at.identity == stored[p].identity
        }
        return offsets.plain({p: max(at, ahead.get(p, at)) for p, at in self._sent.items()})

    def _revoked(self, partitions: Sequence[Partition]) -> None:
        # The next owner reads the open block again, but must see the one that is landing.
        self._open = None
        self._drain()
        self._copy_to_group()
        self._sent, self._landed = {}, {}

    def _lost(self, partitions: Sequence[Partition]) -> None:
        self._landed = {}
        raise Halted

    def _skip(self, gap: OffsetOutOfRange) -> None:
        self._flush()
        self._drain()
        self._check_topics()
        offset, loss = offsets.after_gap(self._log, self._subscription, gap.partition, gap.offset)
        self._context.report.lost(loss)
        self._consumer.seek(gap.partition, offset)
        self._flush()

    def _copy_to_group(self) -> None:
        """Copies the offsets to the group, for lag tools. Nothing here depends on that."""
        landed = offsets.plain(self._landed)
        if self._subscription.group and landed != self._in_group:
            try:
                self._consumer.commit(landed)
                self._in_group = landed
            except TailraceError as error:
                logger.debug("cannot copy offsets to the group: %s", error)

    def _write(self) -> None:
        with closing(Writer(self._context, self._halted, self._index)) as writer:
            with suppress(Halted, Fenced):
                while (block := self._to_write.get()) is not None:
                    self._land(writer, block)
                    self._landed, self._writing = block.after, None
                    self._writer_free.release()
            self.halt()

    def _land(self, writer: Writer, block: Block) -> None:
        backoff = _FIRST_BACKOFF
        while True:
            try:
                self._check_topics()
                writer.land(block)
                self._context.report.recovered(("write", self._index))
                return
            except (Halted, Fenced):
                raise
            except Exception as error:
                self._fail("write", error)
            if self._halted.wait(backoff):
                raise Halted
            backoff = min(2 * backoff, _LAST_BACKOFF)

    def _check_topics(self) -> None:
        """librdkafka follows a name to a new topic, where the same offsets are other messages."""
        for name, known in self._topics.items():
            now = self._log.topic(name) if known else None
            if known and now and now.identity != known.identity:
                raise Halted

    def _fail(self, part: str, error: Exception) -> None:
        if self.running:
            self._context.report.failed((part, self._index), error)
