"""Where a new query starts to read."""

from collections.abc import Iterable, Mapping

from tailrace.errors import Rejected
from tailrace.log import Log, Partition, partitions_of
from tailrace.query.follower import existing_topic
from tailrace.schema import Source

RESET_PROPERTIES = ("auto.offset.reset", "ksql.streams.auto.offset.reset")


def offset_reset(properties: Mapping[str, object]) -> str | None:
    """`earliest`, `latest`, or None where nothing says."""
    for name in RESET_PROPERTIES:
        if value := str(properties.get(name) or "").lower():
            if value not in ("earliest", "latest"):
                raise Rejected(f"{name} must be 'earliest' or 'latest', not '{value}'")
            return value
    return None


def starting_offsets(
    log: Log, sources: Iterable[Source], reset: str | None
) -> dict[Partition, int]:
    """As in ksqlDB: tables from the beginning and streams from the end, unless `reset` says."""
    offsets: dict[Partition, int] = {}
    # Tables come last, so that one is whole even if a stream shares its topic.
    for source in sorted(sources, key=lambda source: source.kind == "TABLE"):
        partitions = partitions_of(existing_topic(log, source.topic))
        from_start = reset == "earliest" if reset else source.kind == "TABLE"
        offsets |= log.starts(partitions) if from_start else log.ends(partitions)
    return offsets
