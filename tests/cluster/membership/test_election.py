"""Elections among processes that have had one node's name."""

from contextlib import ExitStack, closing

from tailrace.cluster.membership.election import Candidacy, Elections
from tailrace.cluster.membership.members import NodeName
from tailrace.cluster.membership.zookeeper import ZooKeeper
from tailrace.config.loading import load
from tests.support.waiting import eventually


def test_a_process_that_was_replaced_leaves_its_successor_in_the_lead(zookeeper, unique):
    config, identity = load({"zookeeper": zookeeper}, environment={}), unique()
    with ExitStack() as stack:

        def stand(in_touch):
            session = stack.enter_context(closing(ZooKeeper(config, identity, required=True)))
            elections = stack.enter_context(closing(Elections(session, NodeName(1, "a"), in_touch)))
            return session, elections.stand("election", Candidacy(0, None, lambda _: True, list))

        session, successor = stand(lambda: True)
        eventually(lambda: successor.leads)
        term = successor.term
        _, replaced = stand(lambda: False)
        for _ in range(2):
            # The lease is renewed once a round.
            eventually(lambda lease=successor.lease: successor.lease > lease + 0.4)
        assert (successor.term, replaced.leads) == (term, False)
        assert len(session.children("candidates")) == 1
