"""A query is replaced while rows arrive, and the node is killed in the middle."""

import random
import time
from collections import Counter
from contextlib import ExitStack

import pytest

from tests.support.node import Node
from tests.support.waiting import eventually_equal


@pytest.mark.parametrize(
    ("rounds", "size", "nodes"), [(1, 500, 1), pytest.param(5, 20_000, 2, marks=pytest.mark.soak)]
)
def test_a_replaced_table_equals_its_select_after_a_kill(
    tmp_path, kafka, unique, rounds, size, nodes
):
    chance, rows, topic = random.Random(7), {}, unique("rows")
    settings = {
        "bootstrap.servers": kafka,
        "ksql.service.id": unique("service"),
        "workers": 2 // nodes,
    }
    format = "JSON" if nodes == 1 else "AVRO"

    def write():
        batch = {chance.randrange(size): chance.randrange(100) for _ in range(size // 2)}
        rows.update(batch)
        with node.connect() as connection:
            connection.produce(topic, [{"n": n} for n in batch.values()], batch)

    def replace(least):
        node.sql(f"""CREATE OR REPLACE TABLE t WITH (KAFKA_TOPIC='{topic}-t', FORMAT='{format}') AS
            SELECT n, COUNT(*) c FROM source WHERE n >= {least} GROUP BY n;""")

    def check(least):
        counts = Counter(n for n in rows.values() if n >= least)
        eventually_equal(lambda: dict(node.sql("SELECT n, c FROM t")), counts, 120)
        eventually_equal(lambda: node.sql("SELECT c FROM total"), [(counts.total(),)], 120)

    with ExitStack() as running:
        cluster = [
            running.enter_context(Node(tmp_path / name, settings | {"replica": name}))
            for name in "ab"[:nodes]
        ]
        node = cluster[0]
        node.sql(f"""CREATE TABLE source (id INT PRIMARY KEY, n INT)
            WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON', PARTITIONS=2);""")
        replace(0)
        node.sql(f"CREATE TABLE total WITH (KAFKA_TOPIC='{topic}-all') AS SELECT SUM(c) c FROM t;")
        write()
        check(0)
        for least in chance.sample(range(10, 90), rounds):
            replace(least)
            for _ in range(chance.randrange(3, 6 * rounds)):
                write()
                time.sleep(0.2)
            victim = cluster[least % nodes]
            victim.kill()
            victim.start()
            write()
            check(least)
