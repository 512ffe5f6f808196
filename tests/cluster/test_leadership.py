"""Which replica consumes, through hand-overs, crashes and a freeze."""

import os
import signal
import time
from contextlib import closing, suppress

import pytest

from tailrace.errors import Rejected, TailraceError
from tests.support import traps
from tests.support.replicas import all_show, await_leader, feed, pipeline, rows, service, together
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def shard(tmp_path_factory, kafka, zookeeper):
    with service(tmp_path_factory, kafka, zookeeper, "1a", "1b") as running:
        yield running


class Flow:
    """A pipeline that replica a leads, since 9 is less than 10."""

    def __init__(self, shard, name, settings=""):
        self.shard, self.name, self.sent = shard, name, 0
        self.topic = shard.topic(2)
        self.a, self.b = shard.nodes["1a"], shard.nodes["1b"]
        self.a.sql(pipeline(name, self.topic, "kafka_leader_priority = '{rank}'" + settings))
        self.led_by(self.a, self.b)

    def led_by(self, leader, *standbys):
        await_leader(leader, f"{self.name}_in", *standbys)

    def send(self):
        self.shard.send(self.topic, range(self.sent, self.sent + 10))
        self.sent += 10

    def is_whole_on(self, *nodes):
        all_show(nodes, f"SELECT n FROM {self.name} ORDER BY n", [(n,) for n in range(self.sent)])


def test_stop_and_priority_hand_the_lead_over_and_a_tie_does_not(shard):
    flow = Flow(shard, "handed")
    a, b = flow.a, flow.b
    flow.send()
    a.sql("SYSTEM STOP CONSUME handed_in")
    flow.led_by(b, a)
    flow.send()
    a.sql(
        "ALTER TABLE handed_in MODIFY SETTING kafka_leader_priority = '10'; SYSTEM START CONSUME handed_in"
    )
    b.sql("ALTER TABLE handed_in MODIFY SETTING kafka_max_block_size = 3")
    flow.send()
    flow.is_whole_on(a, b)
    assert (feed(a, "handed_in", "is_leader"), feed(b, "handed_in", "is_leader")) == (0, 1)
    b.sql("ALTER TABLE handed_in MODIFY SETTING kafka_leader_priority = '11'")
    flow.led_by(a, b)
    flow.send()
    flow.is_whole_on(a, b)
    b.sql("TRUNCATE TABLE handed; SYSTEM RESET CONSUME OFFSET handed_in TO EARLIEST")
    flow.is_whole_on(a, b)


def test_a_standby_that_takes_over_does_not_wait_for_its_first_block_to_fill(shard):
    flow = Flow(shard, "hurried")
    flow.b.sql("ALTER TABLE hurried_in MODIFY SETTING stream_flush_interval_ms = 600000")
    flow.a.sql("SYSTEM STOP CONSUME hurried_in")
    shard.send(flow.topic, [7])
    all_show([flow.a, flow.b], "SELECT n FROM hurried", [(7,)])


def test_a_block_survives_the_loss_of_the_leaders_disk_and_the_leader_returns(shard):
    flow = Flow(shard, "wiped")
    flow.b.sql("""INSERT INTO wiped VALUES (1000); DELETE FROM wiped WHERE n = 1000 OR n = 0;
        ALTER TABLE wiped ADD COLUMN v Int8""")
    traps.arm(flow.a, "before attach")
    flow.send()
    eventually(lambda: traps.has_sprung(flow.a, "before attach"))
    shard.wipe("1a")
    flow.send()
    flow.led_by(flow.b)
    flow.is_whole_on(flow.b)
    flow.a.start()
    flow.led_by(flow.a, flow.b)
    flow.send()
    flow.is_whole_on(flow.a, flow.b)


@pytest.mark.parametrize(
    "moment", [pytest.param("before commit", marks=pytest.mark.soak), "after offset check"]
)
def test_a_frozen_leader_cannot_commit_when_it_wakes(shard, moment):
    flow = Flow(shard, moment.split()[0], ", kafka_partition_num = 0")
    flow.send()
    flow.is_whole_on(flow.a)
    traps.arm(flow.a, moment, signal.SIGSTOP)
    try:
        flow.send()
        eventually(lambda: traps.has_sprung(flow.a, moment))
        flow.is_whole_on(flow.b)
    finally:
        os.kill(flow.a.process.pid, signal.SIGCONT)
    flow.led_by(flow.a, flow.b)
    flow.send()
    flow.is_whole_on(flow.a, flow.b)


@pytest.mark.parametrize(
    "moment", [pytest.param("after seal", marks=pytest.mark.soak), "after attach"]
)
def test_a_replica_that_dies_in_a_block_lands_it_once(shard, moment):
    a, b = shard.nodes["1a"], shard.nodes["1b"]
    name = moment.split()[1]
    a.sql(
        f"CREATE TABLE {name} ON CLUSTER default (n UInt8) ENGINE = HaMergeTree PARTITION BY n ORDER BY n"
    )
    traps.arm(b, moment)
    a.sql(f"INSERT INTO {name} VALUES (1), (2), (3)")
    eventually(lambda: b.process.poll() is not None)
    b.start().sql(f"SYSTEM SYNC REPLICA {name}")
    assert rows(b, f"SELECT n FROM {name} ORDER BY n") == [(1,), (2,), (3,)]
    assert rows(b, "SELECT name FROM system.detached_parts") == []


def test_letters_that_two_stopped_replicas_replay_at_once_land_once(shard):
    flow = Flow(shard, "mended")
    a, b = flow.a, flow.b
    view = "ALTER TABLE mended_view ON CLUSTER default MODIFY QUERY SELECT n FROM mended_in"
    replay = "SYSTEM REPLAY DEAD LETTERS mended_in"
    letters = "SELECT count() FROM system.dead_letters WHERE source = 'default.mended_in'"
    a.sql(f"{view} WHERE NOT throwIf(n = 3)")
    flow.send()
    all_show([a, b], letters, [(1,)])
    a.sql(f"SYSTEM STOP CONSUME ON CLUSTER default mended_in; {view}")

    def overtaken():
        with pytest.raises(TailraceError, match=r"another replay of default\.mended_in"):
            a.sql(replay)

    def replays_on_the_standby():
        # It is refused for a moment yet, until it has left the election.
        with suppress(Rejected):
            b.sql(replay)
            return True

    def overtake():
        try:
            eventually(lambda: traps.has_sprung(a, "before commit"))
            eventually(replays_on_the_standby)
        finally:
            os.kill(a.process.pid, signal.SIGCONT)

    traps.arm(a, "before commit", signal.SIGSTOP)
    together(overtaken, overtake)
    a.sql(f"{replay}; SYSTEM SYNC REPLICA ON CLUSTER default mended")
    flow.is_whole_on(a, b)
    all_show([a, b], letters, [(0,)])

    a.sql(f"{view} WHERE NOT throwIf(n >= 0); SYSTEM START CONSUME ON CLUSTER default mended_in")
    flow.send()
    all_show([a, b], letters, [(10,)])
    b.sql("SYSTEM DISCARD DEAD LETTERS mended_in")
    all_show([a, b], letters, [(0,)])


def test_a_replica_replays_only_the_letters_of_a_feed_that_it_runs_for_itself(shard):
    a, b, topic = shard.nodes["1a"], shard.nodes["1b"], shard.topic()
    shard.send(topic, [3])
    create = "CREATE TABLE {} ON CLUSTER default (n Int32) ENGINE = MergeTree ORDER BY n"
    a.sql(f"""
        CREATE STREAM numbers (n INT) WITH (KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'JSON');
        {create.format("own")}; {create.format("apart")};
        CREATE TABLE relay ON CLUSTER default (n Int32) ENGINE = MergeTree ORDER BY n;
        CREATE MATERIALIZED VIEW relaying ON CLUSTER default TO own
        AS SELECT n FROM relay WHERE NOT throwIf(n = 3);
        CREATE MATERIALIZED VIEW owning ON CLUSTER default TO relay AS SELECT n FROM streams.numbers;
        CREATE TABLE apart_in ON CLUSTER default (n Int32) ENGINE = HaKafka('/apart/{{replica}}', '{{replica}}')
        SETTINGS kafka_topic_list = '{topic}', kafka_group_name = '{topic}-{{replica}}',
            kafka_format = 'JSONEachRow', stream_flush_interval_ms = 50;
        CREATE MATERIALIZED VIEW parting ON CLUSTER default TO apart
        AS SELECT n FROM apart_in WHERE NOT throwIf(n = 3)""")
    feeds = [
        ("owning", "relaying", "relay", "own"),
        ("apart_in", "parting", "apart_in", "apart"),
    ]
    for name, view, source, table in feeds:
        letters = f"SELECT count() FROM system.dead_letters WHERE source = 'default.{name}'"
        all_show([a, b], letters, [(2,)])
        a.sql(f"""ALTER TABLE {view} ON CLUSTER default MODIFY QUERY SELECT n FROM {source};
            SYSTEM REPLAY DEAD LETTERS {name}""")
        all_show([a, b], letters, [(1,)])
        # A message that is read again takes its letter away.
        b.sql(f"SYSTEM RESET CONSUME OFFSET {name} TO EARLIEST")
        all_show([a, b], letters, [(0,)])
        b.sql(f"SYSTEM REPLAY DEAD LETTERS {name}")
        all_show([a, b], f"SELECT n FROM {table}", [(3,)])


@pytest.mark.soak
@pytest.mark.timeout(1200)
def test_the_lead_does_not_move_in_ten_minutes_of_full_load(shard):
    """Priorities are equal, so a replica that won the lead would keep it."""
    topic, nodes = shard.topic(4), [shard.nodes[name] for name in ("1a", "1b")]
    nodes[0].sql(pipeline("loaded", topic).replace("_ms = 50", "_ms = 500"))
    eventually(lambda: [feed(node, "loaded_in", "is_consuming") for node in nodes].count(1) == 1)
    standby, leader = sorted(nodes, key=lambda node: feed(node, "loaded_in", "is_consuming"))
    values, rounds, end = [b'{"n": %d}' % n for n in range(100_000)], 0, time.monotonic() + 600
    with closing(shard.log.producer()) as producer:
        while time.monotonic() < end:
            # There is always a backlog, and both replicas scan their rows meanwhile.
            while rounds - feed(leader, "loaded_in", "messages") // len(values) < 20:
                producer.send(topic, values, partition=rounds % 4)
                rounds += 1
            for node in nodes:
                node.sql("SELECT sum(cityHash64(n)) FROM (SELECT n FROM loaded LIMIT 5000000)")
            assert [feed(node, "loaded_in", "is_leader") for node in (leader, standby)] == [1, 0]
        producer.flush()
    totals = [(rounds * len(values), rounds * sum(range(len(values))))]
    all_show(nodes, "SELECT count(), sum(n) FROM loaded", totals)
    assert feed(standby, "loaded_in", "messages") == 0
    print(f"{totals[0][0]:,} messages")
