"""The contract for topics and records, on both logs."""

import pytest

from tailrace.errors import LimitExceeded, NotFound, Rejected
from tailrace.log import OffsetOutOfRange, Partition, Record, partition_for
from tests.support.topics import read, read_to, values, write
from tests.support.waiting import eventually, eventually_equal


def take(consumer, count, most=100):
    got = []
    eventually(lambda: got.extend(consumer.poll(most, 0.2).values()) or len(got) >= count)
    return got


def test_a_topic_is_created_once_grows_and_is_new_after_deletion(log, unique):
    name = unique()
    assert log.topic(name) is None
    first = log.create_topic(name, 2)
    assert (first.name, first.partitions, first.replicas) == (name, 2, 1)
    assert log.create_topic(name, 5) == first
    assert first in log.topics()
    log.add_partitions(name, 3)
    assert log.topic(name).partitions == 3
    write(log, name, [b"old"], partition=0)
    log.delete_topic(name)
    log.delete_topic(name)
    assert log.topic(name) is None
    assert log.create_topic(name, 1).identity != first.identity
    assert values(log, name) == []


@pytest.mark.parametrize("name", ["", "..", "a b", "a/b", "é", "x" * 250, "a\0b"])
def test_an_illegal_name_is_refused(log, name):
    with pytest.raises(Rejected, match="cannot be the name of a topic"):
        log.create_topic(name, 1)
    assert log.topic(name) is None


def test_a_topic_tells_only_its_own_retention(log, topic, unique):
    forever = log.create_topic(unique(), 1, config={"retention.ms": "-1"}).name
    assert [log.retention_ms(name) for name in (forever, topic, unique())] == [-1, None, None]


def test_bad_settings_are_refused(log, unique):
    with pytest.raises(Rejected, match="at least one partition"):
        log.create_topic(unique(), 0)
    with pytest.raises(Rejected, match=r"retention\.ms"):
        log.create_topic(unique(), 1, config={"retention.ms": "soon"})


def test_a_missing_topic_is_named_and_not_created(log, unique, keep):
    name = unique()
    with pytest.raises(NotFound, match=name):
        write(log, name, [b"x"])
    with pytest.raises(NotFound, match=name):
        log.ends([Partition(name, 0)])
    consumer = keep(log.consumer(unique()))
    consumer.subscribe([name], lambda partitions: {}, print, print)
    with pytest.raises(NotFound, match=name):
        take(consumer, 1)
    assert log.topic(name) is None


def test_records_come_back_as_they_were_written(log, topic, only):
    headers = [[("a", b"1"), ("a", None)], (), ()]
    ends = write(
        log,
        topic,
        [b"v", None, b""],
        [None, b"k", b""],
        partition=0,
        timestamps=[5, 3, 9],
        headers=headers,
    )
    assert ends == {only: 3}
    assert read(log, topic) == [
        Record(topic, 0, 0, 5, None, b"v", [("a", b"1"), ("a", None)]),
        Record(topic, 0, 1, 3, b"k", None),
        Record(topic, 0, 2, 9, b"", b""),
    ]


def test_columns_agree_with_records(log, unique, keep):
    names = [log.create_topic(unique(), 2).name for _ in range(2)]
    partitions = [Partition(name, number) for name in names for number in range(2)]
    for name, number in partitions:
        write(log, name, [b"a", b"b"], [b"1", b"2"], partition=number, headers=[[("h", b"")], ()])
    consumer = keep(log.consumer())
    consumer.assign(dict.fromkeys(partitions, 0))
    batches = [batch for batch in read_to(consumer, log.ends(partitions)) if batch]
    assert sum(map(len, batches)) == 8
    for batch in batches:
        records = batch.records()
        where = batch.topics(), batch.partitions(), batch.offsets()
        what = batch.timestamps(), batch.keys(), batch.values(), batch.headers()
        assert list(zip(*where, *what, strict=True)) == records
        assert [batch.record(0), batch.record(-1)] == [records[0], records[-1]]
        for partition, part in batch.by_partition().items():
            assert part.records() == [r for r in records if r[:2] == partition]


def test_keys_go_where_the_java_client_puts_them(log, unique):
    # What org.apache.kafka.common.utils.Utils.murmur2 gives for these keys.
    hashes = {b"21": -973932308, b"foobar": -790332482, b"abc": 479470107, b"": 275646681}
    expected = {key: (value & 0x7FFFFFFF) % 7 for key, value in hashes.items()}
    name = log.create_topic(unique(), 7).name
    write(log, name, list(hashes), list(hashes))
    assert {record.key: record.partition for record in read(log, name)} == expected
    assert {key: partition_for(key, 7) for key in hashes} == expected


def test_each_record_can_name_its_partition(log, unique):
    name = log.create_topic(unique(), 3).name
    write(log, name, [b"a", b"b", b"c"], [b"key"] * 3, partition=[2, 0, 2])
    assert [(r.partition, r.value) for r in read(log, name)] == [(0, b"b"), (2, b"a"), (2, b"c")]


def test_a_small_queue_makes_send_wait_and_keeps_the_order(log, topic, keep):
    sent = [b"%d" % number for number in range(10_000)]
    producer = keep(log.producer(options={"queue.buffering.max.messages": "700"}))
    producer.send(topic, sent, timestamps=range(1, 10_001))
    producer.flush()
    assert [(r.timestamp, r.value) for r in read(log, topic)] == list(enumerate(sent, 1))


def test_an_oversized_record_is_refused(log, topic):
    with pytest.raises(LimitExceeded, match=topic):
        write(log, topic, [b"x" * 1_000_001])
    assert values(log, topic) == []


def test_offsets_by_time_and_after_a_purge(log, topic, only):
    write(log, topic, [b"a", b"b", b"c"], timestamps=[10, 30, 20])
    assert [log.offsets_at([only], time)[only] for time in (0, 11, 30, 31)] == [0, 1, 1, 3]
    log.purge({only: 2})
    assert (log.starts([only]), log.ends([only])) == ({only: 2}, {only: 3})
    assert values(log, topic) == [b"c"]


@pytest.mark.parametrize("offset", [0, 9])
def test_a_position_that_does_not_exist_is_reported(log, topic, only, keep, offset):
    write(log, topic, [b"a", b"b"])
    log.purge({only: 1})
    consumer = keep(log.consumer())
    consumer.assign({only: offset})
    with pytest.raises(OffsetOutOfRange) as raised:
        take(consumer, 1)
    assert (raised.value.partition, raised.value.offset) == (only, offset)
    consumer.seek(only, 1)
    assert take(consumer, 1) == [b"b"]


def test_positions_follow_polls_and_seeks(log, topic, only, keep):
    write(log, topic, [b"a", b"b", b"c"])
    consumer = keep(log.consumer())
    consumer.assign({only: 1})
    assert consumer.positions() == {only: 1}
    assert take(consumer, 1, most=1) == [b"b"]
    assert (consumer.positions(), consumer.known_ends()) == ({only: 2}, {only: 3})
    for restart in (lambda: consumer.seek(only, 0), lambda: consumer.assign({only: 0})):
        restart()
        assert consumer.positions() == {only: 0}
        assert take(consumer, 3) == [b"a", b"b", b"c"]
        assert consumer.positions() == {only: 3}


def test_a_pause_holds_records_back_until_resume_or_a_new_assignment(log, topic, only, keep):
    write(log, topic, [b"a", b"b"])
    consumer = keep(log.consumer())
    consumer.assign({only: 0})
    assert take(consumer, 1, most=1) == [b"a"]
    consumer.pause([only])
    assert not consumer.poll(10, 0.2)
    consumer.resume([only])
    assert take(consumer, 1) == [b"b"]
    consumer.pause([only])
    consumer.assign({only: 1})
    assert take(consumer, 1) == [b"b"]
    eventually_equal(consumer.positions, {only: 2})
