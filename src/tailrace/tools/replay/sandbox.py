"""A catalog, topics and persistent queries that live in memory, for one scenario."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tailrace import formats, functions
from tailrace.config.language import LanguageSettings
from tailrace.engine.writing import RowEncoder, encode_inserts
from tailrace.errors import BadRecord, Rejected
from tailrace.formats.logical import register_topic_schemas
from tailrace.log import Record, Topic
from tailrace.log.interface import partition_for
from tailrace.plan import changes
from tailrace.plan.catalog import Catalog
from tailrace.plan.context import Context
from tailrace.plan.definitions import plan_definition
from tailrace.plan.definitions.options import Options
from tailrace.plan.inserts import plan_insert
from tailrace.plan.logical import nodes
from tailrace.plan.physical.stages import PhysicalPlan
from tailrace.runtime.outbox import Outbox
from tailrace.runtime.processor import Environment
from tailrace.runtime.replay import replay
from tailrace.schema import DeadLetter, Row, Source
from tailrace.sources.starts import offset_reset
from tailrace.sources.times import wall_clock_ms
from tailrace.sql import statements as st
from tailrace.sql.properties import OF_SOURCES
from tailrace.tools.replay.messages import Messages
from tailrace.tools.replay.scenario import Input, Scenario

DEFAULT_PARTITIONS = 4


class Sandbox:
    def __init__(
        self, scenario: Scenario, settings: LanguageSettings, registry: functions.Registry
    ) -> None:
        self.catalog = Catalog()
        self.properties = dict(scenario.properties)
        self.functions = registry
        self.schemas = formats.MemoryRegistry()
        self.topics: dict[str, Topic] = {}
        self.records: list[Record] = []
        """Inputs and outputs, in the order in which they reached their topics."""
        self.outputs: list[dict[str, Any]] = []
        self.dead_letters: list[DeadLetter] = []
        self._settings = settings
        self._declared: dict[str, Source] = {}
        self._ends: Counter[tuple[str, int]] = Counter()
        # A scenario that places all its inputs itself runs on one partition from there on.
        self._by_key = not scenario.inputs or any(i.partition is None for i in scenario.inputs)
        for given in scenario.given_topics:
            self._create(given.name, given.partitions)
        register_topic_schemas(self.schemas, scenario.topics)

    def topic(self, name: str) -> Topic | None:
        return self.topics.get(name)

    def retention_ms(self, name: str) -> int | None:
        """No topic here has one, as a scenario's records never expire."""
        return None

    def context(self) -> Context:
        parts = (self.schemas, self.functions, self._settings, self.properties)
        return Context(self.catalog, self, *parts)

    def define(self, statement: st.Definition) -> None:
        if isinstance(statement, st.CreateSource):
            self._assume_topic(Options(statement.properties, OF_SOURCES))
        outcome = plan_definition(statement, self.context())
        if outcome.change is None:
            return
        # The server reads each change back from its log, so replay does too.
        change = changes.decode_change(changes.encode_change(outcome.change))
        for edit in change.edits:
            self._note(edit)
        for topic in outcome.topics:
            self._create(topic.name, topic.partitions)
        for schema in outcome.schemas:
            formats.register_schema(schema.side, self.schemas, if_absent=schema.if_absent)
        self.catalog = self.catalog.apply(change)
        for name in {source.topic for source in outcome.deleted}:
            self._delete(name)

    def insert(self, statement: st.InsertValues) -> None:
        inserts = plan_insert(statement, self.context())
        target, encoded = inserts[0].target, encode_inserts(inserts, self.schemas, self.functions)
        self._write(target, [Record(target.topic, 0, -1, at, k, v) for k, v, at in encoded])

    def delete_rows(self, target: Source, keys: Iterable[Row]) -> None:
        encoded, now = map(RowEncoder(target, self.schemas).key, keys), wall_clock_ms()
        self._write(target, [Record(target.topic, 0, -1, now, key, None) for key in encoded])

    def feed(self, inputs: Sequence[Input]) -> None:
        """Writes the inputs, and runs each persistent query to its end, oldest first."""
        messages = {name: Messages(of, self.schemas) for name, of in self._declared.items()}
        for number, given in enumerate(inputs):
            if given.topic not in messages:
                raise Rejected(f"input {number}: no stream or table is on the topic {given.topic}")
            try:
                self._append(messages[given.topic].record(given), given.partition)
            except BadRecord as error:
                raise Rejected(f"input {number}: {error.message}") from None
        for query in self.catalog.queries.values():
            if not query.paused:
                self._run(query)

    def run(self, query_id: str, plan: PhysicalPlan) -> Iterator[Outbox]:
        """Runs a query over all that has been written."""
        environment = Environment(query_id=query_id, functions=self.functions, schemas=self.schemas)
        is_push = isinstance(plan.root, nodes.Output)
        starts_empty = is_push and offset_reset(self.properties) == "latest"
        return replay(plan, environment, self.records, starts_empty=starts_empty)

    def _run(self, query: changes.Query) -> None:
        written: list[Record] = []
        for out in self.run(query.id, query.physical):
            written += out.records(query.sink.topic)
            self.dead_letters += out.dead_letters
        self._write(query.sink, written)

    def _write(self, target: Source, records: Iterable[Record]) -> None:
        messages = Messages(target, self.schemas)
        for record in records:
            key = record.key
            if key is not None and target.window:
                key, _, _ = formats.split_window(key, target.window)
            self._append(record, self._partition_of(target.topic, key) if self._by_key else 0)
            self.outputs.append(messages.output(record))

    def _partition_of(self, topic: str, key: bytes | None) -> int:
        return 0 if key is None else partition_for(key, self.topics[topic].partitions)

    def _append(self, record: Record, partition: int | None) -> None:
        if partition is None:
            partition = self._partition_of(record.topic, record.key)
        elif partition >= self.topics[record.topic].partitions:
            raise BadRecord(f"the topic {record.topic} has no partition {partition}")
        offset = self._ends[record.topic, partition]
        self._ends[record.topic, partition] += 1
        self.records.append(record._replace(partition=partition, offset=offset))

    def _note(self, edit: changes.Edit) -> None:
        if isinstance(edit, changes.PutSource):
            source = edit.source
            first = self._declared.get(source.topic, source)
            if first.name == source.name or first.name not in self.catalog.sources:
                self._declared[source.topic] = source

    def _assume_topic(self, options: Options) -> None:
        """A topic exists as the first statement about it says."""
        name, partitions = options.text("KAFKA_TOPIC"), options.number("PARTITIONS", 1)
        if name and name not in self._declared and (partitions or name not in self.topics):
            self._create(name, partitions or DEFAULT_PARTITIONS)

    def _create(self, name: str, partitions: int) -> None:
        self.topics[name] = Topic(name, partitions, replicas=1, identity=name)

    def _delete(self, topic: str) -> None:
        del self.topics[topic], self._declared[topic]
        self.records = [record for record in self.records if record.topic != topic]
        self._ends = Counter({at: end for at, end in self._ends.items() if at[0] != topic})
        for is_key in (True, False):
            self.schemas.delete_subject(formats.subject_of(topic, is_key))
