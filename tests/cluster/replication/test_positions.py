"""A position moves only from where its writer believes it to be, whatever the writer's id."""

from contextlib import ExitStack, closing

import pytest

from tailrace.cluster.replication.commits import commit
from tailrace.cluster.replication.positions import Move, Positions, Reader
from tailrace.cluster.replication.transactions import FencedProducer
from tailrace.errors import Fenced
from tailrace.log import Partition, open_brokers
from tests.support.replicas import together

SOURCE = Partition("events", 0)


def at(offset, identity="first"):
    return {SOURCE: (identity, offset)}


class Writer:
    def __init__(self, stack, log, topic, id, reader):
        self.reader = reader
        self.positions = stack.enter_context(closing(Positions(log, topic)))
        self.producer = stack.enter_context(closing(FencedProducer(log, id)))

    def move(self, before, after):
        reader = self.reader._replace(group="") if before == {} else self.reader
        commit(self.producer, [], self.positions, Move(reader, after, before))

    def stored(self):
        assert self.positions.catch_up(60)
        return self.positions.of(self.reader)


@pytest.fixture
def writer(kafka, unique):
    with ExitStack() as stack:
        log, topic = stack.enter_context(closing(open_brokers(kafka, {}))), unique("offsets")
        yield lambda *reader: Writer(stack, log, topic, unique("id"), Reader(*reader))


def test_two_shards_that_race_for_a_partition_never_both_win(writer):
    shards = [writer(feed, "group", True) for feed in ("one", "two")]
    for shard in shards:
        shard.move({}, at(0))

    def race(shard, offset):
        try:
            shard.move(at(offset), at(offset + 1))
        except Fenced:
            return 0
        return 1

    for offset in range(10):
        assert sum(together(*(lambda s=s, o=offset: race(s, o) for s in shards))) == 1
    assert [shard.stored() for shard in shards] == [at(10)] * 2


def test_a_starting_point_never_replaces_progress(writer):
    leader, standby = writer("feed", "group", True), writer("feed", "group", True)
    leader.move({}, at(0))
    leader.move(at(0), at(5))
    with pytest.raises(Fenced):
        standby.move({}, at(0))
    newcomers = [
        writer("new", "group", True),
        writer("apart", "group", False),
        writer("abroad", "group", True),
    ]
    for newcomer, start in zip(newcomers, [at(0), at(0), at(0, "second")], strict=True):
        newcomer.move({}, start)
    assert [each.stored() for each in (standby, *newcomers)] == [
        at(5),
        at(5),
        at(0),
        at(0, "second"),
    ]


def test_shards_that_read_all_partitions_go_on_in_their_own_and_keep_the_others_apart(writer):
    def both(even, odd):
        return {SOURCE: ("first", even), SOURCE._replace(number=1): ("first", odd)}

    split, even, odd = (writer("view", "", True, shard) for shard in (None, (0, 2), (1, 2)))
    split.move({}, both(5, 7))
    assert even.stored() == at(5)
    even.move(at(5), both(6, 1))
    odd.move(odd.stored(), both(2, 8))
    assert [each.stored() for each in (split, even, odd)] == [both(6, 8), both(6, 1), both(2, 8)]
    with pytest.raises(Fenced):
        even.move(both(6, 0), both(6, 2))
    even.move(None, both(0, 0))
    assert [each.stored() for each in (even, odd)] == [both(0, 0), both(2, 0)]
