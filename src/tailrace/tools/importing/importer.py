"""The steps of an import, for the console and for `tailrace import` alike."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from tailrace.cluster.commands.routing import on_cluster
from tailrace.delivery.preview import preview
from tailrace.engine.core import Engine
from tailrace.engine.session import Session
from tailrace.errors import Rejected, TailraceError, Unavailable
from tailrace.log import partitions_of
from tailrace.plan.context import Context
from tailrace.schema import quoted
from tailrace.tools.importing import changes, sampling
from tailrace.tools.importing.inference import Inference, infer, new_group
from tailrace.tools.importing.sampling import surveyed
from tailrace.tools.importing.spec import METADATA, Cluster, ImportSpec, Message, TopicRequest
from tailrace.tools.importing.statements import Names, Placement, checked, read_columns, statements
from tailrace.warehouse.names import TableName


class Outcome(Struct):
    """What one message would become."""

    rows: list[list[Any]]
    reason: str | None


class Preview(Struct):
    statements: list[str]
    outcomes: list[Outcome]
    conflict: str | None
    """Why the names cannot be used now."""


class Created(Struct):
    statements: list[str]
    table: str
    """As SQL names it."""
    feed: str
    """The id in the pipeline of what consumes for the table."""
    upstream: list[str] = []
    """Those of the queries that fill what it consumes."""


class Importer:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._creating = Lock()

    def topics(self, where: Cluster, session: Session) -> list[dict[str, object]]:
        _check_access(where, session)
        with sampling.log_of(where, self._engine.config, self._engine.log) as log:
            topics = sorted(log.topics(), key=lambda topic: topic.name)
        shown = (topic for topic in topics if not sampling.is_internal(topic.name))
        return [{"name": topic.name, "partitions": topic.partitions} for topic in shown]

    def infer(self, request: TopicRequest, session: Session) -> Inference:
        engine = self._engine
        _check_access(request, session)
        if sampling.is_internal(request.topic):
            session.require_admin("sample an internal topic")
        with sampling.log_of(request, engine.config, engine.log) as log:
            sample = sampling.sample(log, request.topic)
            if of_database := changes.infer_changes(request, sample, self._context()):
                return of_database
            sources = engine.catalog.sources.values() if log is engine.log else ()
            declared = next((source for source in sources if source.topic == request.topic), None)
            inference = infer(request, sample, engine.registry, declared)
            by_schema = inference.basis == "registry"
            names_fields = by_schema or inference.spec.format == "JSONEachRow"
            if not names_fields or len(sample.messages) >= sample.size:
                return inference
            sample, complete = surveyed(log, request.topic, sample, by_schema=by_schema)
        inference = infer(request, sample, engine.registry, declared)
        if not complete:
            inference.notes.append(
                "only a part of the topic was searched for rare fields, so one may have no column"
            )
        return inference

    def preview(self, spec: ImportSpec, messages: Sequence[Message]) -> Preview:
        warehouse = self._engine.warehouse
        spec = checked(replace(spec, group=spec.group or new_group()), warehouse.store)
        if spec.streaming_table:
            texts = [
                changes.declaration(spec, self._context()),
                *statements(spec, self._placement()),
            ]
            return Preview(list(filter(None, texts)), [], self._conflict(spec))
        results = preview(
            warehouse,
            self._engine.registry,
            read_columns(spec),
            spec.format,
            [message.value for message in messages],
            spec.format_settings,
            spec.topic,
        )
        outcomes = [
            Outcome([_row(spec, message, row) for row in result.rows], result.reason)
            for message, result in zip(messages, results, strict=True)
        ]
        return Preview(statements(spec, self._placement()), outcomes, self._conflict(spec))

    def create(self, spec: ImportSpec, session: Session) -> Created:
        """Makes all three objects, or drops those that it made and raises."""
        session.require_admin("import")
        spec, names = checked(spec, self._engine.warehouse.store), Names.of(spec)
        if not spec.group or self._has_offsets(spec):
            spec = replace(spec, group=new_group())
        texts = statements(spec, self._placement())
        with self._creating:
            if conflict := self._conflict(spec):
                raise Rejected(
                    conflict, hint="choose another database, or another name for the table"
                )
            declaration = spec.streaming_table and changes.declaration(spec, self._context())
            if declaration:
                self._engine.ksql(declaration, session)
            made: list[TableName] = []
            try:
                for name, text in zip(names[-len(texts) :], texts, strict=True):
                    self._make(name, text, session, made)
            except Exception as error:
                self._undo(made, session, error)
                if declaration:
                    self._engine.ksql(f"DROP TABLE {quoted(spec.streaming_table)};", session)
                raise
        if not spec.streaming_table:
            return Created(texts, names.table.sql, f"table:{names.kafka}")
        queries = [f"query:{q.id}" for q in self._engine.catalog.writers(spec.streaming_table)]
        texts = [declaration, *texts] if declaration else texts
        return Created(texts, names.table.sql, f"table:{names.view}", queries)

    def _context(self) -> Context:
        return self._engine.services.definitions.context({})

    def _make(self, name: TableName, text: str, session: Session, made: list[TableName]) -> None:
        try:
            self._run(text, session)
        except Unavailable:
            made.append(name)  # It may have taken effect all the same.
            raise
        made.append(name)

    def _undo(self, made: list[TableName], session: Session, cause: Exception) -> None:
        where = on_cluster(self._engine.config)
        try:
            while made:
                self._run(f"DROP TABLE IF EXISTS {made[-1].sql}{where}", session)
                made.pop()
        except TailraceError as error:
            raise Unavailable(
                f"the import failed ({cause}), and could not be undone ({error.message})",
                hint=f"drop {', '.join(map(str, reversed(made)))}",
            ) from cause

    def _run(self, text: str, session: Session) -> None:
        try:
            result = self._engine.columnar.run_text(text, session)
        except TailraceError as error:
            error.position = None  # The caller did not write this text.
            raise
        if result.cursor:
            result.cursor.close()

    def _has_offsets(self, spec: ImportSpec) -> bool:
        """A table starts from its group's offsets, if it has any, whatever `start` says."""
        with sampling.log_of(spec, self._engine.config, self._engine.log) as log:
            topic = log.topic(spec.topic)
            return bool(topic and log.committed(spec.group, partitions_of(topic)))

    def _conflict(self, spec: ImportSpec) -> str | None:
        catalog, names = self._engine.warehouse.catalog, Names.of(spec)
        if spec.database not in catalog.databases:
            return f"there is no database {spec.database}"
        taken = [name for name in (names.table, names.kafka, names.view) if name in catalog.tables]
        return f"{taken[0]} already exists" if taken else None

    def _placement(self) -> Placement:
        where = on_cluster(self._engine.config)
        shards = {member.node.shard for member in self._engine.peers.members.known()}
        spread = len({shard % len(shards) for shard in shards}) == len(shards)
        return Placement(where, len(shards) if where and spread else 1)


def _check_access(where: Cluster, session: Session) -> None:
    session.rights.require_unlimited("sample topics")
    if where.cluster or where.brokers:
        session.require_admin("read another cluster")


def _member(value: Any, path: Sequence[str]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _row(spec: ImportSpec, message: Message, fields: dict[str, Any]) -> list[Any]:
    return [
        _member(fields, c.path) if c.origin == "field" else METADATA[c.origin].value(message)
        for c in spec.stored
    ]
