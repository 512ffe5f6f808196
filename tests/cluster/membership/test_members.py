"""Who belongs to a cluster, and who is alive."""

from contextlib import ExitStack, closing

import pytest

from tailrace.cluster.membership.members import Members, MemberTable, NodeName, Presence
from tailrace.config.loading import load
from tailrace.errors import ConfigError, NotFound, Rejected
from tailrace.log import open_log
from tests.support.waiting import eventually, eventually_equal

A, B = NodeName(1, "a"), NodeName(1, "b")


def heard(*beats):
    table = MemberTable(timeout_ms=6000)
    for node, seconds in beats:
        table.hear(Presence(node, "seal", "home"), 1_000_000 + seconds * 1000)
    return table


def living(members):
    return {member.node: member.alive for member in members}


def test_a_node_is_dead_once_others_were_heard_for_a_timeout_without_it():
    beats = [(B, 0), *((A, second) for second in range(7))]
    assert living(heard(*beats).members.values()) == {A: True, B: True}
    assert living(heard(*beats, (A, 7)).members.values()) == {A: True, B: False}
    assert living(heard(*beats, (A, 7), (B, 8)).members.values()) == {A: True, B: True}


def test_time_in_which_nobody_was_heard_counts_against_nobody():
    assert living(heard((A, 0), (B, 0), (A, 600)).members.values()) == {A: True, B: True}


def test_the_last_words_of_an_earlier_process_do_not_end_its_successor():
    table = MemberTable(timeout_ms=6000)
    table.hear(Presence(A, "new", "home", start=1), 1000)
    table.hear(Presence(A, "old", "home", start=0, left=True), 2000)
    assert [(m.presence.token_hash, m.alive) for m in table.members.values()] == [("new", True)]


@pytest.fixture
def join(kafka, unique, tmp_path):
    service = unique("service")

    def join(replica, folder=None, zookeeper=""):
        settings = {"bootstrap.servers": kafka, "ksql.service.id": service, "replica": replica}
        config = load(
            settings | {"data.dir": tmp_path / (folder or replica), "zookeeper": zookeeper}
        )
        log = stack.enter_context(closing(open_log(config.node)))
        return stack.enter_context(closing(Members(config, log, token_hash=unique("seal"))))

    with ExitStack() as stack:
        yield join


def test_a_node_that_has_left_is_listed_until_it_is_retired(join):
    a, b = join("a"), join("b")
    a.catch_up()
    assert living(a.known()) == living(b.known()) == {A: True, B: True}
    with pytest.raises(Rejected, match="replica b of shard 1 is alive"):
        a.retire(B)
    b.close()
    eventually_equal(lambda: living(a.known()), {A: True, B: False})
    assert a.retired([A, B]) == set()
    a.retire(B)
    eventually_equal(lambda: living(a.known()), {A: True})
    assert a.retired([A, B]) == {B}
    with pytest.raises(NotFound, match="the cluster has no replica b"):
        a.retire(B)


def test_a_second_live_node_cannot_take_the_same_name(join):
    first = join("a")
    first.advertise("http://127.0.0.1:8088", 8123)
    with pytest.raises(ConfigError, match="replica a of shard 1 is already running at http"):
        join("a", "elsewhere")
    assert not first.displaced


@pytest.mark.parametrize(("first", "second"), [("with", "without"), ("without", "with")])
def test_nodes_with_and_without_zookeeper_do_not_mix(join, first, second):
    # The members only compare the setting, and connect to no ZooKeeper.
    address = {"with": "127.0.0.1:1", "without": ""}
    refusal = f"started {second} --zookeeper, and replica a of shard 1 runs {first} it"
    a = join("a", zookeeper=address[first])
    with pytest.raises(ConfigError, match=refusal):
        join("b", zookeeper=address[second])
    a.close()
    with pytest.raises(ConfigError, match=refusal):
        join("b", zookeeper=address[second])
    assert living(join("a", zookeeper=address[second]).known()) == {A: True}


def test_a_process_notices_that_its_name_was_taken(join):
    first, second = join("a"), join("a")
    eventually(lambda: first.displaced)
    assert not second.displaced


def test_a_node_on_embedded_topics_writes_nothing(tmp_path):
    config = load({"data.dir": tmp_path})
    with closing(open_log(config.node)) as log, closing(Members(config, log, "seal")) as members:
        members.advertise("http://127.0.0.1:8088", 8123)
        assert living(members.known()) == {NodeName(1, "r1"): True}
        assert log.topics() == []
