"""The transaction that makes a query exactly-once.

It holds results, rows for other stages, dead letters, state changes and input offsets. RocksDB is
written only after it has committed, so a disk is never ahead of its changelog.
"""

import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from random import randrange

from tailrace.formats import join_window
from tailrace.log import Committed, Consumer, Offsets, Partition, Producer, partition_for
from tailrace.runtime.exchange.packs import as_records
from tailrace.runtime.outbox import Outbox, Written
from tailrace.runtime.tasks.assignment import Task
from tailrace.runtime.tasks.changelog import Changelog, Draft
from tailrace.runtime.tasks.layout import Layout
from tailrace.runtime.tasks.letters import Originals, encode_letter, lacks_original
from tailrace.runtime.tasks.positions import write_positions
from tailrace.runtime.tasks.refusals import Refusals, select
from tailrace.schema import DeadLetter

_INCOMPLETE_LETTERS = 10_000
_IDLE_SECONDS = 20


class Transaction:
    """One after another, for all of a query's tasks in one worker. A failure ends its use."""

    def __init__(
        self,
        connect: Callable[[], Producer],
        originals: Originals,
        layout: Layout,
        query_id: str,
        refusals: Refusals,
    ) -> None:
        self._connect = connect
        self._originals = originals
        self._incomplete: list[DeadLetter] = []
        self._layout = layout
        self._query_id = query_id
        self._refusals = refusals
        # Taking the id now ends whatever a killed predecessor left open.
        self._producer: Producer | None = connect()
        self._last_used = time.monotonic()
        self.is_open = False
        self.counts: Counter[str] = Counter()
        """The `results`, `dead_letters` and `late` records in the open transaction."""

    def _writer(self) -> Producer:
        if self._producer is None:
            self._producer = self._connect()
        if not self.is_open:
            self._producer.begin()
            self.is_open = True
        return self._producer

    def write_outputs(self, task: Task) -> None:
        self.write(task.take())

    def write(self, outputs: Outbox) -> None:
        if not outputs:
            return
        for written in outputs.written:
            self._write_results(written)
        for pack in outputs.packs:
            inbox = self._layout.input_of(self._layout.plan.stages[pack.stage]).name
            self._writer().send(inbox, as_records(pack.data), partition=pack.partition)
        self.write_dead_letters([each for each in outputs.dead_letters if not lacks_original(each)])
        self._incomplete += filter(lacks_original, outputs.dead_letters)
        if len(self._incomplete) >= _INCOMPLETE_LETTERS:
            self._complete_letters()
        self.counts["late"] += outputs.late

    def send(
        self,
        to: Partition,
        keys: Sequence[bytes | None],
        values: Sequence[bytes | None],
        times: Sequence[int] | None = None,
    ) -> None:
        self._writer().send(to.topic, values, keys, partition=to.number, timestamps=times)

    def _complete_letters(self) -> None:
        letters, self._incomplete = self._incomplete, []
        if letters:
            self.write_dead_letters(self._originals.complete(letters))

    @property
    def has_output(self) -> bool:
        return self.is_open or bool(self._incomplete)

    def _write_results(self, written: Written) -> None:
        if reasons := self._refusals.among(written):
            self.write_dead_letters(
                [self._letter(written, *each) for each in sorted(reasons.items())]
            )
            written = select(written, [r for r in range(len(written.values)) if r not in reasons])
        keys, values, times, headers = written
        topic, places = self._layout.sink.name, self._places(keys)
        self._writer().send(
            topic, values, keys, partition=places, timestamps=times, headers=headers
        )
        self.counts["results"] += len(values)

    def _places(self, keys: Sequence[bytes | None]) -> list[int] | None:
        """All the windows of a key share a partition, as in Kafka Streams. None goes by the key."""
        window, count = self._layout.sink_window, self._layout.sink.partitions
        if window is None or count == 1:
            return None
        bounds = len(join_window(b"", 0, 0, window.kind == "SESSION"))
        return [partition_for(key[:-bounds], count) if key else randrange(count) for key in keys]

    def _letter(self, written: Written, row: int, reason: str) -> DeadLetter:
        return DeadLetter(
            source=self._query_id,
            topic=self._layout.sink.name,
            partition=-1,
            offset=-1,
            timestamp=written.timestamps[row],
            key=written.keys[row],
            raw=written.values[row],
            reason=reason,
        )

    def write_dead_letters(self, letters: Sequence[DeadLetter]) -> None:
        if letters:
            encoded = list(map(encode_letter, letters))
            self._writer().send(self._layout.dead_letters, encoded, partition=0)
            self.counts["dead_letters"] += len(letters)

    def commit(self, tasks: Sequence[Task], offsets: Offsets, consumer: Consumer) -> Counter[str]:
        """The steps, in order. A crash between any two loses nothing and doubles nothing."""
        self._complete_letters()
        drafts = self.write_changelogs(tasks)
        self.commit_offsets(offsets, consumer)
        self.write_disks(drafts)
        counts, self.counts = self.counts, Counter()
        return counts

    def write_changelogs(self, tasks: Sequence[Task]) -> dict[Changelog, Draft]:
        drafts = {}
        for task in tasks:
            if task.changelog and task.has_changes:
                draft = drafts[task.changelog] = task.changelog.draft(*task.state.take_changes())
                topic, number = task.changelog.partition
                self._writer().send(topic, draft.values, draft.keys, partition=number)
        return drafts

    def commit_offsets(self, offsets: Offsets, consumer: Consumer) -> None:
        # The group's check of the offsets is what stops a worker that has lost its partitions.
        assert offsets, "every transaction carries offsets"
        notes = {partition: self._layout.notes[partition.topic] for partition in offsets}
        positions = {p: Committed(offset, notes[p]) for p, offset in offsets.items()}
        write_positions(self._writer(), self._layout.group, positions)
        self._writer().commit(offsets, consumer, notes)
        self.is_open, self._last_used = False, time.monotonic()

    def write_disks(self, drafts: Mapping[Changelog, Draft]) -> None:
        assert self._producer is not None
        written = self._producer.flush()
        for changelog, draft in drafts.items():
            changelog.apply(draft, written.get(changelog.partition, 0))

    def rest(self) -> None:
        """Lets go of a producer that has been idle, with its threads and connections."""
        if not self.is_open and time.monotonic() - self._last_used > _IDLE_SECONDS:
            self.close()

    def close(self) -> None:
        """Aborts whatever is open."""
        self._originals.close()
        self._refusals.close()
        producer, self._producer = self._producer, None
        if producer:
            producer.close()
