"""The follower and its thread, on both logs."""

from contextlib import closing

import pytest

from tailrace.errors import NotFound, Rejected, Unavailable
from tailrace.log import Follower, FollowerThread, OffsetOutOfRange, Partition
from tailrace.log import follower as following
from tests.support.topics import write
from tests.support.waiting import eventually


@pytest.fixture
def looks_often(monkeypatch):
    monkeypatch.setattr(following, "_METADATA_SECONDS", 0)


def rest(follower, ends):
    return [value for batch in follower.read_to(ends) for value in batch.values()]


def test_expired_records_are_skipped_only_in_a_whole_topic(log, keep, topic, only):
    write(log, topic, [b"a", b"b", b"c"])
    log.purge({only: 2})
    assert rest(keep(Follower(log, {}, [log.topic(topic)])), {only: 3}) == [b"c"]
    with pytest.raises(OffsetOutOfRange):
        rest(keep(Follower(log, {only: 0})), {only: 3})


def test_an_added_partition_is_read_and_a_pause_holds(log, keep, topic, only, looks_often):
    follower = keep(Follower(log, {}, [log.topic(topic)]))
    follower.pause_only([only])
    log.add_partitions(topic, 2)
    write(log, topic, [b"paused", b"new"], partition=[0, 1])
    assert rest(follower, {Partition(topic, 1): 1}) == [b"new"]
    follower.pause_only([])
    assert rest(follower, {only: 1}) == [b"paused"]


def test_a_topic_that_was_made_again_is_refused(log, keep, topic, looks_often):
    follower = keep(Follower(log, {}, [log.topic(topic)]))
    log.delete_topic(topic)
    log.create_topic(topic, 1)
    with pytest.raises(NotFound, match="deleted and created again"):
        follower.poll()


def test_an_end_that_never_comes_is_an_outage(log, keep, topic, only):
    with pytest.raises(Unavailable, match=f"cannot read the topic {topic}"):
        list(keep(Follower(log, {only: 0})).read_to({only: 1}, patience=0.2))


def test_a_record_that_fails_is_read_again(log, keep, topic, only):
    write(log, topic, [b"a", b"b", b"c"])
    follower, seen = keep(Follower(log, {only: 0})), []

    def handle(record):
        seen.append(record.value)
        if seen == [b"a", b"b"]:
            raise Rejected("not yet")

    def catch_up():
        for batch in follower.read_to({only: 3}):
            follower.apply(batch, handle)

    with pytest.raises(Rejected):
        catch_up()
    catch_up()
    assert seen == [b"a", b"b", b"b", b"c"]


def test_a_thread_reads_on_after_an_outage(log, keep, topic, only, monkeypatch):
    def fail(*_):
        raise Unavailable("no broker")

    follower, seen, endings = keep(Follower(log, {only: 0})), [], []
    write(log, topic, [b"a"])
    assert rest(follower, {only: 1}) == [b"a"]
    monkeypatch.setattr(follower._consumer, "poll", fail)

    def follow():
        for batch in thread.batches(follower):
            seen.extend(batch.values())

    thread = FollowerThread("test", follow, endings.append)
    write(log, topic, [b"b"])
    thread.start()
    eventually(lambda: seen and not thread.error)
    thread.stop()
    thread.join()
    assert (seen, endings) == ([b"b"], [None])


def test_no_record_of_a_new_topic_passes_for_one_of_the_old(log, unique, monkeypatch):
    monkeypatch.setattr(following, "_METADATA_SECONDS", 600)
    monkeypatch.setattr(following, "_IDENTITY_SECONDS", 0)
    topic = log.create_topic(unique(), 1)
    write(log, topic.name, [b"old"])
    with closing(Follower(log, {}, [topic])) as follower:
        assert eventually(follower.poll).values() == [b"old"]
        log.delete_topic(topic.name)
        log.create_topic(topic.name, 1)
        write(log, topic.name, [b"new"] * 3)
        with pytest.raises(NotFound):
            eventually(follower.poll)
