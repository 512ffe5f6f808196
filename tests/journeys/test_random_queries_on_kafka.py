"""Random nested SELECTs equal SQLite's on Kafka, with two workers and a node that is killed."""

from collections import Counter, defaultdict
from secrets import token_hex

import pytest

from tests.support.node import Node
from tests.support.random_queries import Generator, Oracle, declarations
from tests.support.waiting import eventually_equal


@pytest.mark.parametrize(
    ("seeds", "kills"),
    [(range(3), 1), pytest.param(range(100, 112), 4, marks=pytest.mark.soak)],
)
def test_results_equal_sqlite_after_kills(seeds, kills, kafka, tmp_path):
    queries = {f"q{seed}": Generator(seed).query(2) for seed in seeds}
    prefix, generator, oracle = f"t{token_hex(4)}-", Generator(0), Oracle()
    settings = {
        "bootstrap.servers": kafka,
        "ksql.service.id": prefix,
        "ksql.output.topic.name.prefix": prefix,
        "workers": 2,
    }

    def write():
        by_source = defaultdict(list)
        for name, key, row in generator.changes(60):
            oracle.apply(name, key, row)
            by_source[name].append((row and dict(zip("yz", row, strict=True)), str(key)))
        with node.connect() as connection:
            for name, messages in by_source.items():
                connection.produce(prefix + name, *zip(*messages, strict=True), key_type="string")

    def check():
        for name, query in queries.items():

            def read(name=name, text=query.text):
                return text, Counter(node.sql(f"SELECT x, y, z FROM {name}"))

            eventually_equal(read, (query.text, oracle.rows(query)), 180)

    with Node(tmp_path, settings) as node:
        node.sql("".join(declarations(prefix=prefix)))
        for name, query in queries.items():
            node.sql(f"CREATE {'STREAM' if query.is_stream else 'TABLE'} {name} AS {query.text}")
        for _ in range(kills):
            write()
            check()
            write()
            node.kill()
            node.start()
        write()
        check()
