"""A cluster is backed up under load, loses its definitions, and comes back under a new id."""

from collections import Counter
from contextlib import closing, contextmanager
from itertools import count

import pytest

from tailrace.client.http import HttpTransport
from tailrace.engine.backup.archive import restore, save
from tailrace.errors import Unavailable
from tests.support.replicas import Service, all_show, pipeline, rows, together
from tests.support.traps import arm, has_sprung
from tests.support.waiting import eventually, eventually_equal, repeating

STREAMING = """
SET 'auto.offset.reset' = 'earliest';
CREATE STREAM events (n INT) WITH (KAFKA_TOPIC='{0}', FORMAT='JSON');
CREATE STREAM copied WITH (KAFKA_TOPIC='{0}-copied') AS SELECT n AS `n` FROM events;
CREATE TABLE digits WITH (KAFKA_TOPIC='{0}-digits', VALUE_FORMAT='AVRO') AS
  SELECT `n` % 10 AS digit, COUNT(*) AS c FROM copied GROUP BY `n` % 10;
CREATE TABLE viewed ON CLUSTER default (n UInt64) ENGINE = HaMergeTree ORDER BY n;
CREATE MATERIALIZED VIEW viewing ON CLUSTER default TO viewed AS SELECT n FROM streams.copied;
CREATE TABLE direct ON CLUSTER default (n UInt64) ENGINE = HaMergeTree ORDER BY n;
INSERT INTO direct VALUES (1), (2), (3);
DELETE FROM direct WHERE n = 2;
"""
# Their sources are results, whose copies have other offsets.
JOINS = """
SET 'auto.offset.reset' = 'earliest';
CREATE TABLE names (id INT PRIMARY KEY, name STRING)
  WITH (KAFKA_TOPIC='{0}-names', FORMAT='JSON', PARTITIONS=2);
INSERT INTO names VALUES (0, 'even'), (1, 'odd');
CREATE TABLE loud WITH (KAFKA_TOPIC='{0}-loud') AS SELECT id, UCASE(name) AS name FROM names;
CREATE STREAM named WITH (KAFKA_TOPIC='{0}-named') AS
  SELECT `n` % 2 AS parity, `n`, name FROM copied JOIN loud ON `n` % 2 = id;
CREATE TABLE hourly WITH (KAFKA_TOPIC='{0}-hourly') AS
  SELECT name, COUNT(*) AS c FROM named WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY name;
"""
LANDED = "SELECT count(), uniqExact(n) FROM {}"


def back_up(node, folder):
    with closing(HttpTransport(node.url, None, None, None)) as transport:
        save(transport.backup(), folder)


class Pipelines:
    def __init__(self, service):
        self.topic, self.sent = service.topic(2), 0
        self._service = service
        self._numbers = count()
        first = service.nodes["1a"]
        first.sql(STREAMING.format(self.topic))
        first.sql(pipeline("fed", f"{self.topic}-copied", ", ".join(self._sharding(service))))
        for table in ("viewed", "fed"):
            first.sql(
                f"CREATE TABLE all_{table} ON CLUSTER default AS {table} "
                f"ENGINE = Distributed(default, default, {table})"
            )

    def _sharding(self, service):
        shards = len({name[0] for name in service.nodes})
        return "kafka_partition_num = '{shard}'", f"kafka_shard_count = {shards}"

    def send(self):
        self._service.send(self.topic, [next(self._numbers) for _ in range(50)])
        self.sent += 50

    def check(self, nodes):
        for table in ("all_viewed", "all_fed", "streams.copied"):
            all_show(nodes, LANDED.format(table), [(self.sent, self.sent)])
        digits = sorted(Counter(n % 10 for n in range(self.sent)).items())
        eventually_equal(lambda: sorted(rows(nodes[0], "SELECT digit, c FROM digits")), digits)


@pytest.fixture
def services(tmp_path, kafka, zookeeper):
    @contextmanager
    def named(name):
        with closing(Service(tmp_path / name, kafka, zookeeper)) as service:
            yield service

    with named("old") as old, named("new") as new:
        yield old, new


def back_up_under_load(pipelines, node, folder):
    with repeating(pipelines.send, 0.05):
        eventually(lambda: rows(node, LANDED.format("fed"))[0][0])
        back_up(node, folder)
        # The old service's results then hold records from after the backup.
        sent = pipelines.sent
        eventually(lambda: rows(node, LANDED.format("streams.copied"))[0][0] > sent)


def test_a_new_service_id_undoes_a_drop(services, tmp_path):
    old, new = services
    [node] = old.start("1a")
    pipelines = Pipelines(old)
    back_up_under_load(pipelines, node, tmp_path / "backup")
    node.sql("DROP TABLE digits DELETE TOPIC; DROP TABLE direct ON CLUSTER default;")
    node.kill()

    restored = new.node("1a")
    restore(tmp_path / "backup", restored.data_dir)
    restored.start()
    pipelines.send()
    pipelines.check([restored])
    assert rows(restored, "SELECT n FROM direct ORDER BY n") == [(1,), (3,)]
    copy = f"{pipelines.topic}-copied-{restored.settings['ksql.service.id']}"
    assert f"now go to its copy {copy}" in restored.log


@pytest.mark.soak
def test_shards_come_back_as_of_one_moment_whichever_step_is_killed(services, tmp_path):
    old, new = services
    first, second, other = old.start("1a", "1b", "2a")
    pipelines, backup = Pipelines(old), tmp_path / "backup"
    first.sql(JOINS.format(pipelines.topic))
    eventually_equal(lambda: rows(first, "SELECT COUNT(*) FROM loud"), [(2,)])
    with repeating(pipelines.send, 0.05):
        # The others must let go when the node that takes the backup dies, and so must that one.
        for victim in (first, other):
            arm(victim, "after freeze")
            with pytest.raises(Unavailable):
                back_up(first, backup)
            assert has_sprung(victim, "after freeze")
            victim.kill()
            victim.start()
    pipelines.check([first, second, other])
    back_up_under_load(pipelines, second, backup)
    first.sql("DROP TABLE direct ON CLUSTER default; TERMINATE ALL; DROP TABLE digits;")

    restored = [new.node("1a"), new.node("2a")]
    for node in restored:
        restore(backup, node.data_dir)
    arm(restored[0], "before seeding")
    with pytest.raises(RuntimeError, match="ended with -9"):
        restored[0].start()
    together(*(node.start for node in restored))
    twin = new.node("1c")
    restore(backup, twin.data_dir)
    with pytest.raises(RuntimeError, match="replica a of shard 1 has been restored"):
        twin.start()
    restored += new.start("1b")
    pipelines.send()
    pipelines.check(restored)
    all_show(restored[:1], LANDED.format("streams.named"), [(pipelines.sent, pipelines.sent)])
    all_show(restored[:1], "SELECT SUM(c) FROM hourly", [(pipelines.sent,)])
    restored[0].sql("INSERT INTO direct VALUES (4); DELETE FROM direct WHERE n = 1;")
    all_show(restored[::2], "SELECT n FROM direct ORDER BY n", [(3,), (4,)])
    all_show(restored[2:], LANDED.format("fed"), rows(restored[0], LANDED.format("fed")))

    # Under the old id, the backup stands in for a lost disk.
    old.wipe("2a")
    restore(backup, other.data_dir)
    other.start()
    [(copied, _)] = rows(first, LANDED.format("streams.copied"))
    all_show([other], LANDED.format("all_fed"), [(copied, copied)])
