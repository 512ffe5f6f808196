"""Which tables are replicas of one another, through drops, replayed history and ZooKeeper's loss."""

from contextlib import closing

import pytest

from tailrace.cluster.membership.groups import Group, Groups
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.cluster.stored import digest
from tailrace.config.loading import load

A, B = NodeName(1, "a"), NodeName(1, "b")


def groups(session, node, retired=()):
    return Groups(session, node, lambda nodes: set(nodes).intersection(retired))


@pytest.fixture
def session(zookeeper, unique):
    config = load({"zookeeper": zookeeper}, environment={})
    with closing(ZooKeeper(config, unique(), required=True)) as opened:
        yield opened


def test_a_group_lasts_until_its_last_member_leaves(session):
    a, b, first = groups(session, A), groups(session, B), Group(id="first", born=0)
    assert [a.join("t", first), b.join("t", Group(id="other", born=0))] == [first, first]
    assert [a.leave("t", 0), b.leave("t", 0)] == [None, first]
    assert a.join("t", Group(id="second", born=0)).id == "second"


def test_a_node_that_replays_an_old_drop_neither_joins_nor_ends_the_new_table(session):
    a, b = groups(session, A), groups(session, B)
    old, new = Group(id="old", born=3), Group(id="new", born=7)
    a.join("t", old)
    assert a.leave("t", dropped_by=5) == old
    assert a.join("t", new) == new
    assert b.join("t", Group(id="replayed", born=3)) is None
    assert b.leave("t", dropped_by=5) is None
    assert b.join("t", Group(id="replayed", born=7)) == new
    assert (a.members("t", old), sorted(a.members("t", new))) == ((), [A, B])


def test_members_put_back_a_group_that_zookeeper_has_lost(session):
    a, b, group = groups(session, A), groups(session, B), Group(id="kept", born=0)
    a.join("t", group)
    b.join("t", group)
    session.delete(f"groups/{digest('t')}")
    assert a.members("t", group) == (A,)
    assert sorted(b.members("t", group)) == [A, B]


def test_an_only_member_that_replays_an_old_drop_keeps_the_new_table(session):
    a, new = groups(session, A), Group(id="new", born=7)
    a.join("t", new)
    assert a.leave("t", dropped_by=5) is None
    assert a.join("t", Group(id="replayed", born=7)) == new


def test_a_retired_member_is_not_waited_for_and_its_rows_are_kept(session):
    group, b = Group(id="kept", born=0), groups(session, B, retired=[A])
    groups(session, A).join("t", group)
    assert b.join("t", Group(id="other", born=0)) == group
    assert b.members("t", group) == (B,)
    assert b.leave("t", 0) == group
