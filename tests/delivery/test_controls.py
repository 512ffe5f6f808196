"""Peeking, SYSTEM ... CONSUME, ALTER ... MODIFY SETTING, replays and the system tables."""

import time

import pytest

from tailrace.delivery.dead_letters import STORED, create_tables
from tailrace.errors import Rejected
from tailrace.log import Partition
from tests.support.waiting import eventually, eventually_equal


def group_offsets(line):
    committed = line.log.committed(line.group, [Partition(line.topic, 0)])
    return [stored.offset for stored in committed.values()]


def test_a_select_peeks_and_moves_no_offset(line):
    line.create_source("id Int32, name String DEFAULT 'none'")
    line.send({"id": 1, "name": "a"}, b"{", {"id": 2}, {"id": 3}, {"id": 4})
    for _ in range(2):
        peeked = line.sql("SELECT * FROM source LIMIT 3 FORMAT CSVWithNames")
        assert peeked == b'"id","name"\n1,"a"\n2,"none"\n3,"none"\n'
    assert line.sql("SELECT _offset, _topic FROM source WHERE id = 4") == [(4, line.topic)]
    assert group_offsets(line) == []
    assert line.letters() == []
    line.create_target("id Int32, name String")
    line.expect_ids([1, 2, 3, 4])
    assert line.sql("SELECT * FROM source") == []


def test_a_peek_that_can_read_nothing_says_why(own_line):
    own_line.create_source()
    own_line.send({"id": "seven"})
    with pytest.raises(Rejected, match="offset 0: column id: 'seven' does not fit Int32"):
        own_line.sql("SELECT * FROM source")


def test_the_switch_survives_a_restart_and_restart_turns_it_on(line):
    line.create()
    line.send_ids([1])
    line.expect_ids([1])
    line.sql("SYSTEM STOP CONSUME source")
    line.send_ids([2], timestamps=[int(time.time() - 3600) * 1000])
    line.plant.restart()

    line.expect_status("lag_messages", 1)
    eventually(lambda: 3600 <= line.status("lag_seconds") < 4000)
    assert (
        line.status("(consumer_switch, is_consuming, assigned_partitions)::String")
        == "('OFF',0,[])"
    )
    line.expect_ids([1])

    line.sql("SYSTEM RESTART CONSUME source")
    line.expect_ids([1, 2])
    line.expect_status(
        "(consumer_switch, is_leader, is_consuming, assigned_partitions, lag_messages)::String",
        f"('ON',1,1,['{line.topic}:0'],0)",
    )


def test_changing_settings_in_mid_stream_loses_and_doubles_nothing(line):
    line.create(partitions=2, kafka_max_block_size=10)
    line.send_ids(range(300))
    line.send_ids(range(300, 600), partition=1)
    for change in (
        "kafka_num_consumers = 2, kafka_partition_num = 0",
        f"kafka_group_name = '{line.group}_other'",
        "kafka_partition_num = -1, kafka_num_consumers = 1, kafka_max_block_size = 1000",
    ):
        blocks = line.status("blocks")
        eventually(lambda b=blocks: line.status("blocks") > b or line.status("messages") == 600)
        line.sql(f"ALTER TABLE source MODIFY SETTING {change}")
    line.expect_ids(range(600))


def test_a_stopped_table_stays_stopped_and_an_invalid_change_alters_nothing(line):
    line.create()
    line.sql("SYSTEM STOP CONSUME source")
    line.sql("ALTER TABLE source MODIFY SETTING kafka_max_block_size = 7")
    before = line.sql("SHOW CREATE TABLE source")
    with pytest.raises(Rejected, match="kafka_num_consumers must be a whole number"):
        line.sql(
            "ALTER TABLE source MODIFY SETTING kafka_max_block_size = 9, kafka_num_consumers = 0"
        )
    assert line.sql("SHOW CREATE TABLE source") == before
    line.send_ids([1])
    line.expect_status("lag_messages", 1)
    assert (line.status("consumer_switch"), line.status("is_consuming")) == ("OFF", 0)


def test_a_reset_goes_to_the_start_the_end_or_a_time(line):
    line.create()
    now = int(time.time())
    line.send_ids([1, 2, 3], timestamps=[(now - age) * 1000 for age in (300, 200, 100)])
    line.expect_ids([1, 2, 3])
    line.sql("SYSTEM RESET CONSUME OFFSET source TO EARLIEST")
    line.expect_ids([1, 2, 3] * 2)

    moment = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now - 150))
    line.sql(f"SYSTEM RESET CONSUME OFFSET source TO TIMESTAMP '{moment}'")
    line.expect_ids([1, 2, 3] * 2 + [3])

    line.sql("SYSTEM STOP CONSUME source")
    line.send_ids([4])
    line.sql("SYSTEM RESET CONSUME OFFSET source TO LATEST")
    assert (line.status("consumer_switch"), group_offsets(line)) == ("OFF", [4])
    line.send_ids([5])
    line.sql("SYSTEM START CONSUME source")
    line.expect_ids([1, 2, 3] * 2 + [3, 5])


@pytest.mark.parametrize("assignment", [-1, 0])
def test_offsets_are_copied_to_the_group_and_a_new_table_starts_there(line, assignment):
    line.create(kafka_partition_num=assignment)
    line.send_ids([1, 2])
    eventually_equal(lambda: group_offsets(line), [2])
    line.sql("DROP VIEW load")
    line.sql("DROP TABLE source")
    line.send_ids([3])
    line.create_source(kafka_partition_num=assignment, kafka_auto_offset_reset="latest")
    line.sql("CREATE MATERIALIZED VIEW load TO target AS SELECT * FROM source")
    line.expect_ids([1, 2, 3])


def test_tables_in_one_group_share_its_partitions(line):
    line.create(partitions=2)
    line.create_source(name="other", partitions=2)
    line.send_ids([1])
    line.send_ids([2], partition=1)
    line.expect_ids([1, 2])
    line.sql("CREATE MATERIALIZED VIEW load_other TO target AS SELECT * FROM other")
    line.expect_status("length(assigned_partitions)", 1, "other")
    line.send_ids([3])
    line.send_ids([4], partition=1)
    line.expect_ids([1, 2, 3, 4])


def test_a_replay_lands_what_is_now_readable_once_and_keeps_the_rest(line):
    line.create_source("id UInt8")
    line.create_target(
        "id Int32, key String, at Int64", "SELECT id, _key AS key, _offset AS at FROM source"
    )
    line.create_source("id UInt8", name="other", kafka_group_name=f"{line.group}_other")
    line.sql(
        "CREATE MATERIALIZED VIEW others ENGINE = MergeTree ORDER BY id AS SELECT * FROM other"
    )
    line.send({"id": 1}, {"id": 300}, b"\xff", keys=[b"a", b"b", None])
    eventually(lambda: len(line.letters()) == 4)

    line.sql("ALTER TABLE source MODIFY COLUMN id UInt16")
    line.sql("SYSTEM REPLAY DEAD LETTERS source")
    assert line.plant.ingestion.replay(line.database, "source") == (0, 1)

    assert line.sql("SELECT * FROM target ORDER BY id") == [(1, "a", 0), (300, "b", 1)]
    assert line.sql("SELECT * FROM others") == [(1,)]
    source, other = f"{line.database}.source", f"{line.database}.other"
    assert line.letters("source, offset, attempts") == [
        (other, 1, 1),
        (other, 2, 1),
        (source, 2, 3),
    ]
    assert line.letters("DISTINCT hex(raw)")[-1] == ("FF",)


def test_dead_letters_are_kept_for_as_long_as_the_server_says(own_line):
    line = own_line
    line.create()
    line.send(b"?")
    line.expect_letters([(0,)], "offset")
    with line.plant.warehouse.store.connect() as connection:
        old = f"(now() - INTERVAL 3 DAY, '{line.database}.source', 9)"
        connection.execute(f"INSERT INTO {STORED.sql} (time, source, offset) VALUES {old}")
        assert line.letters("offset") == [(0,), (9,)]
        create_tables(connection, 2)
        line.expect_letters([(0,)], "offset")
        create_tables(connection, 0)
        assert "TTL" not in connection.rows(f"SHOW CREATE TABLE {STORED.sql}")[0][0]


def test_the_log_has_a_row_for_each_block(own_line):
    line = own_line
    line.create_source(kafka_max_block_size=3)
    line.send(b'{"id":1}{"id":2}', b'{"id":3}{"id":4}', b"?", b'{"id":5}')
    line.create_target()
    blocks = [(3, 4, 1), (1, 1, 0)]
    eventually_equal(lambda: line.events("messages, rows, dead_letters"), blocks)
    assert line.status("(messages, rows, blocks, dead_letters)::String") == "(4,5,2,1)"


def test_a_control_names_the_nearest_table(own_line):
    own_line.create()
    with pytest.raises(Rejected, match="target is not a HaKafka table"):
        own_line.sql("SYSTEM STOP CONSUME target")
