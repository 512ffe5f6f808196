"""Plans from SQL, and records for them, with no engine or broker."""

from collections import Counter
from dataclasses import dataclass

from tailrace.formats import MemoryRegistry, Side, join_window, open_codec, split_window
from tailrace.functions import load_registry
from tailrace.log import Batch, Partition, Record, Topic
from tailrace.plan.catalog import Catalog
from tailrace.plan.context import Context
from tailrace.plan.definitions import plan_definition
from tailrace.runtime.exchange.ends import QUIET_MS, End
from tailrace.runtime.local import LocalQuery
from tailrace.runtime.processor import Environment
from tailrace.runtime.state import MemoryDisk
from tailrace.sources.reader import SourceReader
from tailrace.sql.parser import parse


@dataclass(frozen=True)
class In:
    """A key of a windowed source, or of a windowed result."""

    key: object
    start: int
    end: int


class _Topics:
    def __init__(self):
        self.known = {}

    def topic(self, name):
        return self.known.get(name)

    def retention_ms(self, name):
        return None


def declare(what, partitions=1, extra=""):
    """Completes `STREAM s (...)` to a statement, on a topic of the source's name."""
    name = what.split()[1]
    return (
        f"CREATE {what} WITH (kafka_topic='{name}', key_format='JSON', value_format='JSON', "
        f"partitions={partitions}{extra});"
    )


class Planned:
    """The last persistent query of some statements.

    A change is (key, row or None, timestamp). A key of one column is written bare.
    """

    def __init__(self, *statements, properties=None):
        self.schemas, self.catalog, topics = MemoryRegistry(), Catalog(), _Topics()
        for text in statements:
            context = Context(
                self.catalog, topics, self.schemas, load_registry(), overrides=properties or {}
            )
            outcome = plan_definition(parse(text), context)
            for new in outcome.topics:
                topics.known[new.name] = Topic(new.name, new.partitions, 1, new.name)
            self.catalog = self.catalog.apply(outcome.change)
        self.plan = list(self.catalog.queries.values())[-1].physical
        self.sink = self.plan.root.target
        self._codecs, self._topics = {}, topics

    def environment(self, coalesce=False, **more):
        return Environment(
            query_id="Q", functions=load_registry(), schemas=self.schemas, coalesce=coalesce, **more
        )

    @property
    def partitions(self):
        return [Partition(s.topic, n) for s in self.plan.sources for n in range(s.partitions)]

    def record(self, name, key, row, time, offset=0, partition=0, headers=()):
        source = self.catalog.sources[name.upper()]
        keys, values = self._codecs_of(source)
        bare = key.key if isinstance(key, In) else key
        data = keys.encode(bare if bare is None or isinstance(bare, tuple) else (bare,))
        if isinstance(key, In):
            data = join_window(data, key.start, key.end, source.window.kind == "SESSION")
        return Record(source.topic, partition, offset, time, data, values.encode(row), headers)

    def records(self, inputs):
        return [self.record(*each, offset=offset) for offset, each in enumerate(inputs)]

    def changes(self, records):
        keys, values = self._codecs_of(self.sink)
        changes = []
        for record in records:
            data, bounds = record.key, None
            if self.sink.window:
                data, *bounds = split_window(data, self.sink.window)
            key = keys.decode(data) or None
            key = key[0] if key and len(key) == 1 else key
            changes.append(
                (In(key, *bounds) if bounds else key, values.decode(record.value), record.timestamp)
            )
        return changes

    def rows(self, records, names, convert=tuple):
        """What a query on the sink would read of it, with how often each row is there."""
        changes, rejects = SourceReader(self.sink, self.schemas).changes(Batch.of(records))
        assert not rejects
        if self.sink.kind == "TABLE":
            changes = {change.key: change for change in changes}.values()
        places = [[c.name for c in self.sink.columns].index(name.upper()) for name in names]
        return Counter(convert(c.row[i] for i in places) for c in changes if not c.deleted)

    def _codecs_of(self, source):
        if source.name not in self._codecs:
            sides = Side.key_of(source), Side.value_of(source)
            self._codecs[source.name] = [open_codec(side, self.schemas) for side in sides]
        return self._codecs[source.name]


class Local:
    """A query in one thread. Each call reads its records, which are then all that is written.

    Another that is given the same `disks` goes on from where this one is.
    """

    def __init__(self, planned, disks=None, **environment):
        self.planned, disks = planned, {} if disks is None else disks
        self._positions = dict.fromkeys(planned.partitions, 0)
        self.query = LocalQuery(
            planned.plan,
            planned.environment(**environment),
            self._positions,
            lambda stage, number: disks.setdefault((stage.id, number), MemoryDisk()),
        )

    def feed(self, records=(), quiet=(), quiet_ms=QUIET_MS):
        """`quiet` has the partitions that the brokers would call so, or is True for all."""
        positions = self._positions
        for record in records:
            partition = Partition(record.topic, record.partition)
            positions[partition] = positions.get(partition, 0) + 1

        def look_up(partitions):
            still = partitions if quiet is True else quiet
            return {p: End(positions[p], quiet_ms if p in still else 0) for p in partitions}

        return self.query.feed(Batch.of(records), positions, positions, look_up)

    def changes(self, records=(), **quiet):
        return self.planned.changes(self.feed(records, **quiet).records("out"))


def final_table(changes):
    return {key: row for key, row in {key: row for key, row, _ in changes}.items() if row}
