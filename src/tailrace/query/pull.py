"""Pull queries: by key or by scan on a table's view, and up to the present end of a stream."""

import math
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing

from tailrace.errors import LimitExceeded
from tailrace.log import Log, partitions_of
from tailrace.log.follower import Follower
from tailrace.query.cursor import Scan, Wait
from tailrace.query.passed_over import ReportingReader
from tailrace.query.selector import Selector
from tailrace.schema import Row
from tailrace.sources.reader import Change
from tailrace.sources.starts import source_topic


class StreamScan(Scan):
    completed_message = "Query Completed"
    limit_message = "Limit Reached"


def stream_history(log: Log, reader: ReportingReader) -> Iterator[list[Change]]:
    """Everything that the stream holds when the first batch is asked for."""
    topic = source_topic(log, reader.source.topic)
    ends = log.ends(partitions_of(topic))
    stops = {partition.number: end for partition, end in ends.items()}
    with closing(Follower(log, log.starts(ends), [topic])) as follower:
        for batch in follower.read_to(ends, patience=math.inf):
            yield [c for c in reader.accepted(batch) if c.offset < stops.get(c.partition, 0)]
    reader.passed_over.refuse_everything()


def selected(
    batches: Iterable[list[Change] | Wait], selector: Selector, timeout: float
) -> Generator[list[Row] | Wait, None, None]:
    started = time.monotonic()
    for changes in batches:
        if isinstance(changes, Wait):
            yield changes
            continue
        for rows in selector.sliced(selector.rows(changes)):
            check_time(started, timeout)
            yield rows


def check_time(started: float, timeout: float) -> None:
    if time.monotonic() - started > timeout:
        raise LimitExceeded(
            f"the pull query ran for more than {timeout:g} s",
            hint="narrow it, or raise ksql.query.pull.timeout.seconds",
        )
