"""`operators`: what a change costs each operator, with some rows in state and with ten times more.

It runs in one thread with no broker, and counts processor time, so it shows the algorithm alone.
"""

import json
import sys
import time
from collections.abc import Iterator
from random import Random

from bench.figures import TAILRACE, Options
from tailrace.config.language import LanguageSettings
from tailrace.functions import load_registry
from tailrace.log import Batch, Partition, Record
from tailrace.runtime.exchange.ends import End
from tailrace.runtime.local import LocalQuery
from tailrace.runtime.processor import Environment
from tailrace.sql.parser import parse
from tailrace.tools.replay.sandbox import Sandbox
from tailrace.tools.replay.scenario import Scenario

_ROWS, _CHANGES, _BATCH = 10_000, 10_000, 100
_SOURCES = "TABLE t (id INT PRIMARY KEY, g INT, v INT)", "STREAM s (id INT KEY, g INT, v INT)"
# There are four values of g, so groups grow with the rows. A value of v is in about two rows.
_QUERIES = {
    "min and max": "TABLE o AS SELECT g, MIN(v), MAX(v), TOPK(v, 3) FROM t GROUP BY g",
    "count distinct": "TABLE o AS SELECT g, COUNT(DISTINCT v) FROM t GROUP BY g",
    "total": "TABLE o AS SELECT SUM(v), MAX(v) FROM t",
    "distinct": "TABLE o AS SELECT DISTINCT v FROM t",
    "except": "TABLE o AS SELECT v FROM t EXCEPT SELECT id FROM t",
    "many to many": "TABLE o AS SELECT a.g, b.g FROM t a FULL JOIN t b ON a.v = b.v",
    "not exists": "TABLE o AS SELECT g FROM t a WHERE NOT EXISTS (SELECT 1 FROM t WHERE v = a.id)",
    "top ten": "TABLE o AS SELECT id, v FROM t ORDER BY v DESC LIMIT 10",
    "latest row": "TABLE o AS SELECT * FROM s "
    "QUALIFY ROW_NUMBER() OVER (PARTITION BY id ORDER BY ROWTIME DESC) = 1",
    "over": "STREAM o AS SELECT MAX(v) "
    "OVER (PARTITION BY g ORDER BY ROWTIME ROWS {rows} PRECEDING) FROM s",
}


def operators(options: Options) -> dict[str, object]:
    costs = {}
    for name, query in _QUERIES.items():
        few, many = (
            min(_microseconds(query, rows) for _ in range(options.runs))
            for rows in (_ROWS, 10 * _ROWS)
        )
        print(f"  {name}: {few:.0f} µs, then {many:.0f} µs", file=sys.stderr)
        costs[name] = {"microseconds": round(few), "growth": round(many / few, 2)}
    return {
        TAILRACE: max(cost["growth"] for cost in costs.values()),
        "peers": {},
        "unit": "times the cost, at most",
        "details": {TAILRACE: costs},
    }


def _microseconds(text: str, rows: int) -> float:
    sandbox = Sandbox(Scenario([]), LanguageSettings(), load_registry())
    for source in _SOURCES:
        options = f"KAFKA_TOPIC='{source.split()[1]}', FORMAT='JSON', PARTITIONS=1"
        sandbox.define(parse(f"CREATE {source} WITH ({options})"))
    sandbox.define(parse(f"CREATE {text.format(rows=rows // 4)}"))
    (plan,) = (query.physical for query in sandbox.catalog.queries.values())
    partition = Partition(plan.sources[0].topic, 0)
    env = Environment(
        query_id="Q", functions=sandbox.functions, schemas=sandbox.schemas, coalesce=True
    )
    query = LocalQuery(plan, env, [partition], cache_bytes=1 << 30)

    def feed(records: list[Record], size: int) -> None:
        for start in range(0, len(records), size):
            batch = records[start : start + size]
            ends = {partition: (end := batch[-1].offset + 1)}
            query.feed(Batch.of(batch), ends, ends, lambda _, end=end: {partition: End(end)})

    records = list(_records(partition, rows))
    feed(records[:rows], 5000)
    began = time.process_time()
    feed(records[rows:], _BATCH)
    return (time.process_time() - began) / _CHANGES * 1e6


def _records(partition: Partition, rows: int) -> Iterator[Record]:
    """A row for each key, and then changes to any of them, of which one in ten deletes."""
    random = Random(0)
    for offset in range(rows + _CHANGES):
        key = offset if offset < rows else random.randrange(rows)
        value = json.dumps({"g": random.randrange(4), "v": random.randrange(rows // 2)}).encode()
        is_deleted = offset >= rows and offset % 10 == 0
        yield Record(*partition, offset, offset + 1, b"%d" % key, None if is_deleted else value)
