"""Feeds dead letters through their own feed again, or discards them."""

import threading
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

from tailrace.delivery import newer_rows
from tailrace.delivery.committing.coordination import Positions
from tailrace.delivery.committing.replicated_feed import ReplicatedFeed, ReplicatedReplay
from tailrace.delivery.consuming.block import Block
from tailrace.delivery.consuming.offsets import all_partitions, look_up, source_log
from tailrace.delivery.consuming.stored_letters import pages
from tailrace.delivery.consuming.writer import FeedContext, Writer
from tailrace.delivery.dead_letters import VISIBLE, Letter, owned_by, with_cause
from tailrace.delivery.definition.settings import Subscription
from tailrace.errors import NotFound, Rejected, did_you_mean
from tailrace.log import Batch, Log, Partition
from tailrace.warehouse.staging.stage import Stage


class Replayed(NamedTuple):
    landed: int
    failed: int
    """These stay, with their new reasons."""


def replay(
    context: FeedContext, halted: threading.Event, own_log: Log, cause: str | None
) -> Replayed:
    name = context.spec.feed.name
    if context.spec.graph.mirrored_key:
        raise Rejected(
            f"{name} mirrors a table, so an old record could overwrite a newer one",
            hint=f"SYSTEM RESET CONSUME OFFSET {name} TO EARLIEST reads the whole table again",
        )
    if not context.spec.has_targets:
        raise Rejected(f"{name} has no view, so its dead letters have nowhere to go")
    if routed := [table for table in context.spec.graph.routed if table.unique]:
        raise Rejected(
            f"an old message could overwrite a newer row of {routed[0].name} on another shard",
            hint="produce the messages again, and discard their letters",
        )
    positions = context.committer.stored()
    if isinstance(context.committer, ReplicatedFeed):
        context.committer.require_replayable()
        context = replace(context, committer=ReplicatedReplay(context.committer, name=str(name)))
    page: list[Letter] = []

    def outcomes(block: Block, span: range) -> list[Letter]:
        reasons = block.reading.failures
        return [
            page[at]._replace(reason=reasons.get(at), attempts=page[at].attempts + 1) for at in span
        ]

    def conflict(stage: Stage, span: range) -> str | None:
        return newer.conflict(stage.copies, min(page[at].failed_ms or 0 for at in span))

    unique = [table for table in context.spec.graph.stored if table.unique]
    new_block, tried, failed = context.blocks(context.spec.open_reader()), 0, 0
    with (
        context.warehouse.store.connect(newer_rows.SETTINGS) as connection,
        closing(Writer(context, halted, None, outcomes, conflict if unique else None)) as writer,
    ):
        context.committer.settle()
        newer = newer_rows.NewerRows(connection, unique)
        wanted = f"{owned_by(context.spec.letter_owner)} AND {with_cause(cause)}"
        for letters in pages(connection, str(name), wanted):
            page = _not_to_be_read_again(letters, positions, context.spec.subscription, own_log)
            block = new_block()
            block.add(Batch.of([letter.record for letter in page]))
            writer.land(block)
            tried += len(page)
            failed += len(block.reading.failures)
    return Replayed(tried - failed, failed)


def _not_to_be_read_again(
    letters: list[Letter], positions: Positions, subscription: Subscription, own_log: Log
) -> list[Letter]:
    """After a reset or a new import, the feed itself lands the messages that lie ahead of it."""
    places = [(Partition(*letter.record[:2]), letter.record.offset) for letter in letters]
    ahead = {p for p, offset in places if p in positions and offset >= positions[p].offset}
    if not ahead:
        return letters
    with source_log(subscription, own_log) as log:
        existing = ahead.intersection(all_partitions(look_up(log, subscription)))
        starts, ends = log.starts(existing), log.ends(existing)
    unread = {p: range(max(starts[p], positions[p].offset), ends[p]) for p in existing}
    pairs = zip(letters, places, strict=True)
    return [letter for letter, (p, offset) in pairs if offset not in unread.get(p, ())]


def discard(
    context: FeedContext, halted: threading.Event, names: Sequence[str], cause: str | None
) -> None:
    """Removes the letters of the first name that has any, through the feed that stores letters."""
    with context.warehouse.store.connect() as connection:
        known = [name for (name,) in connection.rows(f"SELECT DISTINCT source FROM {VISIBLE.sql}")]
        if (source := next((name for name in names if name in known), None)) is None:
            raise NotFound(f"{names[0]} has no dead letters", hint=did_you_mean(names[0], known))
        if isinstance(context.committer, ReplicatedFeed):
            context = replace(context, committer=ReplicatedReplay(context.committer, name=source))
        new_block = context.blocks(context.spec.open_reader())
        removals: list[Letter] = []
        with closing(Writer(context, halted, None, lambda *_: removals)) as writer:
            for page in pages(connection, source, with_cause(cause)):
                removals[:] = [letter.removal() for letter in page]
                writer.land(new_block())
