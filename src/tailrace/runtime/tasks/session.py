"""A query's loop in one worker: read, process, commit. Any failure ends the session.

All the query's stages share one consumer and one transaction.
"""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from tailrace.errors import Fenced, NotFound, TailraceError
from tailrace.log import Batch, OffsetOutOfRange, Offsets, Partition
from tailrace.log.limits import Limits
from tailrace.runtime.exchange.ends import WATCH_SECONDS, Ends
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.queries import INTERNAL_RECORD_BYTES, Query, settings_for
from tailrace.runtime.tasks.assignment import Assignment
from tailrace.runtime.tasks.layout import Layout
from tailrace.runtime.tasks.letters import Originals
from tailrace.runtime.tasks.pace import Pace, Timer
from tailrace.runtime.tasks.rebuild import WAIT_SECONDS, Rebuilder
from tailrace.runtime.tasks.refusals import Refusals, Wariness
from tailrace.runtime.tasks.report import Report
from tailrace.runtime.tasks.resources import Resources
from tailrace.runtime.tasks.transaction import Transaction
from tailrace.schema import DeadLetter

logger = logging.getLogger(__name__)

_MAX_CHANGED_KEYS = 250_000
_MIN_TRANSACTION_MS = 10_000
# Handing rows on before a commit must leave it most of the transaction's timeout.
_FLUSH_SECONDS = 1.0


class Session:
    def __init__(
        self,
        resources: Resources,
        query: Query,
        slot: int,
        report: Report,
        wary: Wariness,
    ) -> None:
        node, log = resources.config.node, resources.log
        settings = settings_for(resources.config.streaming, query.properties)
        self._resources = resources
        self._query_id = query.id
        self._report = report
        self._layout = layout = Layout(log, resources.config, query)
        self._environment = resources.environment(query.id, settings.buffering_bytes > 0)
        self._pace = Pace(
            settings.commit_interval_ms / 1000,
            settings.backlog_interval_ms / 1000,
            has_hops=bool(layout.inboxes),
        )
        self._ends = Ends(log)
        self._observing, self._watching = Timer(0.02), Timer(WATCH_SECONDS)
        self._reporting, self._checking_sources = Timer(1), Timer(5)
        self._tidying, self._tidying_asleep = Timer(10), Timer(60)
        self._progress: object = None
        self._assignment: Assignment | None = None
        self._rebuild = query.rebuild
        self._rebuilder: Rebuilder | None = None
        self._held = False
        self._wary, self._began_wary = wary, bool(wary)
        # The same names after a restart take the old ones' places at once.
        member = f"{slot}-{node.shard}-{node.replica}"
        timeout_ms = _MIN_TRANSACTION_MS + int(self._pace.longest_interval * 1000)
        limits = Limits.of(log.settings(layout.sink.name))
        producing = {
            **limits.producer_options,
            # A commit sends whatever lingers, so this delays nothing.
            "linger.ms": "100",
            "transaction.timeout.ms": str(timeout_ms),
            "message.max.bytes": str(max(INTERNAL_RECORD_BYTES, settings.max_record_bytes + 1000)),
        }
        # A refusal may have been of a batch, in a topic whose settings we may not read.
        one_by_one = {"batch.num.messages": "1"}
        consuming = {
            "session.timeout.ms": str(settings.session_timeout_ms),
            "heartbeat.interval.ms": str(min(1000, settings.session_timeout_ms // 4)),
        }
        with ExitStack() as opened:
            self._consumer = log.consumer(layout.group, member=member, options=consuming)
            opened.enter_context(closing(self._consumer))
            opened.callback(self._release)
            writer_id = f"{layout.group}-{member}"
            connect = partial(
                log.producer, writer_id, options=producing | (one_by_one if wary else {})
            )
            trials = partial(log.producer, f"{writer_id}-trial", options=producing | one_by_one)
            refusals = Refusals(layout.sink.name, limits, settings.max_record_bytes, trials, wary)
            self._transaction = Transaction(connect, Originals(log), layout, query.id, refusals)
            opened.enter_context(closing(self._transaction))
            self._consumer.subscribe(list(layout.inputs), self._assigned, self._revoked, self._lost)
            self._opened = opened.pop_all()

    def run(self, stopping: Callable[[], bool], paused: Callable[[], bool]) -> None:
        # A session that began wary writes slowly, so it makes way for another.
        while not stopping() and (self._wary or not self._began_wary):
            assignment = self._assignment
            if assignment is None:
                self._poll(self._pace.idle_wait)
            elif assignment.restoring:
                self._restore(assignment)
            elif paused():
                self._rest(assignment)
            else:
                self._step(assignment, stopping)
        self._settle()

    def _assigned(self, partitions: Sequence[Partition]) -> Offsets:
        self._layout.check_sources()
        self._release()
        self._progress = None
        self._assignment, self._held = Assignment(self._resources, self._layout, partitions), False
        return dict(self._assignment.offsets)

    def _revoked(self, partitions: Sequence[Partition]) -> None:
        try:
            self._settle()
        finally:
            self._release()

    def _lost(self, partitions: Sequence[Partition]) -> None:
        self._release()
        raise Fenced("the group has given this worker's partitions to another")

    def _release(self) -> None:
        assignment, self._assignment = self._assignment, None
        rebuilder, self._rebuilder = self._rebuilder, None
        if rebuilder:
            rebuilder.close()
        if assignment:
            assignment.close()

    def _hold(self, assignment: Assignment, held: bool) -> None:
        if held != self._held:
            (self._consumer.pause if held else self._consumer.resume)(assignment.offsets)
            self._held = held

    def _restore(self, assignment: Assignment) -> None:
        assignment.restore(replace(self._environment, overflow=self._transaction.write))
        if assignment.restoring:
            self._report.enter("RESTORING")
            self._hold(assignment, True)
            # The group drops a member that stops polling.
            self._poll(0)
            return
        if self._rebuild:
            self._rebuilder = Rebuilder(
                self._resources.log, self._layout, self._rebuild, assignment, self._transaction
            )
        if assignment.uncommitted():
            # The news that a table's topic was replaced goes ahead of records that would join it.
            self._settle()

    def _rest(self, assignment: Assignment) -> None:
        """A paused query stays in its group, which keeps its offsets there for lag tools."""
        if not self._held:
            self._settle()
            self._hold(assignment, True)
        if self._reporting.due():
            self._report.measure(assignment, self._resources.log.ends(assignment.offsets))
        self._report.enter("PAUSED")
        self._transaction.rest()
        self._poll(self._pace.idle_wait)

    def _step(self, assignment: Assignment, stopping: Callable[[], bool]) -> None:
        self._hold(assignment, False)
        self._report.enter("RUNNING")
        processors = [task.processor for task in assignment.tasks]
        if any(processor.pending for processor in processors):
            wait = 0.0
        elif any(processor.awaited for processor in processors):
            wait = min(self._observing.left(), self._pace.wait())
        elif any(processor.watched for processor in processors):
            wait = min(self._watching.left(), self._pace.wait())
        else:
            wait = self._pace.wait()
        if self._rebuilder:
            wait = min(wait, 0 if self._rebuilder.is_busy else WAIT_SECONDS)
        batch = self._poll(wait)
        # What arrived after the order to stop belongs to the query's replacement.
        if assignment is not self._assignment or stopping():
            return
        self._pace.polled(len(batch) if batch else 0)
        if batch:
            self._feed(assignment, batch)
        self._observe(assignment)
        self._work(assignment)
        if self._rebuilder and not batch:
            # It waits for committed offsets, which must not lag behind.
            self._pace.worked()
        if self._pace.commit_is_due() or self._is_full(assignment):
            self._checkpoint(assignment)
        if self._rebuilder:
            self._step_rebuild(self._rebuilder)

    def _step_rebuild(self, rebuilder: Rebuilder) -> None:
        if rebuilder.is_due:
            # It reads topics to their ends, which our own open transaction would keep it from.
            self._settle()
            rebuilder.step()
            self._settle()
        if rebuilder.is_done:
            self._rebuilder = None

    def _poll(self, wait: float) -> Batch | None:
        try:
            batch = self._consumer.poll(self._pace.records, wait)
        except OffsetOutOfRange as gap:
            self._skip(gap.partition, gap.offset)
            return None
        assert not batch or not self._held, "a paused consumer returns nothing"
        return batch

    def _skip(self, partition: Partition, offset: int) -> None:
        """Goes on from the nearest offset, and leaves a dead letter for what was missed."""
        assert self._assignment is not None
        log = self._resources.log
        self._layout.check_sources()
        if partition.topic not in self._layout.sources:
            raise NotFound(f"records are missing from the internal topic {partition.topic}")
        first, end = log.starts([partition])[partition], log.ends([partition])[partition]
        nearest = min(max(offset, first), end)
        reason = f"offset {offset} was deleted before it was read; going on from {nearest}"
        logger.warning("%s: in %s[%d], %s", self._query_id, *partition, reason)
        letter = DeadLetter(
            source=self._query_id,
            topic=partition.topic,
            partition=partition.number,
            offset=offset,
            timestamp=time.time_ns() // 1_000_000,
            key=None,
            raw=None,
            reason=reason,
        )
        self._transaction.write_dead_letters([letter])
        self._consumer.seek(partition, nearest)
        self._assignment.offsets[partition] = nearest
        self._pace.worked()

    def _feed(self, assignment: Assignment, batch: Batch) -> None:
        parts = batch.by_partition()
        began = time.monotonic()
        for partition, records in parts.items():
            if partition.topic in self._layout.sources:
                for task in assignment.feed_source(partition, records):
                    self._transaction.write_outputs(task)
        self._pace.fed(len(batch), time.monotonic() - began)
        for partition, records in parts.items():
            if partition.topic not in self._layout.sources:
                for task in assignment.feed_inbox(partition, records):
                    self._transaction.write_outputs(task)
                    self._pace.worked()
                    self._work(assignment)
                    if self._pace.commit_is_overdue() or self._is_full(assignment):
                        self._settle()

    def _observe(self, assignment: Assignment) -> None:
        """Tells merges where their sources end now, so that nothing overtakes an earlier row."""
        processors = [task.processor for task in assignment.tasks]
        wanted = {partition for each in processors for partition in each.awaited}
        if wanted and not self._observing.due():
            return
        watched = {partition for each in processors for partition in each.watched}
        if wanted or (watched and self._watching.due()):
            ends = self._ends.look_up(wanted | watched)
            for processor in processors:
                processor.observe(ends)

    def _work(self, assignment: Assignment) -> None:
        """Does stored work, such as a fan-out, until it is finished or a commit is due."""
        while self._work_step(assignment):
            self._pace.worked()
            if self._pace.commit_is_due() or self._is_full(assignment):
                return

    def _work_step(self, assignment: Assignment) -> bool:
        """Says whether there was any."""
        pending = [task for task in assignment.tasks if task.processor.pending]
        for task in pending:
            task.work()
            self._transaction.write_outputs(task)
        return bool(pending)

    def _is_full(self, assignment: Assignment) -> bool:
        changed = sum(task.state.changed for task in assignment.tasks)
        return changed > _MAX_CHANGED_KEYS or (changed > 0 and assignment.cache_is_full())

    def _checkpoint(self, assignment: Assignment) -> None:
        assignment.offsets |= self._consumer.positions()
        ends = self._consumer.known_ends()
        progress = dict(assignment.offsets), ends
        asleep = self._pace.is_dormant and not self._pace.has_work and progress == self._progress
        self._progress = progress
        tidying = (self._tidying_asleep if asleep else self._tidying).due()
        if tidying or not asleep:
            self._commit(assignment, ends, self._pace.has_work or self._reporting.left() == 0)
        if self._reporting.due():
            self._report.measure(assignment, ends)
        self._transaction.rest()
        if self._checking_sources.due():
            self._layout.check_sources()
        if tidying:
            try:
                assignment.purge_inboxes()
            except TailraceError as error:
                logger.warning("%s: %s", self._query_id, error)

    def _settle(self) -> None:
        """Commits what has been fed, which in the middle of a poll is less than was read."""
        if self._assignment and not self._assignment.restoring:
            self._commit(self._assignment, {}, offsets_alone=True)

    def _flush(self, assignment: Assignment, ends: Offsets) -> None:
        """What a task lets go of goes on through this worker's others, for as long as is safe."""
        deadline = time.monotonic() + _FLUSH_SECONDS
        self._flush_tasks(assignment, ends)
        # That is enough for a row to pass all stages. A long fan-out goes on after the commit.
        for _ in range(2 * len(self._layout.plan.stages)):
            if not assignment.local or time.monotonic() > deadline:
                break
            while assignment.local and time.monotonic() <= deadline:
                self._transaction.write_outputs(assignment.feed_local())
            self._observe(assignment)
            self._work_step(assignment)
            self._flush_tasks(assignment, ends)
        self._transaction.write(Outbox(packs=assignment.local.give_up()))

    def _flush_tasks(self, assignment: Assignment, ends: Offsets) -> None:
        for task in assignment.tasks:
            task.flush(assignment.offsets, ends)
            self._transaction.write_outputs(task)

    def _commit(self, assignment: Assignment, ends: Offsets, offsets_alone: bool) -> None:
        self._pace.committing()
        self._flush(assignment, ends)
        offsets = assignment.uncommitted()
        changed = self._transaction.has_output or any(task.has_changes for task in assignment.tasks)
        if changed or (offsets and offsets_alone):
            began = time.monotonic()
            has_read = any(partition.topic in self._layout.sources for partition in offsets)
            if has_read or any(t.processor.merge and t.has_changes for t in assignment.tasks):
                # A consumer follows a name into a new topic, at its old offsets. And a merge that
                # has not heard of a new partition may have gone on without its rows.
                self._layout.check_sources()
            offsets = assignment.to_commit()
            counts = self._transaction.commit(assignment.tasks, offsets, self._consumer)
            self._pace.committed(began)
            self._report.committed(assignment.records_read, counts, time.monotonic() - began)
            assignment.committed(offsets)
            if any(task.has_changes for task in assignment.tasks):
                self._pace.worked()
        assignment.trim_caches()

    def close(self) -> None:
        self._opened.close()
