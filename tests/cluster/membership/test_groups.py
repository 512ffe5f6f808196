"""Which tables are replicas of one another, through drops, replayed history and ZooKeeper's loss."""

from contextlib import ExitStack, closing

import pytest

from tailrace.cluster.membership.copies import ZnodeCopies
from tailrace.cluster.membership.groups import Group, Groups
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.cluster.stored import digest
from tailrace.config.loading import load
from tailrace.log import open_brokers
from tests.conftest import Names

A, B = NodeName(1, "a"), NodeName(1, "b")


@pytest.fixture(scope="module")
def log(kafka):
    with closing(open_brokers(kafka, {})) as opened:
        yield opened


@pytest.fixture(scope="module")
def topic(log):
    yield (name := Names()("znodes"))
    log.delete_topic(name)


@pytest.fixture
def groups(session, log, topic, unique):
    """Gives a node's. Those with another `identity` do not find each other's copies."""
    cluster = unique()

    def of(node, retired=(), identity=cluster):
        copies = stack.enter_context(closing(ZnodeCopies(log, topic, identity)))
        return Groups(session, copies, node, lambda nodes: set(nodes).intersection(retired))

    with ExitStack() as stack:
        yield of


def lose(session):
    session.delete(f"groups/{digest('t')}")


@pytest.fixture
def session(zookeeper, unique):
    config = load({"zookeeper": zookeeper}, environment={})
    with closing(ZooKeeper(config, unique(), required=True)) as opened:
        yield opened


def test_a_group_lasts_until_its_last_member_leaves(groups):
    a, b, first = groups(A), groups(B), Group(id="first", born=0)
    assert [a.join("t", first), b.join("t", Group(id="other", born=0))] == [first, first]
    assert [a.leave("t", 0), b.leave("t", 0)] == [None, first]
    assert a.join("t", Group(id="second", born=0)).id == "second"


def test_a_node_that_replays_an_old_drop_neither_joins_nor_ends_the_new_table(groups):
    a, b = groups(A), groups(B)
    old, new = Group(id="old", born=3), Group(id="new", born=7)
    a.join("t", old)
    assert a.leave("t", dropped_by=5) == old
    assert a.join("t", new) == new
    assert b.join("t", Group(id="replayed", born=3)) is None
    assert b.leave("t", dropped_by=5) is None
    assert b.join("t", Group(id="replayed", born=7)) == new
    assert (a.members("t", old), sorted(a.members("t", new))) == ((), [A, B])


def test_nodes_join_leave_and_replay_drops_as_if_zookeeper_had_lost_nothing(session, groups):
    a, b, old, new = groups(A), groups(B), Group(id="old", born=3), Group(id="new", born=7)
    steps = [
        (lambda: a.join("t", old), old),
        (lambda: a.leave("t", dropped_by=5), old),
        (lambda: b.join("t", Group(id="replayed", born=3)), None),
        (lambda: a.join("t", new), new),
        (lambda: b.join("t", Group(id="newcomer", born=7)), new),
        (lambda: a.leave("t", 0), None),
        (lambda: b.members("t", new), (B,)),
        (lambda: b.leave("t", 0), new),
    ]
    for step, expected in steps:
        lose(session)
        assert step() == expected


def test_a_group_that_is_lost_before_it_is_copied_yields_to_the_next(session, groups, monkeypatch):
    a, b, second = groups(A), groups(B), Group(id="second", born=0)

    def overtaken(copies, path, data):
        monkeypatch.undo()
        lose(session)
        assert b.join("t", second) == second
        copies.put(path, data)

    monkeypatch.setattr(ZnodeCopies, "put", overtaken)
    assert a.join("t", Group(id="first", born=0)) == second
    lose(session)
    assert sorted(b.members("t", second)) == [A, B]


def test_members_put_back_and_copy_a_group_that_had_no_copy(session, groups, unique):
    group = Group(id="kept", born=0)
    groups(A, identity=unique()).join("t", group)
    lose(session)
    assert groups(A, identity=unique()).members("t", group) == (A,)
    groups(A).keep_copy("t")
    lose(session)
    assert groups(B).join("t", Group(id="other", born=0)) == group


def test_an_only_member_that_replays_an_old_drop_keeps_the_new_table(groups):
    a, new = groups(A), Group(id="new", born=7)
    a.join("t", new)
    assert a.leave("t", dropped_by=5) is None
    assert a.join("t", Group(id="replayed", born=7)) == new


def test_a_retired_member_is_not_waited_for_and_its_rows_are_kept(groups):
    group, b = Group(id="kept", born=0), groups(B, retired=[A])
    groups(A).join("t", group)
    assert b.join("t", Group(id="other", born=0)) == group
    assert b.members("t", group) == (B,)
    assert b.leave("t", 0) == group
