"""The contract for transactions and groups, on both logs."""

import pytest

from tailrace.errors import Fenced
from tailrace.log import Committed, partitions_of
from tests.support.topics import read_to, values, write
from tests.support.waiting import eventually, eventually_equal


class Member:
    def __init__(self, log, group, topics, name=None):
        self.consumer = log.consumer(group, member=name, options={"heartbeat.interval.ms": "100"})
        self.close = self.consumer.close
        self.owned = []
        self.seen = []
        self.on_revoke = lambda: None
        self.consumer.subscribe(topics, self._assigned, self._revoked, self._lost)

    def _assigned(self, partitions):
        self.owned = sorted(partitions)
        return dict.fromkeys(partitions, 0)

    def _revoked(self, partitions):
        self.on_revoke()
        self.owned = []

    def _lost(self, partitions):
        self.owned = []

    def poll(self):
        self.seen += self.consumer.poll(100, 0.05).values()
        return self.owned


def test_only_committed_records_are_read(log, topic, only, unique, keep):
    producer = keep(log.producer(unique()))
    for value, end in [(b"a", producer.commit), (b"b", producer.abort), (b"c", producer.commit)]:
        producer.begin()
        producer.send(topic, [value], partition=0)
        producer.flush()
        assert value not in values(log, topic)
        end()
    eventually_equal(lambda: values(log, topic), [b"a", b"c"])
    consumer = keep(log.consumer())
    consumer.assign({only: producer.flush()[only] - 1})
    batches = read_to(consumer, log.ends([only], uncommitted=True))
    assert [value for batch in batches for value in batch.values()] == [b"c"]


def test_offsets_and_notes_commit_with_the_records(log, topic, only, unique, keep):
    group = unique()
    consumer, producer = keep(log.consumer(group)), keep(log.producer(unique()))
    assert log.committed(group, [only]) == {}
    producer.begin()
    producer.send(topic, [b"a"])
    producer.commit({only: 0}, consumer, {only: "row 3"})
    assert log.committed(group, [only]) == {only: Committed(0, "row 3")}
    consumer.commit({only: 1})
    assert log.committed(group, [only]) == {only: Committed(1, "")}
    consumer.close()
    log.delete_group(group)
    log.delete_group(group)
    assert log.committed(group, [only]) == {}


def test_taking_a_transactional_id_fences_its_last_holder(log, topic, unique, keep):
    name = unique()
    old = keep(log.producer(name))
    old.begin()
    old.send(topic, [b"old"])
    old.flush()
    new = keep(log.producer(name))
    with pytest.raises(Fenced):
        old.commit()
    new.begin()
    new.send(topic, [b"new"])
    new.commit()
    eventually_equal(lambda: values(log, topic), [b"new"])


def test_members_share_equal_numbers_of_each_topic(log, unique, keep):
    topics = [log.create_topic(unique(), 3) for _ in range(2)]
    names, group = [topic.name for topic in topics], unique()
    everything = sorted(p for topic in topics for p in partitions_of(topic))
    first = keep(Member(log, group, names, "a"))
    eventually_equal(first.poll, everything)
    second = keep(Member(log, group, names, "b"))
    eventually(lambda: all([first.poll(), second.poll()]))
    assert sorted(first.owned + second.owned) == everything
    assert not {p.number for p in first.owned} & {p.number for p in second.owned}
    second.close()
    eventually_equal(first.poll, everything)
    write(log, names[0], [b"x"], partition=2)
    eventually_equal(lambda: first.poll() and first.seen, [b"x"])


def test_a_member_can_commit_while_its_partitions_are_revoked(log, unique, keep):
    topic, group = log.create_topic(unique(), 2), unique()
    offsets = dict.fromkeys(partitions_of(topic), 7)
    first, producer = keep(Member(log, group, [topic.name])), keep(log.producer(unique()))
    eventually(first.poll)
    first.on_revoke = lambda: (producer.begin(), producer.commit(offsets, first.consumer))
    second = keep(Member(log, group, [topic.name]))
    eventually(lambda: all([first.poll(), second.poll()]))
    assert log.committed(group, offsets) == dict.fromkeys(offsets, Committed(7))


def test_a_replaced_static_member_cannot_commit(log, topic, only, unique, keep):
    group = unique()
    old, producer = keep(Member(log, group, [topic], "a")), keep(log.producer(unique()))
    eventually(old.poll)
    new = keep(Member(log, group, [topic], "a"))
    eventually_equal(new.poll, [only])
    producer.begin()
    producer.send(topic, [b"late"])
    with pytest.raises(Fenced):
        producer.commit({only: 1}, old.consumer)
    producer.abort()
    assert (log.committed(group, [only]), values(log, topic)) == ({}, [])
    with pytest.raises(Fenced):
        eventually(lambda: old.poll() is None)


def test_an_error_in_a_callback_comes_out_of_poll(log, topic, unique, keep):
    def assigned(partitions):
        raise ZeroDivisionError

    consumer = keep(log.consumer(unique()))
    consumer.subscribe([topic], assigned, print, print)
    with pytest.raises(ZeroDivisionError):
        eventually(lambda: consumer.poll(1, 0.1))
