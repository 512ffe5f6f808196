"""The release cannot share a cluster with today's code, so a rolling upgrade is refused."""

from contextlib import closing

import pytest

from tailrace import migrations
from tailrace.cluster.commands.log import create_command_topic
from tailrace.cluster.membership.members import Members
from tailrace.cluster.stored import pack
from tailrace.config import Config
from tailrace.config.cluster import ClusterSettings
from tailrace.errors import ConfigError
from tests.support.topics import write
from tests.support.waiting import eventually, repeating

HEARTBEAT = {"node": [1, "old"], "seal": "hash", "home": "elsewhere"}
"""As the release writes it, with no word of formats."""


@pytest.mark.parametrize("node_settings", ["kafka"], indirect=True)
def test_a_node_refuses_to_start_until_the_last_one_of_the_release_has_stopped(node_settings, log):
    config = Config(node=node_settings, cluster=ClusterSettings(session_timeout_ms=1000))
    commands = create_command_topic(log, node_settings.internal("commands"))

    def beat(**more):
        key = pack(HEARTBEAT["node"])
        write(log, node_settings.internal("nodes"), [pack(HEARTBEAT | more)], [key])

    def others_alive():
        return [m.node for m in members.known() if m.alive and m.node != members.node]

    with closing(Members(config, log, "own")) as members:
        with repeating(beat, 0.05):
            eventually(others_alive)
            with pytest.raises(ConfigError, match="replica old of shard 1 runs an earlier release"):
                migrations.upgrade_queries(config, log, commands, members)
        beat(left=True)
        migrations.upgrade_queries(config, log, commands, members)
