"""The C module and the plain client move the same records."""

import os
import sys
from contextlib import closing

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tailrace.errors import LimitExceeded
from tailrace.log import Partition, Record, open_brokers
from tailrace.log.kafka import native
from tests.support.topics import read_to, values

BUILT = native.module
BYTES = st.none() | st.binary(max_size=12)
HEADERS = st.lists(st.tuples(st.text("aé☃", max_size=3), BYTES), max_size=2)


@pytest.fixture(params=["native", "plain"])
def log(kafka, request, monkeypatch):
    if request.param == "native" and not BUILT:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("the C module was not built")
    monkeypatch.setattr(native, "module", BUILT if request.param == "native" else None)
    with closing(open_brokers(kafka)) as opened:
        yield opened


def test_every_column_is_read_as_it_was_written(log, unique, keep):
    topic = log.create_topic(unique(), 2).name
    producer, consumer = (
        keep(log.producer(unique())),
        keep(log.consumer(options={"fetch.wait.max.ms": "5"})),
    )
    both = [Partition(topic, 0), Partition(topic, 1)]
    consumer.assign(dict.fromkeys(both, 0))
    row = st.tuples(st.integers(0, 1), st.integers(1, 10**12), BYTES, BYTES, HEADERS)

    @settings(max_examples=20, derandomize=True, deadline=None, suppress_health_check=HealthCheck)
    @given(st.lists(row, min_size=1, max_size=20), st.booleans())
    def round_trip(rows, with_headers):
        places, times, keys, sent, headers = zip(*rows, strict=True)
        headers = headers if with_headers else None
        producer.begin()
        producer.send(topic, sent, keys, partition=places, timestamps=times, headers=headers)
        producer.commit()
        records = []
        for batch in read_to(consumer, log.ends(both, uncommitted=True)):
            whole = batch.records()
            places = batch.topics(), batch.partitions(), batch.offsets(), batch.timestamps()
            assert (
                list(map(Record, *places, batch.keys(), batch.values(), batch.headers())) == whole
            )
            assert [batch.record(at) for at in range(-len(batch), len(batch))] == whole * 2
            for partition, part in batch.by_partition().items():
                assert part.records() == [record for record in whole if record[:2] == partition]
            records += whole
        expected = [(*row[:4], (with_headers and row[4]) or ()) for row in rows]
        found = [(record.partition, *record[3:]) for record in records]
        assert sorted(found, key=lambda r: r[0]) == sorted(expected, key=lambda r: r[0])

    round_trip()


def test_more_records_than_the_queue_holds_stay_in_order(log, topic, unique, keep):
    producer = keep(log.producer(unique(), options={"queue.buffering.max.messages": "100"}))
    sent = [b"%d" % n for n in range(1000)]
    producer.begin()
    producer.send(topic, sent)
    producer.commit()
    assert values(log, topic) == sent


def test_a_record_that_is_too_large_is_refused(log, topic, unique, keep):
    producer = keep(log.producer(unique()))
    producer.begin()
    with pytest.raises(LimitExceeded):
        producer.send(topic, [b"small", b"x" * 2_000_000, b"small"])


def test_a_closed_client_is_not_touched(log, topic, only, unique):
    consumer, producer = log.consumer(), log.producer(unique())
    consumer.assign({only: 0})
    producer.begin()
    producer.send(topic, [b"a"])
    producer.commit()
    consumer.close()
    producer.close()
    with pytest.raises(RuntimeError, match="closed"):
        consumer.poll(1, 0)
    with pytest.raises(RuntimeError, match="closed"):
        producer.send(topic, [b"a", b"b"])


def test_a_batch_holds_the_only_references_to_its_records(log, topic, only, unique, keep):
    producer, consumer = keep(log.producer()), keep(log.consumer())
    producer.send(topic, [b"value"], [b"key"], headers=[[("name", b"header")]])
    consumer.assign({only: 0})
    [(*_, key, value, [(_, header)])] = [
        r for b in read_to(consumer, {only: 1}) for r in b.records()
    ]
    lone = bytes(3)
    assert [sys.getrefcount(key), sys.getrefcount(value), sys.getrefcount(header)] == [
        sys.getrefcount(lone)
    ] * 3
