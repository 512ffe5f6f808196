"""Old commands make way for a snapshot, from which a new node gets the same definitions."""

import shutil
from contextlib import closing

import pytest

from tailrace.engine.backup.archive import archive, restore, save
from tailrace.errors import ConfigError, TailraceError
from tailrace.log import Partition
from tests.support.engine import open_client
from tests.support.replicas import Service, all_show, rows
from tests.support.waiting import eventually, eventually_equal

EVER = 1 << 62
HISTORY = """
CREATE TYPE amount AS INT;
CREATE STREAM s (n amount) WITH (KAFKA_TOPIC='{0}', FORMAT='JSON', PARTITIONS=1);
CREATE TABLE total WITH (KAFKA_TOPIC='{0}-total') AS SELECT COUNT(*) c FROM s;
CREATE VIEW positive AS SELECT n FROM s WHERE n > 0;
CREATE TABLE model ON CLUSTER default (n Int32) ENGINE = MergeTree ORDER BY n;
CREATE TABLE landed ON CLUSTER default AS model;
DROP TABLE model ON CLUSTER default;
CREATE MATERIALIZED VIEW landing ON CLUSTER default TO landed AS SELECT n FROM streams.s;
CREATE TABLE scratch ON CLUSTER default (n Int32) ENGINE = MergeTree ORDER BY n;
CREATE VIEW over_scratch ON CLUSTER default AS SELECT n FROM scratch;
ALTER TABLE scratch ON CLUSTER default ADD COLUMN m Int8;
DROP VIEW over_scratch ON CLUSTER default;
DROP TABLE scratch ON CLUSTER default;
CREATE STREAM gone (n INT) WITH (KAFKA_TOPIC='{0}', FORMAT='JSON'); DROP STREAM gone;
ALTER TABLE landed ON CLUSTER default ADD COLUMN m Int8;
ALTER TABLE landed ON CLUSTER default DELETE WHERE n = 5;
"""
TABLES = "SELECT create_table_query FROM system.tables WHERE database = 'default' ORDER BY name"


def test_a_new_node_starts_from_the_snapshot_and_an_old_copy_is_refused(tmp_path, kafka, unique):
    service = unique("service")
    settings = {"bootstrap.servers": kafka, "ksql.service.id": service}
    topics = [
        Partition(f"_tailrace-{service}-{name}", 0) for name in ("commands", "command-reports")
    ]
    with open_client(tmp_path / "first", settings) as client:
        client.sql("CREATE DATABASE early ON CLUSTER default")
    shutil.copytree(tmp_path / "first", tmp_path / "copy", symlinks=True)
    with open_client(tmp_path / "first", settings) as client:
        client.sql(HISTORY.format(unique("t")))
        with pytest.raises(TailraceError, match="already exists"):
            client.sql("CREATE TABLE landed ON CLUSTER default (x Int8) ENGINE = Log")
        engine = client.engine
        engine.history.shorten(0, least=1)
        assert engine.services.commands.purged() == 0
        engine.history.shorten(EVER, least=1)
        client.sql("CREATE TYPE later AS INT; INSERT INTO s VALUES (1);")
        engine.history.shorten(EVER, least=1)
        starts, ends = engine.log.starts(topics), engine.log.ends(topics)
        assert [ends[each] - starts[each] for each in topics] == [1, 0]
        catalog, tables = engine.catalog, client.sql(TABLES)
    with pytest.raises(ConfigError, match="older than"), open_client(tmp_path / "copy", settings):
        pass
    with open_client(tmp_path / "new", settings) as client:
        assert (client.engine.catalog, client.sql(TABLES)) == (catalog, tables)
        replayed = client.sql("SELECT query FROM system.distributed_ddl_queue ORDER BY entry")
        assert [" ".join(text.split()[:3]) for (text,) in replayed] == [
            "CREATE DATABASE early",
            "CREATE TABLE model",
            "CREATE TABLE landed",
            "DROP TABLE model",
            "CREATE MATERIALIZED VIEW",
            "ALTER TABLE landed",
        ]
        client.sql("INSERT INTO s VALUES (2); CREATE TABLE more ON CLUSTER default AS landed")
        eventually_equal(lambda: client.sql("SELECT n FROM landed ORDER BY n"), [(1,), (2,)])


@pytest.mark.soak
@pytest.mark.parametrize("topics", ["embedded", "kafka"])
def test_a_backup_holds_the_snapshot(tmp_path, kafka, unique, topics):
    def settings():
        on_kafka = {"bootstrap.servers": kafka, "ksql.service.id": unique("service")}
        return on_kafka if topics == "kafka" else {}

    with open_client(tmp_path / "old", settings()) as client:
        client.sql(HISTORY.format(unique("t")) + "INSERT INTO s VALUES (1);")
        client.engine.history.shorten(EVER, least=1)
        assert client.engine.services.commands.purged()
        with client.engine.snapshots.take() as folder:
            save(archive(folder), tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "new")
    with open_client(tmp_path / "new", settings()) as client:
        client.sql("INSERT INTO s VALUES (2); CREATE TABLE more ON CLUSTER default AS landed")
        eventually_equal(lambda: client.sql("SELECT n FROM landed ORDER BY n"), [(1,), (2,)])
        eventually_equal(lambda: client.sql("SELECT c FROM total"), [(2,)])


@pytest.mark.soak
def test_a_stopped_node_is_waited_for_and_a_new_replica_copies_the_rows(tmp_path, kafka, zookeeper):
    with closing(Service(tmp_path, kafka, zookeeper)) as service:
        for name in ("1a", "1b"):
            service.node(name).settings["cluster.replication.retention.ms"] = 2000
        first, second = (node.start() for node in service.nodes.values())
        commands = Partition(f"_tailrace-{first.settings['ksql.service.id']}-commands", 0)
        first.sql("""CREATE TABLE t ON CLUSTER default (n Int32) ENGINE = HaMergeTree ORDER BY n;
            INSERT INTO t SELECT number FROM numbers(10); DELETE FROM t WHERE n = 0;""")
        second.stop()
        first.sql("ALTER TABLE t ADD COLUMN m Int8; DELETE FROM t WHERE n = 1;")
        first.sql("CREATE TYPE x AS INT; DROP TYPE x;" * 60)
        assert service.log.starts([commands])[commands] == 0
        second.start()
        eventually(lambda: service.log.starts([commands])[commands] > 90)
        [third] = service.start("1c")
        all_show([first, second, third], "SELECT count(), sum(m) FROM t", [(8, 0)])
        third.sql("DELETE FROM t WHERE n = 2")
        second.kill()
        assert rows(second.start(), "SHOW TABLES FROM default") == [("t",)]
        all_show([first, second, third], "SELECT min(n) FROM t", [(3,)])
