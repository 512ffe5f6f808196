"""Where a new query starts to read."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct

from tailrace.errors import NotFound, Rejected
from tailrace.log import Log, Partition, Topic, partitions_of
from tailrace.schema import Source

RESET_PROPERTIES = ("auto.offset.reset", "ksql.streams.auto.offset.reset")

StartAt = Literal["EARLIEST", "LATEST"] | int
"""Where a query reads streams from. A number is a time, in milliseconds."""


class Start(Struct, frozen=True):
    """Where a query begins in one topic. It is fixed when the query is created."""

    topic: str
    identity: str
    offsets: tuple[int, ...]
    """By partition. One that is left out is read from its beginning."""


def offset_reset(properties: Mapping[str, object]) -> str | None:
    """`earliest`, `latest`, or None where nothing says."""
    for name in RESET_PROPERTIES:
        if value := str(properties.get(name) or "").lower():
            if value not in ("earliest", "latest"):
                raise Rejected(f"{name} must be 'earliest' or 'latest', not '{value}'")
            return value
    return None


def starts_of(
    log: Log, sources: Sequence[Source], from_beginning: bool | None
) -> tuple[Start, ...]:
    """With None, tables are read from the beginning and streams from the end, as in ksqlDB."""
    tables = {source.topic for source in sources if source.kind == "TABLE"}
    starts = []
    for name in dict.fromkeys(source.topic for source in sources):
        topic = source_topic(log, name)
        whole = name in tables if from_beginning is None else from_beginning
        # A copy of a database's table needs every event.
        whole |= any(
            s.kind == "TABLE" and s.envelope and s.envelope.topic == name == s.topic
            for s in sources
        )
        # A commit's markers trail it, so the stable end could lie before committed records.
        ends = {} if whole else log.ends(partitions_of(topic), uncommitted=True)
        starts.append(Start(name, topic.identity, tuple(ends[p] for p in sorted(ends))))
    return tuple(starts)


def parse_start_at(text: str) -> StartAt:
    if text.upper() == "EARLIEST":
        return "EARLIEST"
    if text.upper() == "LATEST":
        return "LATEST"
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise Rejected(
            "START_AT must be 'EARLIEST', 'LATEST' or a time such as '2026-01-31T09:30:00Z'"
        ) from None
    moment = moment.replace(tzinfo=moment.tzinfo or UTC)
    if moment > datetime.now(UTC):
        raise Rejected(f"START_AT is in the future: {text}", hint="use 'LATEST'")
    return max(0, round(moment.timestamp() * 1000))


def starts_at(log: Log, sources: Sequence[Source], where: StartAt) -> tuple[Start, ...]:
    """Tables are read whole, wherever the streams start."""
    starts = starts_of(log, sources, True if where == "EARLIEST" else None)
    if isinstance(where, str):
        return starts

    def at_time(start: Start) -> Start:
        partitions = [Partition(start.topic, number) for number in range(len(start.offsets))]
        found = log.offsets_at(partitions, where)
        return Start(start.topic, start.identity, tuple(found[p] for p in partitions))

    return tuple(at_time(start) if start.offsets else start for start in starts)


def source_topic(log: Log, name: str) -> Topic:
    if topic := log.topic(name):
        return topic
    raise NotFound(f"topic {name} does not exist", hint="create it, or drop what reads it")


def starting_offsets(
    log: Log, sources: Sequence[Source], reset: str | None
) -> dict[Partition, int]:
    """Those of a persistent query. A partition that is left out is read from its beginning."""
    starts = starts_of(log, sources, reset == "earliest" if reset else None)
    return {
        Partition(start.topic, number): offset
        for start in starts
        for number, offset in enumerate(start.offsets)
    }
