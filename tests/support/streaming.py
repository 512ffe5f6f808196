"""Persistent queries on real workers, without the engine or a server around them."""

import json
from contextlib import closing
from dataclasses import replace

import msgspec

from tailrace.config import Config
from tailrace.config.streaming import StreamingSettings
from tailrace.formats import MemoryRegistry
from tailrace.functions import load_registry
from tailrace.plan.catalog import Catalog
from tailrace.plan.context import Context
from tailrace.plan.definitions import plan_definition
from tailrace.runtime.queries import Query
from tailrace.runtime.supervisor import Supervisor
from tailrace.schema import DeadLetter
from tailrace.sources.starts import starts_of
from tailrace.sql.parser import parse
from tailrace.sql.script import split
from tests.support import topics
from tests.support.waiting import eventually

EVERY_UPDATE = {"cache.max.bytes.buffering": "0"}


class Streams:
    """Sources have INT keys and JSON values, and are known by their names in SQL."""

    def __init__(self, node, log, **settings):
        self.config = Config(node=node, streaming=StreamingSettings(**{"workers": 1} | settings))
        self.log = log
        self.catalog = Catalog()
        self.queries = {}
        self.supervisor = Supervisor(self.config, log)
        self._others = []

    def declare(self, kind, name, columns, partitions=1):
        key = "id INT PRIMARY KEY" if kind == "TABLE" else "id INT KEY"
        self.plan(f"""CREATE {kind} {name} ({key}, {columns}) WITH (VALUE_FORMAT='JSON',
            KAFKA_TOPIC='{self.config.node.service_id}-{name}', PARTITIONS={partitions});""")

    def plan(self, sql, properties=None):
        """Creates the topics, and returns the last query without starting it."""
        overrides = {"ksql.output.topic.name.prefix": f"{self.config.node.service_id}-"}
        language = self.config.language
        functions = load_registry(language.functions_module)
        for piece in split(sql):
            context = Context(
                self.catalog, self.log, MemoryRegistry(), functions, language, overrides
            )
            outcome = plan_definition(parse(piece.text), context)
            for topic in outcome.topics:
                # Kafka would soon delete records whose timestamps are in 1970.
                config = {**topic.config, "retention.ms": "-1"}
                self.log.create_topic(topic.name, topic.partitions, config=config)
            self.catalog = self.catalog.apply(outcome.change)
        if outcome.query_id is None:
            return None
        plan = self.catalog.queries[outcome.query_id].physical
        starts = starts_of(self.log, plan.sources, True)
        return Query(id=outcome.query_id, plan=plan, starts=starts, properties=properties or {})

    def run(self, sql, properties=None):
        query = self.plan(sql, properties)
        self.queries[query.id] = query
        self.supervisor.run(query)
        return query.id

    def restart(self):
        self.supervisor.close()
        self.supervisor = self._running(self.config)

    def add_node(self, replica):
        """On Kafka it has a disk of its own. Embedded topics can only be shared in one folder."""
        node = replace(self.config.node, replica=replica)
        if node.bootstrap_servers:
            node = replace(node, data_dir=node.data_dir.with_name(replica))
        self._others.append(self._running(replace(self.config, node=node)))
        return self._others[-1]

    def _running(self, config):
        supervisor = Supervisor(config, self.log)
        for query in self.queries.values():
            supervisor.run(query)
        return supervisor

    def topic(self, name):
        return self.catalog.sources[name.upper()].topic

    def send(self, name, rows, **columns):
        """Takes (key, value) pairs."""
        keys = [key.to_bytes(4, signed=True) for key, _ in rows]
        values = [None if value is None else json.dumps(value).encode() for _, value in rows]
        topics.write(self.log, self.topic(name), values, keys, **columns)

    def changes(self, name):
        """(key, values of the row) in each partition's order. A window stays on the key."""
        return [
            (_key(record.key), record.value and tuple(json.loads(record.value).values()))
            for record in topics.read(self.log, self.topic(name))
        ]

    def table(self, name):
        return {key: row for key, row in dict(self.changes(name)).items() if row is not None}

    def dead_letters(self):
        letters = topics.values(self.log, self.config.node.internal("dead-letters"))
        return [msgspec.json.decode(letter, type=DeadLetter) for letter in letters]

    def wait_for(self, query_id, supervisor=None, **expected):
        def reached():
            status = (supervisor or self.supervisor).status(query_id)
            assert {name: getattr(status, name) for name in expected} == expected, status
            return status

        return eventually(reached)

    def close(self):
        for supervisor in (self.supervisor, *self._others):
            supervisor.close()


def _key(data):
    key = int.from_bytes(data[:4], signed=True)
    bounds = [int.from_bytes(data[at : at + 8]) for at in range(4, len(data), 8)]
    return (key, *bounds) if bounds else key


def open_streams(node, log, **settings):
    return closing(Streams(node, log, **settings))
