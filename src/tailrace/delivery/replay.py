"""Feeds dead letters through their own feed again. Each leaves the table as its rows land."""

import threading
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from tailrace.delivery import dead_letters
from tailrace.delivery.committing.replicated_feed import ReplicatedFeed, ReplicatedReplay
from tailrace.delivery.consuming.block import Block
from tailrace.delivery.consuming.writer import FeedContext, Writer
from tailrace.delivery.dead_letters import Letter
from tailrace.errors import Rejected
from tailrace.log import Batch, Record
from tailrace.warehouse.names import literal
from tailrace.warehouse.store import Connection

_PAGE_LETTERS = 16_384
_PAGE_BYTES = 32 << 20
_ORDER = "topic, partition, offset, id"


class Replayed(NamedTuple):
    landed: int
    failed: int
    """These stay, with their new reasons."""


def replay(context: FeedContext, halted: threading.Event) -> Replayed:
    name = context.spec.feed.name
    if context.spec.graph.mirrored_key:
        raise Rejected(
            f"{name} mirrors a table, so an old record could overwrite a newer one",
            hint=f"SYSTEM RESET CONSUME OFFSET {name} TO EARLIEST reads the whole table again",
        )
    if not context.spec.has_targets:
        raise Rejected(f"{name} has no view, so its dead letters have nowhere to go")
    if isinstance(context.committer, ReplicatedFeed):
        context = replace(context, committer=ReplicatedReplay(context.committer, context.spec))
    page: list[Letter] = []

    def outcomes(block: Block, span: range) -> list[Letter]:
        reasons = block.reading.failures
        return [
            page[at]._replace(reason=reasons.get(at), attempts=page[at].attempts + 1) for at in span
        ]

    new_block, tried, failed = context.blocks(context.spec.open_reader()), 0, 0
    with (
        context.warehouse.store.connect() as connection,
        closing(Writer(context, halted, None, outcomes)) as writer,
    ):
        context.committer.settle()
        for page in _pages(connection, str(name)):
            block = new_block()
            block.add(Batch.of([letter.record for letter in page]))
            writer.land(block)
            tried += len(page)
            failed += len(block.reading.failures)
    return Replayed(tried - failed, failed)


def _pages(connection: Connection, source: str) -> Iterator[list[Letter]]:
    """The letters that were there at the start, in the order of their offsets."""
    [[now]] = connection.rows("SELECT toUnixTimestamp64Milli(now64())")
    letters = (
        f"FROM {dead_letters.STORED.sql} FINAL WHERE source = {literal(source)} "
        f"AND toUnixTimestamp64Milli(time) <= {now}"
    )
    rest = f"{letters} ORDER BY {_ORDER}"
    while sizes := connection.rows(f"SELECT length(ifNull(raw, '')) {rest} LIMIT {_PAGE_LETTERS}"):
        fitting = sum(total <= _PAGE_BYTES for total in accumulate(int(size) for (size,) in sizes))
        found = connection.rows(
            f"SELECT {_ORDER}, attempts, toUnixTimestamp64Milli(timestamp), hex(key), hex(raw), "
            "header_names, arrayMap(value -> hex(value), header_values) "
            f"{rest} LIMIT {max(1, fitting)}"
        )
        yield [_letter(source, *row) for row in found]
        topic, *numbers = found[-1][:4]
        last = ", ".join([literal(topic), *(str(int(number)) for number in numbers)])
        rest = f"{letters} AND ({_ORDER}) > ({last}) ORDER BY {_ORDER}"


def _letter(
    source: str,
    topic: str,
    partition: int,
    offset: int,
    id: int,
    attempts: int,
    timestamp: int,
    key: str | None,
    raw: str | None,
    names: list[str],
    values: list[str | None],
) -> Letter:
    headers = list(zip(names, map(_bytes, values), strict=True))
    record = Record(
        topic, partition, int(offset), int(timestamp), _bytes(key), _bytes(raw), headers
    )
    return Letter(source, record, "", attempts, int(id))


def _bytes(digits: str | None) -> bytes | None:
    return None if digits is None else bytes.fromhex(digits)
