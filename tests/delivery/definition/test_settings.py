"""Each setting of a HaKafka table does what it says, or is refused by name."""

import json
import re
import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient

from tailrace.config.loading import load
from tailrace.delivery.definition.settings import TableSettings
from tailrace.errors import TailraceError
from tailrace.log import Partition
from tests.support.topics import write
from tests.support.waiting import eventually, eventually_equal

SETTINGS = {"macros.index": "3", "macros.shards": "2"}
REQUIRED = {"kafka_topic_list": "t", "kafka_group_name": "g", "kafka_format": "CSV"}


def client_ids(kafka, group):
    admin = AdminClient({"bootstrap.servers": kafka})
    description = admin.describe_consumer_groups([group])[group].result(60)
    return [member.client_id for member in description.members]


def test_defaults_are_as_documented_and_the_server_can_change_four():
    plain = TableSettings(REQUIRED, load({}, environment={})).subscription()
    assert (plain.consumers, plain.block_size, plain.shard, plain.shard_count) == (
        1,
        65536,
        None,
        1,
    )
    assert (plain.flush_interval_ms, plain.poll_timeout_ms, plain.from_latest) == (7500, 500, False)
    assert plain.options == {"max.partition.fetch.bytes": "1048576"}

    names = "stream_flush_interval_ms", "stream_poll_timeout_ms", "kafka_session_timeout_ms"
    server = dict(zip((*names, "kafka_max_partition_fetch_bytes"), (1, 2, 3, 4), strict=True))
    written = REQUIRED | {"kafka_partition_num": 0, "kafka_leader_priority": "{shard}"}
    static = TableSettings(written, load(server, environment={})).subscription()
    assert (static.flush_interval_ms, static.poll_timeout_ms, static.leader_priority) == (1, 2, 1)
    assert static.options["session.timeout.ms"] == "3"
    assert static.options["max.partition.fetch.bytes"] == "4"


REFUSALS = [
    ({"kafka_max_blok_size": 1}, "did you mean kafka_max_block_size?"),
    ({"input_format_skip_unknown_field": 1}, "did you mean input_format_skip_unknown_fields?"),
    ({"max_threads": 1}, "HaKafka has no setting max_threads"),
    ({"kafka_topic_list": None}, "needs the setting kafka_topic_list"),
    ({"kafka_group_name": " "}, "needs the setting kafka_group_name"),
    ({"kafka_format": None}, "needs the setting kafka_format"),
    ({"kafka_format": "JSONEachRoww"}, "did you mean JSONEachRow?"),
    ({"kafka_format": "RawBLOB"}, "needs exactly one column, of type String"),
    ({"kafka_format": "Protobuf"}, "needs kafka_schema"),
    ({"kafka_format": "Protobuf", "kafka_schema": "../version:M"}, "no readable file ../version"),
    ({"kafka_format": "CSV", "format_csv_delimiter": '"'}, "format_csv_delimiter cannot be"),
    ({"kafka_topic_list": "a b"}, "'a b' cannot be the name of a topic"),
    ({"kafka_broker_list": "127.0.0.1:port"}, "is not host:port"),
    ({"kafka_cluster": "nowhere"}, "no connection called nowhere"),
    ({"kafka_cluster": "a", "kafka_broker_list": "127.0.0.1:9092"}, "not both"),
    ({"kafka_row_delimiter": "ab"}, "must be one character"),
    ({"kafka_num_consumers": 1000}, "from 1 to 64"),
    ({"kafka_max_block_size": 1.5}, "must be a whole number"),
    ({"kafka_shard_count": "0"}, "kafka_shard_count must be"),
    ({"kafka_leader_priority": "{replica}"}, "kafka_leader_priority must be"),
    ({"kafka_partition_num": "{indx}"}, "did you mean index?"),
    ({"kafka_auto_offset_reset": "newest"}, "must be earliest or latest"),
    ({"kafka_handle_error_mode": "stream"}, "system.dead_letters"),
    ({"input_format_null_as_default": "maybe"}, "maybe"),
    ({"input_format_record_errors_file_path": "x"}, "it names a file"),
    ({"input_format_csv_use_default_on_bad_values": 1}, "is a dead letter"),
    ({"extra_librdkafka_config": "{"}, "is not JSON"),
    ({"extra_librdkafka_config": "[]"}, "must be a JSON object"),
    ({"extra_librdkafka_config": '{"fetch.min.byte": 1}'}, "fetch.min.byte"),
    ({"extra_librdkafka_config": '{"fetch.min.bytes": "few"}'}, "fetch.min.bytes"),
    *(
        ({"extra_librdkafka_config": json.dumps({option: "x"})}, f"cannot set {option}: {why}")
        for option, why in [
            ("plugin.library.paths", "it loads code"),
            ("ssl.engine.location", "it loads code"),
            ("sasl.kerberos.kinit.cmd", "it runs a command"),
            ("sasl.kerberos.keytab", "it runs a command"),
            ("enable.auto.commit", "it would break exactly-once"),
            ("isolation.level", "it would break exactly-once"),
            ("topic.auto.offset.reset", "use kafka_auto_offset_reset"),
            ("group.id", "use kafka_group_name"),
        ]
    ),
]


def test_a_setting_that_cannot_work_is_refused_by_name(own_line):
    for settings, reason in REFUSALS:
        with pytest.raises(TailraceError, match=re.escape(reason)):
            own_line.create_source(**settings)
    assert own_line.sql("SHOW TABLES") == []


def test_secrets_are_masked(own_line):
    extra = '{"ssl.key.password": "hunter2", "fetch.min.bytes": 1, "enable.auto.commit": false}'
    own_line.create_source(extra_librdkafka_config=extra, kafka_sasl_password="hunter2")
    [(shown,)] = own_line.sql("SHOW CREATE TABLE source")
    assert "hunter2" not in shown
    assert '"ssl.key.password": "[HIDDEN]", "fetch.min.bytes": 1' in shown


def test_a_named_connection_gives_the_brokers_and_their_options(line, kafka):
    connections = line.plant.config.ingestion.connections
    connections.update({"east.bootstrap.servers": kafka, "east.client.id": "from-east"})
    line.create(kafka_broker_list=None, kafka_cluster="east")
    line.send_ids([1])
    line.expect_ids([1])
    assert client_ids(kafka, line.group) == ["from-east"]


def test_consumers_share_the_partitions_of_several_topics(line, kafka, unique):
    second = line.log.create_topic(unique("second"), 2).name
    line.create(
        partitions=2,
        kafka_broker_list=f"{kafka}, {kafka}",
        kafka_topic_list=f"{line.topic}, {second}",
        kafka_num_consumers=2,
        extra_librdkafka_config='{"client.id": "mine"}',
    )
    eventually_equal(lambda: client_ids(kafka, line.group), ["mine", "mine"])
    for id, (topic, partition) in enumerate((t, p) for t in (line.topic, second) for p in (0, 1)):
        write(line.log, topic, [b'{"id":%d}' % id], partition=partition)
    line.expect_ids(range(4))
    line.expect_status("length(assigned_partitions)", 4)


def test_static_assignment_takes_its_shards_partitions_and_new_ones(line, kafka):
    line.create(
        partitions=4,
        kafka_partition_num="{index}",
        kafka_shard_count="{shards}",
        kafka_num_consumers=2,
        kafka_auto_offset_reset="latest",
    )
    line.expect_status("assigned_partitions", [f"{line.topic}:{p}" for p in (1, 3)])
    line.log.add_partitions(line.topic, 6)
    for partition in range(6):
        line.send_ids([partition] * (partition + 1), partition=partition)
    line.expect_ids([1] * 2 + [3] * 4 + [5] * 6)
    by_consumer = "consumer, sum(rows) OVER (PARTITION BY consumer)"
    eventually_equal(lambda: set(line.events(by_consumer)), {(0, 8), (1, 4)})
    assert client_ids(kafka, line.group) == []


def test_a_group_picks_up_new_partitions(line):
    line.create()
    line.expect_status("length(assigned_partitions)", 1)
    line.log.add_partitions(line.topic, 2)
    line.send_ids([1], partition=1)
    line.expect_ids([1])


@pytest.mark.parametrize(("policy", "ids"), [(None, [1, 2]), ("earliest", [1, 2]), ("latest", [2])])
def test_the_starting_point_is_fixed_when_the_table_is_created(line, policy, ids):
    line.log.create_topic(line.topic, 1)
    line.send_ids([1])
    line.create_source(kafka_auto_offset_reset=policy)
    line.send_ids([2])
    line.create_target()
    line.expect_ids(ids)


def test_a_block_ends_at_its_size_or_at_the_flush_interval(line):
    line.create(kafka_max_block_size=4, stream_flush_interval_ms=3_600_000)
    line.send_ids(range(10))
    line.expect_ids(range(8))
    line.expect_status("lag_messages", 2)
    assert line.events("messages") == [(4,), (4,)]

    # The interval also cuts short a poll that would wait for longer.
    changed = time.monotonic()
    line.sql(
        "ALTER TABLE source MODIFY SETTING stream_flush_interval_ms = 700, stream_poll_timeout_ms = 3000"
    )
    line.expect_ids(range(10))
    assert time.monotonic() - changed >= 0.7


def test_polls_and_fetches_take_their_limits_from_the_table(line, monkeypatch):
    seen = set()
    with closing(line.log.consumer()) as consumer:
        kind = type(consumer)
    create, poll = kind.__init__, kind.poll

    def recording_create(self, options, *rest):
        seen.update(options.items())
        create(self, options, *rest)

    def recording_poll(self, count, timeout):
        seen.add(timeout)
        return poll(self, count, timeout)

    monkeypatch.setattr(kind, "__init__", recording_create)
    monkeypatch.setattr(kind, "poll", recording_poll)
    line.create(
        kafka_partition_num=0,
        stream_poll_timeout_ms=123,
        kafka_session_timeout_ms=400_000,
        kafka_max_partition_fetch_bytes=2048,
    )
    line.send({"id": 1, "larger_than_a_fetch": "x" * 5000})
    line.expect_ids([1])
    assert {0.123, ("session.timeout.ms", "400000"), ("max.partition.fetch.bytes", "2048")} <= seen
    eventually(lambda: line.log.committed(line.group, [Partition(line.topic, 0)]))


def test_clickhouses_own_spellings_are_accepted(own_line):
    own_line.create(
        kafka_flush_interval_ms=10, kafka_skip_broken_messages=5, input_format_allow_errors_num=5
    )
    own_line.send(b"{", {"id": 1})
    own_line.expect_ids([1])
    own_line.expect_letters([(0,)], "offset")
