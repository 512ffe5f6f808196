"""Rows for a worker's own tasks skip Kafka, and never overtake those that did not."""

from types import SimpleNamespace

from tailrace.log import Partition, partitions_of
from tailrace.runtime.outbox import Outbox, Pack
from tailrace.runtime.queries import group_of
from tailrace.runtime.tasks import local_exchange
from tailrace.runtime.tasks.layout import Layout
from tailrace.runtime.tasks.local_exchange import LocalExchange
from tests.support.waiting import eventually_equal

WINDOW = "WINDOW TUMBLING (SIZE 1 HOUR)"


def exchange(streams, window="", numbers=(0,)):
    """For a worker with these of two partitions. The test sets `ends` and `positions`."""
    streams.declare("STREAM", "numbers", "n INT", partitions=2)
    query = streams.plan(f"CREATE TABLE t AS SELECT n, COUNT(*) FROM numbers {window} GROUP BY n")
    layout = Layout(streams.log, streams.config, query)
    positions = {Partition(topic, number): 0 for topic in layout.inputs for number in numbers}
    ends = dict(positions)
    log = SimpleNamespace(ends=lambda wanted, uncommitted: {p: ends[p] for p in wanted})
    local = LocalExchange(log, layout, positions)
    local.look_up_ends()
    return local, Partition(layout.inboxes["1-aggregate"].name, 0), ends, positions


def to_kafka(local, *packs, partition=0):
    outputs = Outbox(packs=[Pack(1, partition, data) for data in packs])
    local.divert(outputs)
    return [pack.data for pack in outputs.packs]


def test_packs_follow_earlier_ones_through_the_inbox_until_it_is_read(streams, monkeypatch):
    monkeypatch.setattr(local_exchange, "MOST_BYTES", 2)
    local, inbox, ends, positions = exchange(streams)
    assert to_kafka(local, b"x", partition=1) == [b"x"]
    assert to_kafka(local, b"a", b"b") == []
    assert local.take() == (inbox, b"a")
    assert to_kafka(local, b"c", b"d") == [b"b", b"c", b"d"]
    assert to_kafka(local, b"e") == [b"e"]
    ends[inbox], positions[inbox] = 5, 4
    local.look_up_ends()
    assert to_kafka(local, b"f") == [b"f"]
    ends[inbox], positions[inbox] = 7, 5
    assert to_kafka(local, b"g") == [b"g"]
    local.look_up_ends()
    positions[inbox] = 7
    assert to_kafka(local, b"h") == []
    assert (local.take(), bool(local)) == ((inbox, b"h"), False)


def test_a_merge_that_has_senders_elsewhere_is_fed_through_its_inbox(streams):
    local, *_ = exchange(streams, WINDOW)
    assert to_kafka(local, b"a") == [b"a"]


def test_a_query_on_one_worker_writes_to_no_inbox(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    streams, log = shop.streams, shop.streams.log
    streams.declare("STREAM", "numbers", "n INT", partitions=2)
    query = streams.run(f"CREATE TABLE t AS SELECT n, COUNT(*) FROM numbers {WINDOW} GROUP BY n")
    streams.send("numbers", [(key, {"n": 7}) for key in range(4)], timestamps=[1] * 4)
    eventually_equal(lambda: streams.table("t"), {(7, 0): (4,)})
    groups = tuple(group_of(streams.config.node, id) for id in (shop.id, query))
    inboxes = [t for t in log.topics() if t.name.startswith(groups) and t.name.endswith("-inbox")]
    assert len(inboxes) == 4
    assert not any(log.ends(p for topic in inboxes for p in partitions_of(topic)).values())
