"""Reads dead letters back from their table."""

from collections.abc import Iterator
from itertools import accumulate

from tailrace.delivery.consuming.block import Block
from tailrace.delivery.dead_letters import STORED, Letter, owned_by, stored_time
from tailrace.delivery.definition.spec import FeedSpec
from tailrace.log import Partition, Record
from tailrace.warehouse.names import literal
from tailrace.warehouse.store import Connection, Store

_PAGE_LETTERS = 16_384
_PAGE_BYTES = 32 << 20
_ORDER = "topic, partition, offset, id"


def pages(connection: Connection, source: str, where: str = "1") -> Iterator[list[Letter]]:
    """The letters that were there at the start, in the order of their offsets."""
    [[now]] = connection.rows("SELECT toUnixTimestamp64Milli(now64())")
    letters = (
        f"FROM {STORED.sql} FINAL WHERE source = {literal(source)} AND ({where}) "
        f"AND toUnixTimestamp64Milli(time) <= {now}"
    )
    rest = f"{letters} ORDER BY {_ORDER}"
    while sizes := connection.rows(f"SELECT length(ifNull(raw, '')) {rest} LIMIT {_PAGE_LETTERS}"):
        fitting = sum(total <= _PAGE_BYTES for total in accumulate(int(size) for (size,) in sizes))
        found = connection.rows(
            f"SELECT {_ORDER}, attempts, toUnixTimestamp64Milli(time), "
            "toUnixTimestamp64Milli(timestamp), hex(key), hex(raw), "
            "header_names, arrayMap(value -> hex(value), header_values) "
            f"{rest} LIMIT {max(1, fitting)}"
        )
        if not found:
            return
        yield [_letter(source, *row) for row in found]
        topic, *numbers = found[-1][:4]
        last = ", ".join([literal(topic), *(str(int(number)) for number in numbers)])
        rest = f"{letters} AND ({_ORDER}) > ({last}) ORDER BY {_ORDER}"


class EarlierLetters:
    """Finds the letters of messages that a feed reads again, as after a reset or a new import.

    They must go as the messages land or fail anew, or a replay would land those a second time.
    """

    def __init__(self, store: Store, spec: FeedSpec) -> None:
        self._store = store
        self._source = str(spec.feed.name)
        self._owned = owned_by(spec.letter_owner)
        self._last: dict[Partition, int] | None = None

    def of(self, block: Block, span: range) -> list[Letter]:
        bounds = [
            f"(topic = {literal(p.topic)} AND partition = {p.number:d} "
            f"AND offset >= {block.before[p].offset:d} AND offset < {block.after[p].offset:d})"
            for p, last in (self._last_offsets() if span else {}).items()
            if p in block.before and block.before[p].offset <= last
        ]
        if not bounds:
            return []
        with self._store.connect({"max_query_size": 1 << 26}) as connection:
            where = f"{self._owned} AND ({' OR '.join(bounds)})"
            found = [each for page in pages(connection, self._source, where) for each in page]
        # In a topic that was created again, the same offset is another message.
        messages = {_identity(block.record(at)) for at in span} if found else set()
        return [letter for letter in found if _identity(letter.record) in messages]

    def _last_offsets(self) -> dict[Partition, int]:
        if self._last is None:
            with self._store.connect() as connection:
                found = connection.rows(
                    f"SELECT topic, partition, max(offset) FROM {STORED.sql} "
                    f"WHERE source = {literal(self._source)} GROUP BY topic, partition"
                )
            self._last = {Partition(topic, number): int(last) for topic, number, last in found}
        return self._last


def _identity(record: Record) -> tuple[object, ...]:
    return *record[:3], stored_time(record.timestamp), record.key, record.value


def _letter(
    source: str,
    topic: str,
    partition: int,
    offset: int,
    id: int,
    attempts: int,
    time: int,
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
    return Letter(source, record, "", attempts, int(id), int(time))


def _bytes(digits: str | None) -> bytes | None:
    return None if digits is None else bytes.fromhex(digits)
