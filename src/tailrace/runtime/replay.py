"""Runs a query over a whole input that is known in advance, the same way on every run."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence

from tailrace.log import Batch, Partition, Record
from tailrace.plan.logical import nodes
from tailrace.plan.physical.stages import PhysicalPlan
from tailrace.runtime.exchange.ends import End
from tailrace.runtime.local import LocalQuery, LookUp
from tailrace.runtime.operators.base import NEVER
from tailrace.runtime.operators.joins.stream_table import HISTORY_MS
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.processor import Environment
from tailrace.sources.reader import SourceReader
from tailrace.sources.times import clocks_of


def replay(
    plan: PhysicalPlan, env: Environment, records: Sequence[Record], *, starts_empty: bool = False
) -> Iterator[Outbox]:
    """Runs a query over a whole input, a record at a time. At the end, every partition is quiet.

    With `starts_empty`, the query takes a step before the first record is written.
    """
    topics = {source.topic for source in plan.sources}
    records = [record for record in records if record.topic in topics]
    positions = dict.fromkeys(map(_partition, records), 0)
    query = LocalQuery(plan, env, positions)

    def ends(quiet_ms: int) -> LookUp:
        return lambda partitions: {p: End(positions[p], quiet_ms) for p in partitions}

    if starts_empty:
        yield query.feed(Batch(), positions, positions, ends(0), watch=False)
    for record, next_clocks in _in_merged_order(plan, env, records):
        for partition, clock in next_clocks.items():
            query.foresee(partition, clock)
        positions[_partition(record)] = record.offset + 1
        yield query.feed(Batch.of([record]), positions, positions, ends(0), watch=False)
    yield query.feed(Batch(), positions, positions, ends(NEVER))


def _in_merged_order(
    plan: PhysicalPlan, env: Environment, records: Sequence[Record]
) -> Iterator[tuple[Record, dict[Partition, int]]]:
    """Each record, with the clock that the next record of each stream partition will bring.

    The order is the one given, except that a record which may be late waits for the earlier ones of
    other partitions. So it meets the same watermark as in a query that finds them in its topics.
    """
    times = _stream_times(plan, env, records) if plan.has_watermark else {}
    grace = min(map(_grace, plan.steps))
    waiting: dict[Partition, deque[tuple[int, Record]]] = {p: deque() for p in times}
    for place, record in enumerate(records):
        if (partition := _partition(record)) not in times:
            yield record, {}
            continue
        waiting[partition].append((place, record))
        while clocks := {p: rest[0][1] for p, rest in times.items() if rest}:
            safe = {p: max(times[p][0][0] + grace, min(clocks.values())) for p in clocks}
            if not (ready := [p for p in clocks if waiting[p] and clocks[p] <= safe[p]]):
                break
            first = min(ready, key=lambda p: waiting[p][0][0])
            times[first].popleft()
            yield waiting[first].popleft()[1], clocks


def _grace(step: nodes.Step) -> int:
    """How far out of order a record may be, and certainly not be late for this step."""
    match step:
        case (
            nodes.Aggregate(window=nodes.Window() as span)
            | nodes.Join(within=nodes.Within() as span)
        ):
            return span.grace
    return HISTORY_MS if nodes.needs_watermark(step) else NEVER


def _stream_times(
    plan: PhysicalPlan, env: Environment, records: Sequence[Record]
) -> dict[Partition, deque[tuple[int, int]]]:
    """The time and the clock of each record.

    A topic that is read in two ways is left out, since each way has a clock of its own.
    """
    ways = Counter(source.topic for source in set(plan.sources))
    readers = {
        source.topic: SourceReader(source, env.schemas, ())
        for source in plan.sources
        if source.kind == "STREAM" and ways[source.topic] == 1
    }
    found = {}
    for partition, batch in Batch.of(records).by_partition().items():
        if reader := readers.get(partition.topic):
            _, _, times, rejects = reader.read(batch)
            times = [-1 if index in rejects else time for index, time in enumerate(times)]
            clocks = clocks_of(times, -1, env.wall_clock())
            found[partition] = deque(zip(times, clocks, strict=True))
    return found


def _partition(record: Record) -> Partition:
    return Partition(record.topic, record.partition)
