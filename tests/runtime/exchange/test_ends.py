from contextlib import closing
from types import SimpleNamespace

import pytest

from tailrace.log import Partition
from tailrace.runtime.exchange import ends
from tests.support.topics import write
from tests.support.waiting import eventually_equal


@pytest.fixture
def quiet_after(log, unique, monkeypatch):
    """Looks up a new partition after each of some pauses, and says how long it has been quiet."""
    partition, now = Partition(log.create_topic(unique(), 1).name, 0), [0.0]
    monkeypatch.setattr(ends, "time", SimpleNamespace(monotonic=lambda: now[0]))
    tracker = ends.Ends(log)

    def look_up(*pauses):
        for seconds in pauses:
            now[0] += seconds
            end = tracker.look_up([partition])[partition]
        return end.quiet_ms

    look_up.topic = partition.topic
    return look_up


def test_a_record_ends_the_quiet_and_an_outage_does_not_count(log, quiet_after):
    assert quiet_after(0, 1, 1) == 2000
    assert quiet_after(600) == 3000
    write(log, quiet_after.topic, [b"x"])
    assert quiet_after(1) == 0


@pytest.mark.parametrize("node_settings", ["kafka"], indirect=True)
def test_a_partition_with_an_open_transaction_is_never_quiet(log, unique, quiet_after):
    with closing(log.producer(unique())) as producer:
        producer.begin()
        producer.send(quiet_after.topic, [b"x"])
        producer.flush()
        eventually_equal(lambda: quiet_after(*[1] * 12), 0)
