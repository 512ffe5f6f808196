"""Faults of targets, brokers and topics. None of them loses a message or makes a dead letter."""

import errno
import os
import sqlite3
import tempfile
from contextlib import closing

import pytest

from tailrace.delivery.committing.coordination import Position
from tailrace.delivery.committing.single_node import Journal
from tailrace.errors import Fenced, UnknownVersion
from tailrace.log import Partition, open_brokers
from tailrace.log.kafka import log as kafka_log
from tailrace.warehouse.failures import failure
from tailrace.warehouse.store import Connection
from tests.support.ingestion import Line
from tests.support.servers import Server
from tests.support.waiting import eventually


def test_a_target_with_too_many_parts_holds_the_block_until_it_has_room(line):
    line.create_source(kafka_max_block_size=1)
    line.create_target(engine="HaMergeTree ORDER BY id SETTINGS parts_to_throw_insert = 2")
    line.sql("SYSTEM STOP MERGES target")
    line.send_ids([1, 2, 3])
    line.expect_error("Too many parts")
    line.expect_ids([1, 2])
    line.expect_status("lag_messages", 1)
    assert "Too many parts" in line.events("error", "ERROR")[0][0]

    line.sql("SYSTEM START MERGES target")
    line.sql("OPTIMIZE TABLE target FINAL")
    line.expect_ids([1, 2, 3])
    line.expect_status("last_exception", "")
    assert line.letters() == []


@pytest.mark.parametrize("step", ["INSERT INTO", "link", "ATTACH PART"])
def test_a_full_disk_at_any_step_is_waited_out(line, monkeypatch, step):
    execute = Connection.execute

    def without_space(self, sql):
        if step in sql and "FROM INFILE" not in sql:
            raise failure("NOT_ENOUGH_SPACE", "No space left on device")
        return execute(self, sql)

    def no_space(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    line.create()
    with monkeypatch.context() as patch:
        patch.setattr(
            *((os, "link", no_space) if step == "link" else (Connection, "execute", without_space))
        )
        patch.setattr(tempfile, "TemporaryFile", no_space)
        line.send_ids([1, 2])
        line.expect_error("No space left on device")
        assert line.sql("SELECT * FROM target") == []
    line.send_ids([3])
    line.expect_ids([1, 2, 3])
    assert line.letters() == []
    with line.plant.warehouse.store.connect() as connection:
        assert connection.rows("SELECT name FROM system.detached_parts") == []


def test_a_view_that_fails_whatever_the_message_is_an_error_and_no_dead_letter(own_line):
    line = own_line
    line.sql("CREATE TABLE wanted (id Int32) ENGINE = MergeTree ORDER BY id AS SELECT 1")
    line.create_source()
    line.create_target(select="SELECT id FROM source WHERE id IN (SELECT id FROM wanted)")
    line.send_ids([1, 2])
    line.expect_ids([1])
    with line.plant.warehouse.store.connect() as connection:
        connection.execute(f"DETACH TABLE {line.database}.wanted SYNC")
        line.send_ids([1])
        line.expect_error("wanted")
        connection.execute(f"ATTACH TABLE {line.database}.wanted")
    line.expect_ids([1, 1])
    assert line.letters() == []


def test_a_block_that_spans_too_many_partitions_is_split(own_line, monkeypatch):
    line = own_line
    settings = "tailrace.warehouse.staging.stage._SETTINGS"
    monkeypatch.setattr(settings, {"max_partitions_per_insert_block": 3})
    line.create_source()
    line.send_ids(range(10))
    line.send([{"id": id} for id in range(10, 14)])
    line.create_target(engine="HaMergeTree PARTITION BY id ORDER BY id")
    line.expect_ids(range(10))
    line.expect_letters([(10, 1)], "offset, reason LIKE '%Too many partitions%'")


@pytest.mark.soak
def test_a_broker_that_is_down_is_shown_and_waited_for(plant, unique, tmp_path, monkeypatch):
    with (
        Server("kafka", tmp_path / "kafka") as broker,
        closing(open_brokers(broker.address)) as log,
        closing(Line(plant, unique, log, broker.address)) as line,
    ):
        line.create()
        line.send_ids([1])
        line.expect_ids([1])
        with monkeypatch.context() as patch:
            patch.setattr(kafka_log, "REQUEST_SECONDS", 1.0)
            broker.stop()
            line.expect_error(f"check the brokers at {broker.address}")
        broker.start()
        line.send_ids([2])
        line.expect_ids([1, 2])
        line.expect_status("last_exception", "")


def test_a_topic_that_does_not_exist_yet_is_read_from_its_beginning(line):
    line.create(partitions=0, kafka_auto_offset_reset="latest")
    line.expect_error(f"topic {line.topic} does not exist")
    assert line.log.topic(line.topic) is None
    line.log.create_topic(line.topic, 1)
    line.send_ids([1])
    line.expect_ids([1])


@pytest.mark.parametrize("stopped", [False, True])
def test_a_recreated_topic_is_reported_and_read_by_the_policy(line, stopped):
    line.create(kafka_partition_num=0)
    line.send_ids([1, 2])
    line.expect_ids([1, 2])
    line.sql(f"SYSTEM {'STOP' if stopped else 'START'} CONSUME source")
    line.log.delete_topic(line.topic)
    line.log.create_topic(line.topic, 1)
    line.send_ids([3, 4, 5])
    line.sql("SYSTEM START CONSUME source")
    line.expect_ids([1, 2, 3, 4, 5])
    [(gap,)] = line.events("error", "GAP")
    assert "was deleted and recreated" in gap
    assert "partition 0 from offset 2" in gap
    line.expect_error("was deleted and recreated")


@pytest.mark.parametrize(("policy", "ids"), [("earliest", [0, 4, 5, 6]), ("latest", [0, 6])])
def test_offsets_lost_to_retention_are_reported_and_the_policy_applies(line, policy, ids):
    line.create(kafka_auto_offset_reset=policy)
    line.send_ids([0])
    line.expect_ids([0])
    line.sql("SYSTEM STOP CONSUME source")
    line.send_ids(range(1, 6))
    line.log.purge({Partition(line.topic, 0): 4})
    line.sql("SYSTEM START CONSUME source")
    line.expect_error("partition 0: offsets 1 to 3 were deleted before they were read")
    line.send_ids([6])
    line.expect_ids(ids)


def test_aborted_records_never_land_and_markers_are_no_lag(line, unique):
    line.create()
    with closing(line.log.producer(unique("writer"))) as producer:
        for id in range(1, 5):
            producer.begin()
            producer.send(line.topic, [b'{"id":%d}' % id])
            producer.flush()
            producer.commit() if id % 2 else producer.abort()
    line.expect_ids([1, 3])
    partition = Partition(line.topic, 0)
    eventually(lambda: line.log.committed(line.group, [partition]).get(partition, [0])[0] == 8)
    assert (line.status("lag_messages"), line.status("last_exception")) == (0, "")
    line.expect_ids([1, 3])


def test_a_commit_from_offsets_that_have_moved_is_fenced(tmp_path):
    start, first, second = ({Partition("t", 0): Position("id", n)} for n in (0, 5, 7))
    with closing(Journal(tmp_path / "journal")) as journal:
        journal.commit("feed", {}, start, [], [])
        journal.commit("feed", start, first, [("table", "a")], [])
        with pytest.raises(Fenced):
            journal.commit("feed", start, second, [("table", "b")], ["a"])
        assert (journal.positions("feed"), journal.parts()) == (first, [("feed", "table", "a")])


def test_a_journal_of_an_unknown_version_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "journal")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(UnknownVersion, match="format version 99"):
        Journal(tmp_path / "journal")
