"""Where a new query starts to read."""

from collections.abc import Mapping, Sequence

from msgspec import Struct

from tailrace.errors import NotFound, Rejected
from tailrace.log import Log, Partition, Topic, partitions_of
from tailrace.schema import Source

RESET_PROPERTIES = ("auto.offset.reset", "ksql.streams.auto.offset.reset")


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
