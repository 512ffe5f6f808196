"""Nothing is lost and nothing is doubled, wherever a worker dies and whatever it finds next."""

import os
import shutil
import signal

import pytest

from tailrace.config.node import NodeSettings
from tailrace.errors import Unavailable
from tailrace.log import partitions_of
from tailrace.runtime.queries import group_of
from tailrace.runtime.tasks.layout import Layout, state_folder
from tests.support.servers import Server
from tests.support.waiting import eventually, eventually_equal

STEPS = ["write_outputs", "write_changelogs", "commit_offsets", "write_one_disk", "write_disks"]
on_kafka = pytest.mark.parametrize("node_settings", ["kafka"], indirect=True)
embedded = pytest.mark.parametrize("node_settings", ["embedded"], indirect=True)


def test_a_kill_after_each_step_of_a_commit(crash, open_shop, node_settings):
    # Without room for a journal, every commit also spills to the disk.
    shop = open_shop(session_timeout_ms=300_000, journal_bytes=0)
    shop.sell_and_check()
    for step in STEPS + ["send_offsets"] * bool(node_settings.bootstrap_servers):
        # The first transaction reads the source, and the fourth writes the results.
        for times in (1, 4):
            killed = crash(step, times)
            shop.sell()
            killed()
            shop.check()
    shop.sell_and_check()


def test_sigterm_commits_what_was_read(crash, streams):
    streams.declare("STREAM", "numbers", "n INT")
    seldom = {"commit.interval.ms": "60000"}
    query = streams.run("CREATE STREAM copy AS SELECT * FROM numbers", seldom)
    streams.send("numbers", [(1, {"n": 1})])
    streams.wait_for(query, commits=1)
    # A harmless signal, to learn that the second record is in an open transaction.
    written = crash("write_outputs", signal="SIGCONT")
    streams.send("numbers", [(2, {"n": 2})])
    written()
    streams.supervisor.close()
    eventually_equal(lambda: streams.changes("copy"), [(1, (1,)), (2, (2,))])


@on_kafka
def test_a_restart_with_its_state_lost_damaged_or_old(crash, open_shop, tmp_path):
    shop = open_shop(journal_bytes=0)
    shop.sell_and_check()
    streams, folder = shop.streams, state_folder(shop.streams.config, shop.id)
    streams.supervisor.close()
    shutil.copytree(folder, tmp_path / "old")

    def damage():
        for file in folder.glob("*/CURRENT"):
            file.write_text("nonsense")

    def go_back():
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "old", folder)

    def lose_and_die_while_restoring():
        shutil.rmtree(folder)
        crash("restore", 2)

    for harm in (lambda: None, damage, go_back, lose_and_die_while_restoring):
        streams.supervisor.close()
        harm()
        shop.sell()
        streams.restart()
        shop.check()


def test_partitions_and_state_move_as_nodes_come_and_go(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    first, second = shop.streams.supervisor, shop.streams.add_node("r2")
    eventually(lambda: shop.sell() or second.status(shop.id).records_in)
    shop.streams.wait_for(shop.id, first, tasks=5)
    shop.streams.wait_for(shop.id, second, tasks=5)
    shop.sell()
    first.close()
    shop.sell_and_check()
    shop.streams.wait_for(shop.id, second, tasks=10, error=None)


@on_kafka
def test_a_frozen_worker_cannot_commit_when_it_wakes(crash, open_shop):
    shop = open_shop(session_timeout_ms=2000)
    shop.sell_and_check()
    frozen = crash("write_changelogs", signal="SIGSTOP")
    shop.sell()
    worker = frozen()
    try:
        second = shop.streams.add_node("r2")
        # It can only be restoring once the group has given up on the first node.
        eventually(lambda: second.status(shop.id).state in ("RESTORING", "RUNNING"))
    finally:
        os.kill(worker, signal.SIGCONT)
    shop.check()
    shop.sell_and_check()


def test_offsets_that_are_gone_stop_the_query_rather_than_repeat_it(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    streams = shop.streams
    streams.supervisor.close()
    streams.log.delete_group(group_of(streams.config.node, shop.id))
    streams.restart()
    assert "has lost its offset" in streams.wait_for(shop.id, state="ERROR").error
    shop.check()


@embedded
def test_offsets_that_are_gone_are_noticed_by_a_node_that_lost_its_state_too(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    streams = shop.streams
    streams.supervisor.close()
    log, group = streams.log, group_of(streams.config.node, shop.id)
    log.purge(log.ends(partitions_of(log.topic(f"{group}-3-lookup-inbox"))))
    log.delete_group(group)
    shutil.rmtree(streams.config.node.data_dir / "state")
    streams.restart()
    assert "has lost its offset" in streams.wait_for(shop.id, state="ERROR").error
    shop.check()


@embedded
def test_offsets_older_than_those_that_were_acknowledged_are_refused(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    streams = shop.streams
    query, _ = streams.supervisor._queries[shop.id]
    streams.supervisor.close()
    layout = Layout(streams.log, streams.config, query, {})
    inputs = [partition for topic in layout.sources.values() for partition in partitions_of(topic)]
    stored = layout.resume_from(inputs)
    layout.acknowledge(stored)
    assert layout.resume_from(inputs) == stored
    layout.acknowledge({partition: offset + 1 for partition, offset in stored.items()})
    with pytest.raises(Unavailable, match="going on would repeat records"):
        layout.resume_from(inputs)


@embedded
def test_a_deleted_changelog_stops_the_query_rather_than_empty_its_state(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    streams = shop.streams
    streams.supervisor.close()
    group = group_of(streams.config.node, shop.id)
    streams.log.delete_topic(f"{group}-4-aggregate-changelog")
    streams.restart()
    assert "was deleted" in streams.wait_for(shop.id, state="ERROR").error


@on_kafka
def test_inboxes_are_purged_up_to_the_committed_offsets(open_shop):
    shop = open_shop()
    shop.sell_and_check()
    log, group = shop.streams.log, group_of(shop.streams.config.node, shop.id)
    inbox = partitions_of(log.topic(f"{group}-3-lookup-inbox"))
    shop.streams.restart()
    eventually(lambda: all(log.starts(inbox).values()))
    starts, committed = log.starts(inbox), log.committed(group, inbox)
    assert all(starts[partition] <= committed[partition].offset for partition in inbox)
    shop.sell_and_check()


@pytest.mark.soak
class TestBrokerRestart:
    @pytest.fixture
    def broker(self, tmp_path):
        with Server("kafka", tmp_path / "broker") as server:
            yield server

    @pytest.fixture
    def node_settings(self, broker, tmp_path):
        return NodeSettings(data_dir=tmp_path / "data", bootstrap_servers=broker.address)

    def test_a_query_outlives_its_broker(self, broker, open_shop):
        shop = open_shop()
        for _ in range(2):
            shop.sell(each=2000)
            broker.stop()
            broker.start()
            shop.check()
