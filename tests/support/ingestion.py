"""A warehouse with ingestion in the test's own process, and a database of its own for each test."""

import json
from contextlib import ExitStack, closing

import pytest

from tailrace.config.loading import load
from tailrace.delivery.ingestion import Ingestion
from tailrace.formats import open_registry
from tailrace.log import open_brokers, open_log
from tailrace.warehouse.execute.results import ROWS, Rows
from tailrace.warehouse.executor import Executor
from tailrace.warehouse.external import Stream
from tailrace.warehouse.names import literal
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.warehouse import Warehouse
from tests.support.topics import write
from tests.support.waiting import eventually, eventually_equal
from tests.support.warehouse import no_shards

FAST = {"stream_flush_interval_ms": 20, "stream_poll_timeout_ms": 20}


class Plant:
    """The node's own topics are embedded. `sources` is its catalog of streams and tables."""

    def __init__(self, folder, settings=None):
        self.config = load({"data.dir": folder} | FAST | (settings or {}), environment={})
        self.sources = {}

    def __enter__(self):
        with ExitStack() as stack:
            self.log = stack.enter_context(closing(open_log(self.config.node)))
            self.registry = stack.enter_context(closing(open_registry(self.config, self.log)))
            self.warehouse = stack.enter_context(Warehouse.open(self.config))
            parts = self.config, self.log, self.warehouse, self.registry, self
            self.ingestion = stack.enter_context(closing(Ingestion(*parts)))
            tables = self.ingestion.system_tables
            self.executor = Executor(self.warehouse, self.ingestion, self, tables, no_shards)
            self.ingestion.start()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def restart(self):
        self.__exit__()
        self.__enter__()

    def sql(self, text, database="default"):
        request = Request(default_format=ROWS)
        with self.executor.execute(text, Session(database), request) as result:
            return [tuple(row) for row in Rows(result)] if result.format == ROWS else result.read()

    def source(self, name):
        return self.sources.get(name)

    def moved(self, table, changes):
        return {}

    def names(self):
        return list(self.sources)

    def find(self, name):
        source = self.sources.get(name.upper())
        return source and Stream(source.name, source.columns, list)


class Line:
    """One test's pipeline: topic -> `source` -> `load` -> `target`."""

    def __init__(self, plant, unique, log, brokers=""):
        self.plant = plant
        self.log = log
        self.brokers = brokers
        self.database, self.topic, self.group = unique("db"), unique("topic"), unique("group")
        plant.sql(f"CREATE DATABASE {self.database}")

    def sql(self, text):
        return self.plant.sql(text, self.database)

    def create_source(self, columns="id Int32", name="source", partitions=1, **settings):
        """A setting of None is left out."""
        if partitions:
            self.log.create_topic(self.topic, partitions)
        given = {
            "kafka_broker_list": self.brokers or None,
            "kafka_topic_list": self.topic,
            "kafka_group_name": self.group,
            "kafka_format": "JSONEachRow",
        } | settings
        pairs = ", ".join(f"{k} = {literal(v)}" for k, v in given.items() if v is not None)
        self.sql(f"CREATE TABLE {name} ({columns}) ENGINE = HaKafka SETTINGS {pairs}")

    def create_target(self, columns="id Int32", select="SELECT * FROM source", engine=None):
        engine = engine or "HaMergeTree ORDER BY tuple()"
        self.sql(f"CREATE TABLE target ({columns}) ENGINE = {engine}")
        self.sql(f"CREATE MATERIALIZED VIEW load TO target AS {select}")

    def create(self, columns="id Int32", **settings):
        self.create_source(columns, **settings)
        self.create_target(columns)

    def send(self, *messages, keys=None, partition=0, **columns):
        """Bytes and None go as they are, and anything else as JSON."""
        values = [m if m is None or type(m) is bytes else json.dumps(m).encode() for m in messages]
        write(self.log, self.topic, values, keys, partition=partition, **columns)

    def send_ids(self, ids, **options):
        self.send(*({"id": id} for id in ids), **options)

    def expect(self, rows, query="SELECT * FROM target ORDER BY ALL"):
        eventually_equal(lambda: self.sql(query), rows)

    def expect_ids(self, ids):
        self.expect([(id,) for id in sorted(ids)], "SELECT id FROM target ORDER BY id")

    def letters(self, columns="offset, reason"):
        ours = f"startsWith(source, '{self.database}.')"
        return self.sql(f"SELECT {columns} FROM system.dead_letters WHERE {ours} ORDER BY ALL")

    def expect_letters(self, letters, columns="offset, reason"):
        eventually_equal(lambda: self.letters(columns), letters)

    def status(self, column, table="source"):
        ours = f"database = '{self.database}' AND table = '{table}'"
        [(value,)] = self.sql(f"SELECT {column} FROM system.kafka_tables WHERE {ours}")
        return value

    def expect_status(self, column, value, table="source"):
        eventually_equal(lambda: self.status(column, table), value)

    def expect_error(self, text, table="source"):
        def shown():
            assert text in self.status("last_exception", table)
            return True

        eventually(shown)

    def events(self, columns, kind="BLOCK"):
        ours = f"database = '{self.database}' AND event_type = '{kind}'"
        return self.sql(f"SELECT {columns} FROM system.kafka_log WHERE {ours}")

    def close(self):
        self.plant.sql(f"DROP DATABASE {self.database}")


@pytest.fixture(scope="module")
def plant(request, tmp_path_factory):
    """One for a module, with the module's `SETTINGS`."""
    settings = getattr(request.module, "SETTINGS", None)
    with Plant(tmp_path_factory.mktemp("plant"), settings) as opened:
        yield opened


@pytest.fixture
def line(plant, unique, kafka):
    """On real Kafka."""
    with closing(open_brokers(kafka)) as log, closing(Line(plant, unique, log, kafka)) as made:
        yield made


@pytest.fixture
def own_line(plant, unique):
    """On the node's own topics."""
    with closing(Line(plant, unique, plant.log)) as made:
        yield made
