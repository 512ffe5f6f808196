"""Where a new query starts to read."""

from collections.abc import Mapping, Sequence

from tailrace.errors import Rejected
from tailrace.log import Log, Partition
from tailrace.runtime.queries import starts_of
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
    log: Log, sources: Sequence[Source], reset: str | None
) -> dict[Partition, int]:
    """Those of a persistent query. A partition that is left out is read from its beginning."""
    starts = starts_of(log, sources, reset == "earliest" if reset else None)
    return {
        Partition(start.topic, number): offset
        for start in starts
        for number, offset in enumerate(start.offsets)
    }
