"""The start of a query: a batch of an outside topic becomes records, or dead letters."""

from collections.abc import Callable, Iterable
from itertools import compress, islice

from tailrace.errors import Rejected
from tailrace.log import Batch
from tailrace.plan.logical import nodes
from tailrace.plan.logical.shapes import key_columns, width, window_parts
from tailrace.runtime.code import names, tuple_of
from tailrace.runtime.exchange.senders import TimedSender
from tailrace.runtime.operators.base import SLICE, Record
from tailrace.runtime.operators.chain import Entry
from tailrace.runtime.operators.provenance import Provenance
from tailrace.sources.reader import SourceReader
from tailrace.sources.times import BadTime, clocks_of


def source_entry(scan: nodes.Scan, layout: list[int]) -> Entry:
    """How a chain reads what a `SourceReader` with this layout has decoded."""
    source = scan.source
    key = names("k", len(source.key_fields) + window_parts(source.window))
    columns = names("c", width(scan))
    columns[len(source.columns)] = "time"
    bound = key_columns(scan)
    for index, place in bound.items():
        columns[index] = key[place]
    open_key = [f"{tuple_of(key)} = key or {tuple_of(['None'] * len(key))}"]
    if source.window:
        start = key[len(source.key_fields)]
        end = f"None if key is None else end_of({start})"
        open_key.append(f"end = {key[-1] if source.window.kind == 'SESSION' else end}")
        columns[-2:] = start, "end"
        bound |= dict.fromkeys((len(columns) - 2, len(columns) - 1), 0)
    row = tuple_of(f"c{index}" for index in layout)
    return Entry(scan, columns, [f"{row} = row"], key, open_key, "tuple", frozenset(bound))


class Scanner:
    """`clocked` is given where the records are a stream's, and go to a stage with a watermark."""

    def __init__(
        self,
        reader: SourceReader,
        scan_number: int,
        provenance: Provenance,
        emit: Callable[[Iterable[Record]], None],
        clocked: TimedSender | None,
        *,
        keeps_write_time: bool,
        stops_on_bad_time: bool,
    ) -> None:
        self._reader = reader
        self._scan_number = scan_number
        self._provenance = provenance
        self._emit = emit
        self._clocked = clocked
        self._keeps_write_time = keeps_write_time
        self._stops_on_bad_time = stops_on_bad_time

    def __call__(self, batch: Batch, now: int) -> None:
        """Takes records from one partition."""
        keys, values, times, rejects = self._reader.read(batch)
        causes = self._provenance.causes(batch, self._scan_number, self._keeps_write_time)
        if rejects:
            for index, error in sorted(rejects.items()):
                if self._stops_on_bad_time and isinstance(error, BadTime):
                    raise Rejected(
                        f"{self._reader.source.name}: {error.message}",
                        hint="set ksql.timestamp.throw.on.invalid to false to skip such records",
                    )
                self._provenance.refuse_input(batch, index, error.message)
            good = [index not in rejects for index in range(len(batch))]
            keys, values, times, causes = (
                list(compress(column, good)) for column in (keys, values, times, causes)
            )
        clocked = self._clocked if times else None
        if clocked:
            # Every record that is read moves the clock, whether or not it passes the filters.
            clocks = clocks_of(times, clocked.clock, now)
            clocked.expect(None if clocks is times else causes, clocks)
        records = zip(keys, values, times, causes, strict=True)
        for _ in range(0, len(times), SLICE):
            self._emit(islice(records, SLICE))
        if clocked:
            clocked.advance(clocks[-1], clocks[-1])
