"""kill -9 at each step of stage, link, commit and attach."""

import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from tailrace.log import open_brokers
from tests.delivery.committing.crash import STEPS
from tests.support.ingestion import Line, Plant

MESSAGES = 300
GOOD = [id for id in range(MESSAGES) if id % 10 != 3 and id % 50 != 27]


def message(id):
    return b"{torn" if id % 10 == 3 else {"id": id, "n": "abc" if id % 50 == 27 else str(id)}


def define(line):
    line.create_source("id Int32, n String", kafka_max_block_size=20)
    line.create_target("id Int32, n String", engine="HaMergeTree PARTITION BY id % 2 ORDER BY id")
    for name, engine, select in [
        ("sums", "HaSummingMergeTree ORDER BY k", "id % 3 AS k, toUInt32(n) AS total FROM target"),
        (
            "grand",
            "HaAggregatingMergeTree ORDER BY tuple()",
            "sumState(total) AS s FROM sums_table",
        ),
        ("last", "HaUniqueMergeTree ORDER BY k UNIQUE KEY k", "id % 5 AS k, id FROM source"),
    ]:
        line.sql(f"CREATE TABLE {name}_table ENGINE = {engine} EMPTY AS SELECT {select}")
        line.sql(f"CREATE MATERIALIZED VIEW {name} TO {name}_table AS SELECT {select}")


def test_every_table_is_exact_after_a_kill_at_each_step(tmp_path, unique, kafka):
    with closing(open_brokers(kafka)) as log:
        plant = Plant(tmp_path)
        with plant:
            line = Line(plant, unique, log, kafka)
            define(line)
            line.sql("INSERT INTO target VALUES (-1, '0')")
            line.sql("ALTER TABLE target DETACH PARTITION -1")
        line.send(*map(message, range(MESSAGES)))

        for step in STEPS:
            command = [sys.executable, "-m", "tests.delivery.committing.crash", tmp_path, step]
            ended = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True)
            assert ended.returncode == -signal.SIGKILL, f"{step}: {ended.stderr.decode()}"

        with plant:
            line.expect_ids(GOOD)
            line.expect_letters([(id,) for id in range(MESSAGES) if id not in GOOD], "offset")
            sums = [(k, sum(id for id in GOOD if id % 3 == k)) for k in range(3)]
            line.expect(sums, "SELECT k, sum(total) FROM sums_table GROUP BY k ORDER BY k")
            line.expect([(sum(GOOD),)], "SELECT sumMerge(s) FROM grand_table")
            last = {id % 5: id for id in GOOD}
            line.expect(sorted(last.items()), "SELECT * FROM last_table ORDER BY k")
            # Nothing of ours is left behind, and the user's own detached part is untouched.
            with plant.warehouse.store.connect() as connection:
                assert connection.rows("SELECT partition_id FROM system.detached_parts") == [["-1"]]
