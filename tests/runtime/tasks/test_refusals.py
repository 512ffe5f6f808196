"""No record stops a query: what a real broker refuses is a dead letter, and large state is kept."""

import os
import shutil
import time
from contextlib import closing

import pytest

from tailrace.log.limits import Limits
from tailrace.runtime.outbox import Written
from tailrace.runtime.tasks.layout import state_folder
from tailrace.runtime.tasks.refusals import Refusals, Wariness
from tests.support import topics
from tests.support.waiting import eventually, eventually_equal

pytestmark = pytest.mark.parametrize("node_settings", ["kafka"], indirect=True)

STRICT = {
    "cleanup.policy": "compact",
    "max.message.bytes": "262144",
    "message.timestamp.before.max.ms": "3600000",
    "message.timestamp.after.max.ms": "60000",
}


def noise(size):
    return os.urandom(size // 2).hex()


def test_each_refused_result_is_a_dead_letter_and_batches_fit_the_sink(streams, unique):
    sink, now = unique(), int(time.time() * 1000)
    streams.declare("STREAM", "texts", "k INT, text STRING")
    streams.log.create_topic(sink, 1, config=STRICT)
    rows = [(0, {"k": k, "text": noise(200)}) for k in range(5000)]
    odd = [(None, ""), (-1, noise(900_000)), (-2, "old"), (-3, "early"), (-4, "x" * 900_000)]
    rows += [(0, {"k": k, "text": text}) for k, text in odd]
    times = [now] * 5002 + [now - 7_200_000, now + 1_800_000, now]
    streams.send("texts", rows, timestamps=times)
    query = streams.run(
        f"CREATE STREAM copy WITH (KAFKA_TOPIC='{sink}') AS SELECT k, text FROM texts PARTITION BY k"
    )
    streams.wait_for(query, records_out=5001, dead_letters=4, failures=0)
    assert [key for key, _ in streams.changes("copy")] == [*range(5000), -4]
    causes = ["key is null", "too large", "before.max.ms", "after.max.ms"]
    for letter, cause in zip(streams.dead_letters(), causes, strict=True):
        assert cause in letter.reason


def test_a_refusal_that_no_setting_foretold_is_found_by_trial(log, unique):
    topic, wary, now = log.create_topic(unique(), 1, config=STRICT).name, Wariness(), time.time()
    wary.renew()
    options = {"batch.num.messages": "1"}
    times = [int(now * 1000)] * 3 + [5, int(now * 1000)]
    written = Written([b"a", None, b"c", b"d", b"e"], [b"v"] * 5, times, None)
    refusals = Refusals(topic, Limits(), 1000, lambda: log.producer(topic, options=options), wary)
    with closing(refusals):
        assert sorted(refusals.among(written)) == [1, 3]
    assert topics.read(log, topic) == []


def test_a_sink_that_turns_strict_under_a_query_does_not_stop_it(streams):
    streams.declare("STREAM", "numbers", "n INT")
    query = streams.run("CREATE STREAM copy AS SELECT * FROM numbers")
    streams.wait_for(query, state="RUNNING")
    streams.log.configure(streams.topic("copy"), {"message.timestamp.before.max.ms": "3600000"})
    eventually(lambda: Limits.of(streams.log.settings(streams.topic("copy"))).before_ms < 1e9)
    now = int(time.time() * 1000)
    streams.send("numbers", [(1, {"n": n}) for n in range(3)], timestamps=[now, 5, now])
    streams.wait_for(query, records_out=2, dead_letters=1, failures=0)
    assert streams.changes("copy") == [(1, (0,)), (1, (2,))]


def test_a_row_and_a_state_past_the_size_of_a_record_survive_a_lost_disk(streams):
    streams.declare("STREAM", "numbers", "n INT")
    pad = "RPAD('', n, 'x')"
    query = streams.run(f"""CREATE TABLE sizes AS SELECT id, COUNT(*) AS c,
        LEN(MAX({" + ".join([pad] * 10)})) AS longest FROM numbers GROUP BY id""")
    streams.send("numbers", [(1, {"n": 900_000})])
    eventually_equal(lambda: streams.table("sizes"), {1: (1, 9_000_000)})
    streams.supervisor.stop(query)
    shutil.rmtree(state_folder(streams.config, query))
    streams.supervisor.run(streams.queries[query])
    streams.send("numbers", [(1, {"n": 1})])
    eventually_equal(lambda: streams.table("sizes"), {1: (2, 9_000_000)})


def test_a_source_that_is_made_again_is_read_once(streams):
    streams.declare("STREAM", "numbers", "n INT")
    streams.run(f"""CREATE TABLE lasts (id INT PRIMARY KEY, n INT)
        WITH (KAFKA_TOPIC='{streams.topic("numbers")}', VALUE_FORMAT='JSON');
        CREATE TABLE counts AS SELECT s.id, c, n
        FROM (SELECT id, COUNT(*) AS c FROM numbers GROUP BY id) s LEFT JOIN lasts t ON s.id = t.id""")
    streams.send("numbers", [(3, {"n": 0})] + [(1, {"n": 0})] * 300)
    eventually_equal(lambda: streams.table("counts"), {1: (300, 0), 3: (1, 0)})
    streams.log.delete_topic(streams.topic("numbers"))
    streams.log.create_topic(streams.topic("numbers"), 1)
    streams.send("numbers", [(2, {"n": 1})] + [(1, {"n": 1})] * 500)
    # The stream's old records still count, and the table's old rows go.
    eventually_equal(lambda: streams.table("counts"), {1: (800, 1), 2: (1, 1), 3: (1, None)})


@pytest.mark.soak
def test_a_table_whose_topic_is_made_again_loses_its_old_rows_once(crash, streams):
    streams.declare("TABLE", "numbers", "n INT", partitions=3)
    streams.send("numbers", [(key, {"n": key}) for key in range(9)])
    streams.run("CREATE TABLE copy AS SELECT * FROM numbers")
    eventually_equal(lambda: len(streams.table("copy")), 9)
    killed = crash("commit_offsets")
    streams.log.delete_topic(streams.topic("numbers"))
    streams.log.create_topic(streams.topic("numbers"), 2)
    streams.send("numbers", [(9, {"n": 9})])
    killed()
    eventually_equal(lambda: streams.table("copy"), {9: (9,)})
    streams.send("numbers", [(1, {"n": -1})])
    eventually_equal(lambda: streams.table("copy"), {1: (-1,), 9: (9,)})
    assert sorted(key for key, row in streams.changes("copy") if not row) == list(range(9))


def test_a_failed_or_paused_query_shows_its_true_lag(streams):
    streams.declare("STREAM", "numbers", "n INT")
    failing = streams.plan("CREATE STREAM lost AS SELECT * FROM numbers")
    streams.log.delete_topic(streams.topic("lost"))
    streams.supervisor.run(failing)
    paused = streams.run("CREATE TABLE c AS SELECT id, COUNT(*) AS c FROM numbers GROUP BY id")
    streams.send("numbers", [(1, {"n": 0})], timestamps=[int(time.time() - 5000) * 1000])
    eventually_equal(lambda: streams.table("c"), {1: (1,)})
    streams.supervisor.pause(paused)
    with closing(streams.log.producer(streams.topic("numbers"))) as producer:
        for _ in range(3):
            producer.begin()
            written = [int(time.time() - 1000) * 1000]
            producer.send(streams.topic("numbers"), [b"{}"], timestamps=written)
            producer.commit()
    assert 5000 <= streams.wait_for(failing.id, state="ERROR", lag_messages=4).lag_seconds < 6000
    eventually(lambda: 1000 <= streams.wait_for(paused, lag_messages=3).lag_seconds < 2000)
