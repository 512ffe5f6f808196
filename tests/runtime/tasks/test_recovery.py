"""Nothing is lost and nothing is doubled, wherever a worker dies and whatever it finds next."""

import os
import shutil
import signal
from contextlib import closing, suppress
from functools import partial

import pytest

from tailrace.config.node import NodeSettings
from tailrace.errors import Fenced, Unavailable
from tailrace.log import Committed, Partition, partitions_of
from tailrace.runtime.queries import group_of
from tailrace.runtime.tasks.layout import state_folder
from tailrace.runtime.tasks.positions import positions_topic, read_positions, write_positions
from tests.support.servers import Server
from tests.support.waiting import eventually, eventually_equal

STEPS = ["write_outputs", "write_changelogs", "commit_offsets", "write_one_disk", "write_disks"]
on_kafka = pytest.mark.parametrize("node_settings", ["kafka"], indirect=True)
embedded = pytest.mark.parametrize("node_settings", ["embedded"], indirect=True)


@pytest.mark.parametrize(
    "node_settings", [pytest.param("embedded", marks=pytest.mark.soak), "kafka"], indirect=True
)
def test_a_kill_after_each_step_of_a_commit(crash, use_inboxes, open_shop, node_settings):
    # Without room for a journal, every commit also spills to the disk.
    shop = open_shop(session_timeout_ms=300_000, journal_bytes=0)
    shop.sell_and_check()
    for step in STEPS + ["send_offsets"] * bool(node_settings.bootstrap_servers):
        # One transaction does it all, or with inboxes the fourth is far from the source.
        for times in (1, 4):
            use_inboxes(times > 1)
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


def test_a_groups_offsets_that_are_gone_or_old_change_nothing(open_shop):
    shop = open_shop()
    streams = shop.streams
    copy = streams.run("CREATE TABLE copy AS SELECT * FROM users")
    log, groups = streams.log, [group_of(streams.config.node, id) for id in (shop.id, copy)]
    users = partitions_of(log.topic(streams.topic("users")))

    def go_back(group):
        with closing(log.consumer(group)) as consumer:
            consumer.commit(dict.fromkeys(users, 0))

    def is_harmed(harm, group):
        # Kafka refuses either while the group still counts a worker that has ended.
        with suppress(Fenced, Unavailable):
            harm(group)
            return True

    for round, harm in enumerate((log.delete_group, go_back)):
        shop.sell_and_check()
        streams.supervisor.close()
        for group in groups:
            eventually(partial(is_harmed, harm, group))
        shutil.rmtree(streams.config.node.data_dir / "state")
        streams.restart()
        streams.send("users", [(100 + round, {"name": 100})])
    shop.sell_and_check()
    keys = [*range(shop.USERS), 100, 101]
    eventually_equal(lambda: sorted(key for key, _ in streams.changes("copy")), keys)


@embedded
@pytest.mark.parametrize("also_lost", ["state", "group"])
def test_deleted_positions_stop_the_query_rather_than_repeat_it(open_shop, also_lost):
    shop = open_shop()
    shop.sell_and_check()
    streams = shop.streams
    streams.supervisor.close()
    group = group_of(streams.config.node, shop.id)
    streams.log.delete_topic(positions_topic(group))
    if also_lost == "group":
        streams.log.delete_group(group)
    else:
        shutil.rmtree(streams.config.node.data_dir / "state")
    streams.restart()
    said = "is missing from" if also_lost == "group" else "was deleted"
    assert said in streams.wait_for(shop.id, state="ERROR").error
    shop.check()


def test_a_position_is_found_however_many_later_ones_there_are(log, node_settings):
    group, idle, busy = node_settings.internal("far"), Partition("t", 0), Partition("t", 1)
    log.create_topic(positions_topic(group), 1)
    with closing(log.producer()) as producer:
        for offset in range(3000):
            write_positions(producer, group, {idle if offset < 2 else busy: Committed(offset)})
        producer.flush()
    found = read_positions(log, group, [idle, busy, Partition("t", 2)])
    assert found == {idle: Committed(1), busy: Committed(2999)}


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
def test_inboxes_are_purged_up_to_the_committed_offsets(use_inboxes, open_shop):
    use_inboxes(True)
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
