"""A result equals its SELECT on every path, and a record that is in none is a dead letter."""

import json
import time
from collections import Counter
from contextlib import ExitStack, closing
from random import Random

import pytest

from tailrace.config.language import LanguageSettings
from tailrace.functions import load_registry
from tailrace.log import Record
from tailrace.query.cursor import Tombstone
from tailrace.tools.replay.runner import run
from tailrace.tools.replay.scenario import read_scenario
from tests.support.engine import open_client
from tests.support.topics import write
from tests.support.waiting import eventually, eventually_equal

HOUR = 3_600_000
SELECT = "SELECT id, n FROM {} WHERE n % 5 <> 0"
FINAL = "SELECT id, WINDOWSTART AS since, COUNT(*) AS n FROM s WINDOW TUMBLING (SIZE 1 SECOND) GROUP BY id EMIT FINAL"


@pytest.fixture
def client(node_settings):
    settings = {
        "bootstrap.servers": node_settings.bootstrap_servers,
        "ksql.service.id": node_settings.service_id,
        "ksql.output.topic.name.prefix": f"{node_settings.service_id}-",
        "ksql.streams.auto.offset.reset": "earliest",
    }
    with open_client(node_settings.data_dir, settings) as opened:
        opened.prefix = f"{node_settings.service_id}-"
        yield opened


def declared(prefix, partitions):
    return [
        f"CREATE {kind} {name} (id INT {key}, n INT, at BIGINT) WITH (KAFKA_TOPIC='{prefix}{name}', "
        f"FORMAT='JSON', TIMESTAMP='at', PARTITIONS={partitions});"
        for kind, name, key in (("STREAM", "s", "KEY"), ("TABLE", "t", "PRIMARY KEY"))
    ]


class Traffic:
    """Random records for a topic, and what they should come to. Each row has its own `n`."""

    def __init__(self, random, topic, start):
        self.random, self.topic, self.start = random, topic, start
        self.records, self.ends = [], Counter()
        self.good, self.rejected = [], []

    def more(self, count, partitions, is_table):
        """A partition's first record is in order, so that it is not late by being new."""
        fresh = []
        for _ in range(count):
            n, partition = len(self.records), self.random.randrange(partitions)
            kinds = ["late", "ahead", "keyless", "damaged", "untimed", "tombstone", *["plain"] * 9]
            kind = self.random.choice(kinds) if self.ends[partition] else "plain"
            key = None if kind == "keyless" else self.random.randrange(12)
            at = {"late": self.start - 60_000, "ahead": self.start + 5 * HOUR, "untimed": None}
            row = {"n": n, "at": at.get(kind, self.start + 50 * n)}
            value = {"damaged": {"n": "x"}, "tombstone": None}.get(kind, row)
            written = self.start + n + self.random.randrange(30)
            record = Record(self.topic, partition, self.ends[partition], written, key, value)
            bad = ("damaged", "untimed", "keyless" if is_table else "tombstone")
            (self.rejected if kind in bad else self.good).append(record)
            self.ends[partition] += 1
            self.records.append(record)
            fresh.append(record)
        return fresh

    @property
    def stream(self):
        return Counter((r.key, r.value["n"]) for r in self.good if r.value["n"] % 5)

    @property
    def table(self):
        lasts = {(r.key, r.partition): r for r in self.good}.values()
        rows = {r.key: r.value for r in sorted(lasts, key=lambda r: (r.timestamp, r.partition))}
        return Counter((key, row["n"]) for key, row in rows.items() if row and row["n"] % 5)

    def inputs(self):
        return [
            {"topic": r.topic, "partition": r.partition, "key": r.key, "value": r.value, "timestamp": r.timestamp}
            for r in self.records
        ]  # fmt: skip


def send(log, records):
    def encoded(column):
        return [None if each is None else json.dumps(each).encode() for each in column]

    (topic, *_), partitions, _, times, keys, values, _ = zip(*records, strict=True)
    write(log, topic, encoded(values), encoded(keys), partition=partitions, timestamps=times)


def places(records):
    return sorted((r.topic, r.partition, r.offset) for r in records)


def letters(client, source):
    where = f"match(source, '(?i){source}')"
    return sorted(
        client.sql(f"SELECT topic, partition, offset FROM system.dead_letters WHERE {where}")
    )


def folded(rows):
    """What a client makes of the changes of a table."""
    latest = {row[0]: None if isinstance(row, Tombstone) else tuple(row) for row in rows}
    return Counter(filter(None, latest.values()))


class Pushed:
    def __init__(self, cursor):
        self.cursor, self._rows = cursor, []

    def rows(self):
        while batch := self.cursor.fetch():
            self._rows += batch
        return self._rows


def replayed(prefix, partitions, statements, inputs):
    scenario = {"statements": declared(prefix, partitions) + statements, "inputs": inputs}
    answer = run(read_scenario(json.dumps(scenario).encode()), LanguageSettings(), load_registry())
    assert "error" not in answer, answer
    return answer


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(n, marks=pytest.mark.soak) for n in range(2, 9))]
)
def test_every_path_gives_the_same_rows_as_partitions_are_added(client, seed):
    random, log, start = Random(seed), client.engine.log, int(time.time() * 1000) - HOUR
    s, t = (Traffic(random, client.prefix + name, start) for name in "st")
    # The topic that a CREATE TABLE makes is compacted, and would refuse a record with no key.
    log.create_topic(t.topic, 2)
    persistent = [
        f"CREATE STREAM s_kept AS {SELECT.format('s')};",
        f"CREATE TABLE t_kept AS {SELECT.format('t')};",
    ]
    client.sql("".join(declared(client.prefix, 2) + persistent))
    client.sql(f"""
        CREATE TABLE s_rows (id Nullable(Int32), n Int32) ENGINE = HaMergeTree ORDER BY n;
        CREATE TABLE t_rows (id Int32, n Int32) ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
        CREATE MATERIALIZED VIEW s_view TO s_rows AS {SELECT.format("streams.s")};
        CREATE MATERIALIZED VIEW t_view TO t_rows AS {SELECT.format("streams.t")};""")
    with ExitStack() as opened:

        def push(name):
            cursor = client.open(f"{SELECT.format(name)} EMIT CHANGES", reset="earliest")
            return Pushed(opened.enter_context(closing(cursor)))

        def check(traffic, name, expected, outcome, pushes):
            for query in (
                f"SELECT id, n FROM {name}_kept",
                SELECT.format(name),
                SELECT.format(f"streams.{name}"),
                f"SELECT id, n FROM {name}_rows",
            ):
                eventually_equal(lambda q=query: Counter(map(tuple, client.sql(q))), expected)
            for pushed in pushes:
                eventually_equal(lambda p=pushed: outcome(p.rows()), expected)
            for reader in (f"{name}_kept", f"{name}_view", f"^{name}$"):
                eventually_equal(lambda r=reader: letters(client, r), places(traffic.rejected))

        pushes = {"s": [], "t": []}
        for partitions in (2, 5):
            for name, traffic in (("s", s), ("t", t)):
                if partitions > 2:
                    log.add_partitions(traffic.topic, partitions)
                send(log, traffic.more(150, partitions, name == "t"))
                pushes[name].append(push(name))
            check(s, "s", s.stream, Counter, pushes["s"])
            check(t, "t", t.table, folded, pushes["t"])

    pulls = [f"{SELECT.format(name)};" for name in "st"]
    answer = replayed(client.prefix, 5, [*persistent, *pulls], s.inputs() + t.inputs())
    outputs = [(o["topic"], o["key"], o["value"] and o["value"]["N"]) for o in answer["outputs"]]
    assert Counter((key, n) for topic, key, n in outputs if topic == "S_KEPT") == s.stream
    changes = {key: n for topic, key, n in outputs if topic == "T_KEPT"}
    assert Counter(row for row in changes.items() if row[1]) == t.table
    for response, expected in zip(answer["responses"][-2:], (s.stream, t.table), strict=True):
        assert (
            Counter(tuple(f["row"]["columns"]) for f in response["query"] if "row" in f) == expected
        )
    assert len(answer["deadLetters"]) == len(s.rejected + t.rejected)


def test_windows_agree_and_late_records_keep_their_bytes(client):
    start = (int(time.time()) - 3600) * 1000
    s = Traffic(Random(7), client.prefix + "s", start)
    client.sql(declared(client.prefix, 4)[0])
    send(client.engine.log, s.more(200, 4, is_table=False))
    last = max(r.value["at"] for r in s.good if r.value["at"] < start + HOUR)
    late = [r for r in s.good if r.value["at"] < start]
    counts = Counter(
        (r.key, r.value["at"] // 1000 * 1000)
        for r in s.good
        if start <= r.value["at"] < last // 1000 * 1000
    )
    expected = Counter((*group, n) for group, n in counts.items())

    client.sql(f"CREATE TABLE final AS {FINAL};")
    with closing(client.open(FINAL, reset="earliest")) as cursor:
        pushed = Pushed(cursor)
        # The last windows close only once the partitions that ended earlier are quiet.
        eventually_equal(lambda: Counter(pushed.rows()), expected)
    eventually_equal(lambda: Counter(client.sql("SELECT id, since, n FROM final")), expected)
    eventually_equal(lambda: letters(client, "final"), places(late + s.rejected))
    eventually_equal(lambda: letters(client, "^s$"), places(late + s.rejected))
    raws = client.sql("SELECT raw FROM system.dead_letters WHERE reason LIKE '%is late%'")
    assert sorted(json.loads(raw)["n"] for (raw,) in raws) == sorted(
        2 * [r.value["n"] for r in late]
    )
    (query_id,) = client.engine.catalog.queries
    status = client.engine.services.supervisor.status
    eventually_equal(
        lambda: (status(query_id).watermark_ms, status(query_id).late_records), (last, len(late))
    )

    answer = replayed(client.prefix, 4, [f"CREATE TABLE final AS {FINAL};"], s.inputs())
    assert Counter((o["key"], *o["value"].values()) for o in answer["outputs"]) == expected
    assert len(answer["deadLetters"]) == len(late + s.rejected)


def test_a_join_as_of_each_record_agrees_and_shows_what_holds_its_watermark(client):
    log, join = client.engine.log, "SELECT s.id, t.n FROM s LEFT JOIN t ON s.id = t.id"
    now = int(time.time() * 1000)
    records = [
        Record(client.prefix + name, 0, 0, now, 1, {"n": n, "at": now - HOUR + at})
        for name, n, at in (("t", 10, 1000), ("t", 20, 3000), ("s", 0, 4000), ("s", 0, 2000))
    ]
    client.sql("".join(declared(client.prefix, 2)))
    send(log, records[:2])
    send(log, records[2:])
    client.sql(f"CREATE STREAM joined AS {join};")
    (query_id,) = client.engine.catalog.queries
    holder = f"{client.prefix}s[1]"
    eventually(
        lambda: client.engine.services.supervisor.status(query_id).watermark_held_by == holder
    )
    eventually_equal(lambda: client.sql("SELECT * FROM joined"), [(1, 20), (1, 10)])
    assert client.sql(f"{join} EMIT CHANGES LIMIT 2") == [(1, 20), (1, 10)]
    inputs = [{"topic": r.topic, "key": r.key, "value": r.value} for r in records]
    answer = replayed(client.prefix, 2, [f"CREATE STREAM joined AS {join};"], inputs)
    assert [output["value"]["T_N"] for output in answer["outputs"]] == [20, 10]
