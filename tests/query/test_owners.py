"""What one node asks of a table's owner, over a network that is a function call."""

from types import SimpleNamespace

import pytest

from tailrace.cluster.membership.members import NodeName
from tailrace.query.passed_over import PassedOver
from tailrace.query.table_cache.cache import Behind, Goal
from tailrace.query.table_cache.key_range import KeyRange
from tailrace.query.table_cache.owners import Owners, Wanted


def asking(table, view):
    """A node that forwards every read to an owner with this view."""
    handlers = {}
    network = SimpleNamespace(
        node=None,
        failed_lately=lambda _: False,
        serve=handlers.setdefault,
        fetch=lambda node, route, request: handlers[route](request),
    )
    owner, asker = (Owners(v, lambda *_: None, None, network, True) for v in (view, None))
    owner.define({table.name: table})
    asker._owners, owner._owners = lambda _: [NodeName(1, "owner")], lambda _: None
    return asker


@pytest.fixture
def table(client):
    client.sql(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (kafka_topic='t', value_format='JSON', partitions=1);"
        + "".join(f"INSERT INTO t VALUES ({n}, 0);" for n in range(6))
    )
    assert len(client.sql("SELECT * FROM t")) == 6
    return client.engine.catalog.sources["T"]


def test_the_owner_reads_only_the_rest_of_a_range(client, table):
    asker = asking(table, client.engine.services.queries.cache)
    batches = asker.read(table, Wanted(key_range=KeyRange(1, 4), after=(2,)), None, PassedOver())
    assert [change.key for batch in batches for change in batch] == [(3,), (4,)]


def test_an_owner_that_is_loading_says_so_and_is_asked_for_the_same_goal_again(table):
    goal, asked = Goal("identity", {0: 6}), []

    def loading(source, wanted_goal, *shares):
        asked.append(wanted_goal)
        raise Behind(goal)

    for known in (None, goal):
        with pytest.raises(Behind) as raised:
            list(asking(table, loading).read(table, Wanted([(1,)]), known, PassedOver()))
        assert raised.value.goal == goal
    assert asked == [None, goal]


def test_the_owner_says_what_it_passed_over(client, table):
    client.engine.produce("t", [b"{"], [bytes(4)], client.session)
    asker, passed_over = asking(table, client.engine.services.queries.cache), PassedOver()
    assert sum(map(len, asker.read(table, Wanted(), None, passed_over))) == 6
    assert (passed_over.count, passed_over.any_read) == (1, True)
