"""Starting, pausing, replacing and dropping queries, and queries that fail."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from tailrace.config.streaming import StreamingSettings
from tailrace.errors import Rejected
from tailrace.log import Partition
from tailrace.runtime import supervisor
from tailrace.runtime.queries import group_of, safe_name, settings_for
from tailrace.runtime.tasks.layout import state_folder
from tailrace.sources.starts import starts_of
from tests.support.waiting import eventually, eventually_equal

COPY = "CREATE STREAM copy AS SELECT * FROM numbers"
COUNT = "CREATE TABLE counts AS SELECT id, COUNT(*) AS c FROM numbers GROUP BY id"

NODE = """
import os, sys, time
from pathlib import Path
from tailrace.config.node import NodeSettings
from tailrace.log import open_log
from tests.support.streaming import Streams
node = NodeSettings(data_dir=Path(sys.argv[1]))
streams = Streams(node, open_log(node))
streams.declare("STREAM", "numbers", "n INT")
streams.wait_for(streams.run("CREATE STREAM copy AS SELECT * FROM numbers"), state="RUNNING")
worker = streams.supervisor._workers[0]._process.pid
print("/chdb/" in Path(f"/proc/{worker}/maps").read_text(), flush=True)
sys.stdin.read()
"""


@pytest.fixture
def streams(streams):
    streams.declare("STREAM", "numbers", "n INT")
    return streams


def send(streams, *numbers, **columns):
    streams.send("numbers", [(1, {"n": number}) for number in numbers], **columns)


def expect(streams, name, *numbers):
    eventually_equal(lambda: [row[0] for _, row in streams.changes(name)], list(numbers))


def test_a_query_starts_where_the_topic_ended_when_it_was_created(streams):
    send(streams, 1)
    query = streams.plan(COPY)
    query = replace(query, starts=starts_of(streams.log, query.plan.sources, None))
    send(streams, 2)
    streams.supervisor.run(query)
    expect(streams, "copy", 2)
    status = streams.wait_for(query.id, records_in=1, records_out=1, lag_messages=0, tasks=1)
    assert (status.state, status.error, status.commits) == ("RUNNING", None, 1)


def test_pause_resume_replace_and_drop(streams):
    supervisor, log = streams.supervisor, streams.log
    query = streams.run(COUNT)
    send(streams, 1)
    expect(streams, "counts", 1)
    supervisor.pause(query)
    streams.wait_for(query, state="PAUSED")
    send(streams, -1)
    streams.wait_for(query, lag_messages=1)
    expect(streams, "counts", 1)
    supervisor.resume(query)
    expect(streams, "counts", 1, 2)

    supervisor.stop(query)
    assert supervisor.status(query) is None
    send(streams, -1, 1)
    filtered = COUNT.replace("CREATE", "CREATE OR REPLACE").replace("GROUP", "WHERE n > 0 GROUP")
    assert streams.run(filtered) == query
    expect(streams, "counts", 1, 2, 3)

    supervisor.drop(query)
    supervisor.drop(query)
    group = group_of(streams.config.node, query)
    assert [topic for topic in log.topics() if topic.name.startswith(group)] == []
    assert not state_folder(streams.config, query).exists()
    assert log.committed(group, [Partition(streams.topic("numbers"), 0)]) == {}


def test_a_running_query_is_replaced_without_a_gap_or_a_repeat(streams):
    streams.run(COPY)
    send(streams, 1)
    expect(streams, "copy", 1)
    streams.run("CREATE OR REPLACE STREAM copy AS SELECT id, -n AS n FROM numbers")
    send(streams, 2)
    expect(streams, "copy", 1, -2)


def test_a_query_whose_source_is_gone_fails_alone_and_recovers(streams):
    streams.declare("STREAM", "doomed", "n INT")
    failing, healthy = streams.run("CREATE STREAM a AS SELECT * FROM doomed"), streams.run(COPY)
    streams.send("doomed", [(1, {"n": 1}), (1, {"n": 2})])
    expect(streams, "a", 1, 2)
    streams.log.delete_topic(streams.topic("doomed"))
    assert streams.topic("doomed") in streams.wait_for(failing, state="ERROR").error
    send(streams, 7)
    expect(streams, "copy", 7)
    assert streams.supervisor.status(healthy).failures == 0
    streams.log.create_topic(streams.topic("doomed"), 1)
    streams.send("doomed", [(1, {"n": 3})])
    expect(streams, "a", 1, 2, 3)
    streams.wait_for(failing, state="RUNNING")


@pytest.mark.parametrize("node_settings", ["embedded"], indirect=True)
def test_on_a_crowded_node_a_query_gets_more_workers_once_it_lags(start, monkeypatch):
    monkeypatch.setattr(supervisor, "_CROWDED", 0)
    streams = start(workers=2)
    streams.declare("STREAM", "numbers", "n INT", partitions=2)
    query = streams.run(COPY)

    def taking_part():
        return [worker.status(query).tasks for worker in streams.supervisor._workers]

    eventually_equal(taking_part, [2, 0])
    monkeypatch.setattr(supervisor, "_BEHIND_MESSAGES", -1)
    eventually_equal(taking_part, [1, 1])
    monkeypatch.setattr(supervisor, "_BEHIND_MESSAGES", 10)
    streams.restart()
    eventually_equal(taking_part, [1, 1])


def test_a_source_may_gain_partitions(streams):
    streams.run(COUNT)
    send(streams, 1)
    expect(streams, "counts", 1)
    streams.log.add_partitions(streams.topic("numbers"), 2)
    send(streams, 1, partition=1)
    if streams.config.node.bootstrap_servers:
        # A running consumer would notice at its next look at the metadata, in half a minute.
        streams.restart()
    expect(streams, "counts", 1, 2)


def test_records_that_expired_unread_leave_a_dead_letter(streams):
    query = streams.run(COPY)
    send(streams, 1)
    expect(streams, "copy", 1)
    streams.supervisor.close()
    send(streams, 2, 3, 4)
    streams.log.purge({Partition(streams.topic("numbers"), 0): 3})
    streams.restart()
    expect(streams, "copy", 1, 4)
    assert [(each.source, each.reason) for each in eventually(streams.dead_letters)] == [
        (query, "offset 1 was deleted before it was read; going on from 3")
    ]


def test_a_result_too_large_for_the_broker_is_a_dead_letter(streams):
    streams.run("""CREATE STREAM wide AS
        SELECT id, n, RPAD('', n, 'x') AS a, RPAD('', n, 'y') AS b FROM numbers""")
    send(streams, 1, 600_000, 2)
    expect(streams, "wide", 1, 2)
    (letter,) = eventually(streams.dead_letters)
    assert letter.reason.startswith("a result of 12000")


def test_a_worker_has_no_chdb_and_ends_when_its_node_is_killed(tmp_path):
    command = [sys.executable, "-c", NODE, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    node = subprocess.Popen(command, cwd=Path(__file__).parents[3], **pipes)
    with node, closing(node.stdout):
        assert node.stdout.readline() == b"False\n"
        node.kill()
        # The worker shares the pipe, which ends only when both have.
        assert node.stdout.read() == b""


def test_ids_make_distinct_legal_names():
    names = set(map(safe_name, ["CSAS_A_1", "CSAS_a_1", "CSAS_a-1", "CSAS_/../", "é" * 300]))
    assert len(names) == 5
    assert all(name.isascii() and name.isidentifier() and len(name) <= 100 for name in names)


def test_properties_override_settings_under_either_name():
    properties = {"commit.interval.ms": "7", "ksql.streams.cache.max.bytes.buffering": "0"}
    settings = settings_for(StreamingSettings(), properties)
    assert (settings.commit_interval_ms, settings.buffering_bytes) == (7, 0)
    with pytest.raises(Rejected, match="must be a whole number"):
        settings_for(settings, {"commit.interval.ms": "-1"})


def test_late_records_are_counted_in_the_status(streams):
    send(streams, 1, 2, 3, timestamps=[9000, 1000, 9001])
    window = "WINDOW TUMBLING (SIZE 1 SECOND, GRACE PERIOD 0 SECONDS) GROUP BY"
    streams.wait_for(streams.run(COUNT.replace("GROUP BY", window)), records_in=3, late_records=1)
