"""Lands blocks. A message that ClickHouse refuses is found and becomes a dead letter."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from tailrace.delivery import dead_letters
from tailrace.delivery.committing.coordination import Commit, Committer
from tailrace.delivery.consuming.block import Block
from tailrace.delivery.consuming.ddl_lock import DdlLock, Halted
from tailrace.delivery.consuming.search import FailureSearch
from tailrace.delivery.consuming.stored_letters import EarlierLetters
from tailrace.delivery.dead_letters import Letter
from tailrace.delivery.definition.spec import FeedSpec
from tailrace.delivery.reading.reader import Reader
from tailrace.delivery.status import Amounts, Report
from tailrace.errors import BadRecord, LimitExceeded, TailraceError, Unavailable
from tailrace.warehouse.staging.landing import StagedPart
from tailrace.warehouse.staging.loading import Rows
from tailrace.warehouse.staging.script import used_virtuals, wants_tombstones
from tailrace.warehouse.staging.stage import Stage, TooLarge
from tailrace.warehouse.warehouse import Warehouse

_SCREENED = 256
"""In a smaller span, trials are cheap enough, and give ClickHouse's own words."""

Letters = Callable[[Block, range], list[Letter]]
Check = Callable[[Stage, range], str | None]
"""Says why a span that is staged must not land. No other block is written meanwhile."""


@dataclass(frozen=True)
class FeedContext:
    """All that a block needs on its way into one feed's tables."""

    spec: FeedSpec
    warehouse: Warehouse
    ddl_lock: DdlLock
    committer: Committer
    report: Report

    def blocks(self, reader: Reader) -> Callable[[], Block]:
        virtuals, tombstones = used_virtuals(self.spec.graph), wants_tombstones(self.spec.graph)
        return lambda: Block(reader, virtuals, tombstones=tombstones)


class Writer:
    """One thread uses it. After an error, `land` goes on from where it was."""

    def __init__(
        self,
        context: FeedContext,
        halted: threading.Event,
        consumer: int | None,
        letters: Letters | None = None,
        check: Check | None = None,
    ) -> None:
        self._check = check
        self._earlier = EarlierLetters(context.warehouse.store, context.spec)
        self._context = context
        self._halted = halted
        self._consumer = consumer
        self._letters = letters or self._new_letters
        self._stage: Stage | None = None
        self._screened: Block | None = None
        self._expects_failures = False
        """Whether the last block had failures that could be foreseen."""
        self._block: Block | None = None
        self._spans: list[range] = []
        """What is left of the block, last first."""

    def land(self, block: Block) -> None:
        context = self._context
        if block is not self._block:
            self._block, self._spans = block, [range(len(block))]
        source = context.spec.graph.source.name
        context.warehouse.incomplete.check(lambda reads: reads.of_insert(source) if block else ())
        while True:
            alone, lock = context.spec.graph.reads_its_targets, context.ddl_lock
            with lock.exclusive() if self._check else lock.shared(self._halted, alone=alone):
                if self._check and self._halted.is_set():
                    raise Halted
                context.committer.settle()
                if self._spans:
                    self._spans[-1:] = reversed(self._land_or_divide(block, self._spans[-1]))
                    context.committer.settle()
            if not self._spans:
                break
        self._block = self._screened = None
        if self._stage:
            with suppress(TailraceError):
                self._stage.clear()

    def close(self) -> None:
        stage, self._stage = self._stage, None
        if stage:
            stage.close()

    def _land_or_divide(self, block: Block, span: range) -> list[range]:
        """Commits a span, or returns the spans to try in its place."""
        started = time.monotonic()
        if self._expects_failures and self._screened is not block:
            self._refuse_foreseen(block, span)
        letters, sequence = self._letters(block, span), 0
        parts: list[StagedPart] = []
        try:
            rows = block.rows(span)
            if rows.count or letters:
                parts, sequence = self._write(rows, letters)
        except LimitExceeded:
            if len(span) < 2:
                raise
            return _halves(span)
        except BadRecord as error:
            return self._divide(block, span, error)
        if rows.count and self._check and (reason := self._check(self._open_stage(), span)):
            if len(span) > 1:
                return _halves(span)
            block.reading.refuse(span[0], reason)
            return [span]
        after = block.positions_at(span, block.before)
        commit = Commit(parts, block.before, after, self._consumer, sequence=sequence)
        self._context.committer.commit(commit)
        block.before = after
        if span:
            size = block.reading.size * len(span) // len(block)
            dead = sum(letter.reason is not None for letter in letters)
            amounts = Amounts(len(span), rows.count, size, dead)
            self._context.report.block(self._consumer, started, amounts)
        return []

    def _write(self, rows: Rows, letters: list[Letter]) -> tuple[list[StagedPart], int]:
        # The cluster may have gained a shard, or lost one.
        if self._stage and self._stage.shards != self._context.committer.shards():
            self.close()
        stage = self._open_stage()
        if (earlier := self._context.committer.last_sequence()) is not None:
            stage.rank_after(earlier)
        parts = stage.write(rows, dead_letters.rows_of(letters))
        return parts, 0 if earlier is None else stage.last_sequence()

    def _divide(self, block: Block, span: range, error: BadRecord) -> list[range]:
        try:
            self._open_stage().attempt(block.rows(range(0)))
        except BadRecord as always:
            raise Unavailable(always.message) from None
        if len(span) == 1:
            block.reading.refuse(span[0], error.message)
            return [span]
        if self._screened is not block and self._refuse_foreseen(block, span):
            return [span]
        known = len(block.reading.failures)
        searched = span.stop if isinstance(error, TooLarge) else self._search(block, span)
        if searched == span.stop and len(block.reading.failures) == known:
            # The messages fail only together, or only when they are stored.
            return _halves(span)
        return [part for part in (range(span.start, searched), range(searched, span.stop)) if part]

    def _refuse_foreseen(self, block: Block, span: range) -> bool:
        """Says whether it found any."""
        found = {}
        # The messages may fail as they are loaded, or take too much memory together.
        with suppress(BadRecord, LimitExceeded):
            if len(span) >= _SCREENED:
                found = self._open_stage().foresee(block.rows(span))
        messages = block.messages_of_rows(span) if found else span
        for row, reason in found.items():
            if messages[row] not in block.reading.failures:
                block.reading.refuse(messages[row], reason)
        self._screened, self._expects_failures = block, bool(found)
        return bool(found)

    def _search(self, block: Block, span: range) -> int:
        stage = self._open_stage()
        return FailureSearch(block.reading, lambda group: stage.attempt(block.rows(group))).through(
            span
        )

    def _open_stage(self) -> Stage:
        if not self._stage:
            warehouse, graph = self._context.warehouse, self._context.spec.graph
            shards = self._context.committer.shards()
            self._stage = Stage(
                warehouse.store, warehouse.parser, graph, dead_letters.TABLE, shards
            )
        return self._stage

    def _new_letters(self, block: Block, span: range) -> list[Letter]:
        spec = self._context.spec
        source = str(spec.feed.name)
        letters = [
            Letter(source, block.record(at), reason, id=dead_letters.new_id(spec.letter_owner))
            for at, reason in block.failures(span)
        ]
        return letters + [letter.removal() for letter in self._earlier.of(block, span)]


def _halves(span: range) -> list[range]:
    return [span[: len(span) // 2], span[len(span) // 2 :]]
