import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from tailrace.cluster.commands.log import CommandLog, create_command_topic
from tailrace.errors import Rejected, UnknownVersion
from tests.support.topics import write
from tests.support.waiting import eventually_equal


class Names:
    """A node whose definitions are a list of names, none of which may repeat."""

    def __init__(self, log, topic):
        self.names = []
        self.commands = CommandLog(log, create_command_topic(log, topic), self._apply, lambda: None)

    def create(self, name, meanwhile=lambda: None):
        def check():
            if name in self.names:
                raise Rejected(f"{name} exists")
            meanwhile()
            return json.dumps(name).encode()

        return self.commands.submit(check)

    def _apply(self, number, data):
        assert number == len(self.names)
        self.names.append(json.loads(data))


@pytest.fixture
def node(log, unique):
    topic = unique("commands")
    with ExitStack() as stack:

        def start():
            names = Names(log, topic)
            stack.enter_context(closing(names.commands))
            return names

        start.topic = topic
        yield start


def test_of_two_conflicting_commands_one_wins_and_the_other_is_refused(node):
    first, second = node(), node()
    with pytest.raises(Rejected, match="a exists"):
        first.create("a", meanwhile=lambda: second.create("a"))
    late = node()
    late.commands.catch_up()
    assert first.names == second.names == late.names == ["a"]


def test_nodes_that_submit_at_once_agree_on_one_order(node):
    nodes = [node() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        numbers = list(pool.map(lambda n: nodes[n % 3].create(f"name{n}"), range(9)))
    for each in nodes:
        each.commands.catch_up()
    assert sorted(numbers) == list(range(9))
    assert [nodes[0].names[number] for number in numbers] == [f"name{n}" for n in range(9)]
    assert nodes[0].names == nodes[1].names == nodes[2].names


def test_a_node_follows_the_others_by_itself(node):
    follower = node()
    follower.commands.start()
    node().create("a")
    eventually_equal(lambda: follower.names, ["a"])


def test_a_command_of_an_unknown_version_is_refused_and_never_skipped(node, log):
    reader = node()
    write(log, node.topic, [b'{"version": 99}'])
    for _ in range(2):
        with pytest.raises(UnknownVersion, match="version 99"):
            reader.commands.catch_up()
