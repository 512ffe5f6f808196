"""The streaming catalog, as the command log makes it, and the persistent queries that it holds."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import starmap

import msgspec

from tailrace import formats, functions, migrations
from tailrace.cluster.commands.log import CommandLog
from tailrace.config import Config
from tailrace.errors import Rejected, TailraceError
from tailrace.log import Log, partitions_of
from tailrace.log.retention import Retention
from tailrace.plan import changes
from tailrace.plan.catalog import Catalog
from tailrace.plan.context import Context
from tailrace.plan.definitions import plan_definition
from tailrace.plan.definitions.rebuilding import breaking_change
from tailrace.plan.outcome import Outcome
from tailrace.runtime.queries import Query
from tailrace.runtime.supervisor import Supervisor
from tailrace.schema import Source, quoted
from tailrace.sources.samples import newest_records
from tailrace.sources.starts import Start, offset_reset, starts_at, starts_of
from tailrace.sql.statements import Definition

logger = logging.getLogger(__name__)


class StreamingCommand(msgspec.Struct, frozen=True, tag="streaming"):
    id: str
    """As ksqlDB names it, such as stream/`ORDERS`/create."""
    change: msgspec.Raw
    starts: dict[str, tuple[Start, ...]] = {}
    """Where each new query begins. It is fixed here, so that a slow start skips nothing."""


class CatalogCommand(msgspec.Struct, frozen=True, tag="catalog"):
    """In a snapshot of the command log: the catalog as earlier commands had left it."""

    change: msgspec.Raw
    """Makes it from an empty one."""
    starts: dict[str, tuple[Start, ...]] = {}


class StreamingState:
    """What the streaming commands come to."""

    def __init__(self) -> None:
        self.catalog = Catalog()
        self.starts: dict[str, tuple[Start, ...]] = {}

    def apply(self, command: StreamingCommand | CatalogCommand) -> None:
        change = migrations.read_change(bytes(command.change), self.catalog)
        is_whole = isinstance(command, CatalogCommand)
        catalog = (Catalog(sequence=change.sequence) if is_whole else self.catalog).apply(change)
        starts = self.starts | command.starts
        self.starts = {id: each for id, each in starts.items() if id in catalog.queries}
        self.catalog = catalog

    def whole(self) -> CatalogCommand:
        catalog = self.catalog
        edits: list[changes.Edit] = [
            *map(changes.PutSource, catalog.sources.values()),
            *starmap(changes.PutType, catalog.types.items()),
            *starmap(changes.PutView, catalog.views.items()),
            *map(changes.PutQuery, catalog.queries.values()),
        ]
        return CatalogCommand(self._change(edits), self.starts)

    def of_sources(self, text: str) -> CatalogCommand:
        """With only the streams and tables that a text may name."""
        named = [s for s in self.catalog.sources.values() if s.name.casefold() in text.casefold()]
        return CatalogCommand(self._change(list(map(changes.PutSource, named))))

    def _change(self, edits: list[changes.Edit]) -> msgspec.Raw:
        sequence = self.catalog.sequence - 1
        change = changes.Change(statement="", edits=tuple(edits), sequence=sequence)
        return msgspec.Raw(changes.encode_change(change))


class Definitions:
    """`readers` names what else reads a source."""

    def __init__(
        self,
        config: Config,
        log: Log,
        retention: Retention,
        schemas: formats.Registry,
        functions: functions.Registry,
        supervisor: Supervisor,
        readers: Callable[[str], list[str]],
    ) -> None:
        self._state = StreamingState()
        self.command_ids: dict[str, None] = {}
        self._readers = readers
        self._config = config
        self._log = log
        self._retention = retention
        self._schemas = schemas
        self._functions = functions
        self._supervisor = supervisor
        self._running: dict[str, changes.Query] = {}
        self._ended: list[str] = []

    @property
    def catalog(self) -> Catalog:
        return self._state.catalog

    def context(self, properties: Mapping[str, object]) -> Context:
        return Context(
            self.catalog,
            self._log,
            self._schemas,
            self._functions,
            self._config.language,
            properties,
            sample=partial(newest_records, self._log),
        )

    def define(
        self, statement: Definition, properties: Mapping[str, object], commands: CommandLog
    ) -> tuple[Outcome, int | None]:
        """Runs a statement, and gives its outcome with its number in the command log."""
        outcomes: list[Outcome] = []

        def check() -> bytes | None:
            outcomes.append(outcome := plan_definition(statement, self.context(properties)))
            if outcome.change is None:
                return None
            self._refuse_breakage(outcome.change)
            self._provide(outcome)
            change = msgspec.Raw(changes.encode_change(outcome.change))
            starts = self._new_starts(outcome.change, offset_reset(properties))
            return msgspec.json.encode(StreamingCommand(outcome.command_id, change, starts))

        number = commands.submit(check)
        if left := " ".join(filter(None, map(self._delete_topic, outcomes[-1].deleted))):
            return replace(outcomes[-1], message=f"{outcomes[-1].message} {left}"), number
        return outcomes[-1], number

    def _refuse_breakage(self, change: changes.Change) -> None:
        for edit in change.edits:
            if isinstance(edit, changes.RemoveSource) and (views := self._readers(edit.name)):
                raise Rejected(
                    f"cannot drop {edit.name}, since {', '.join(views)} reads it",
                    hint=f"run DROP VIEW {views[0]} first, or add CASCADE",
                )
            if isinstance(edit, changes.PutQuery) and edit.query.id not in self.catalog.queries:
                self._refuse_earlier_records(edit.query)
                if not edit.query.inserts:
                    self._refuse_to_break_views(edit.query.sink)

    def _refuse_to_break_views(self, new: Source) -> None:
        old, views = self.catalog.sources.get(new.name), self._readers(new.name)
        if old and views and (what := breaking_change(old, new, [c.name for c in old.columns])):
            raise Rejected(
                f"cannot change the {what} of {old.name}, since {', '.join(views)} reads it",
                hint=f"run DROP VIEW {views[0]} first",
            )

    def _refuse_earlier_records(self, query: changes.Query) -> None:
        """They would be part of the result, which would then not equal its SELECT."""
        sink = query.sink
        if query.inserts or query.rebuild or not (topic := self._log.topic(sink.topic)):
            return
        partitions = partitions_of(topic)
        if self._log.starts(partitions) == self._log.ends(partitions, uncommitted=True):
            return
        name = quoted(sink.name)
        delete = f"DROP {sink.kind} {name} DELETE TOPIC;"
        if sink.name not in self.catalog.sources:
            on = f"KAFKA_TOPIC='{sink.topic}', KEY_FORMAT='KAFKA', VALUE_FORMAT='KAFKA'"
            delete = f"CREATE STREAM {name} (v BYTES) WITH ({on}); DROP STREAM {name} DELETE TOPIC;"
        adding = "to add to them, declare the stream and use INSERT INTO; " * (
            sink.kind == "STREAM"
        )
        raise Rejected(
            f"the topic {sink.topic} already holds records, which would stay in {sink.name}",
            hint=f"name a new KAFKA_TOPIC; {adding}or delete them first: {delete}",
        )

    def keep_rows(self, table: Source) -> str | None:
        """Keeps retention from taking a declared table's rows, or else warns that it will."""
        try:
            deleted = None if table.window else self._retention.keep_for_table(table.topic)
        except TailraceError as error:
            deleted = f"old records, perhaps ({error.message})"
        return deleted and (
            f"The topic {table.topic} deletes {deleted}, so {table.name} will lose rows that are "
            "not written again. Set the topic's cleanup.policy to compact."
        )

    def _provide(self, outcome: Outcome) -> None:
        for topic in outcome.topics:
            self._retention.create_topic(*topic)
        for schema in outcome.schemas:
            formats.register_schema(schema.side, self._schemas, if_absent=schema.if_absent)

    def _new_starts(
        self, change: changes.Change, reset: str | None
    ) -> dict[str, tuple[Start, ...]]:
        from_beginning = reset == "earliest" if reset else None
        return {
            edit.query.id: starts_of(self._log, edit.query.sources, from_beginning)
            if edit.query.start_at is None
            else starts_at(self._log, edit.query.sources, edit.query.start_at)
            for edit in change.edits
            if isinstance(edit, changes.PutQuery) and edit.query.id not in self.catalog.queries
        }

    def _delete_topic(self, source: Source) -> str:
        """Says which subjects are left. The source is gone by now, so that is no failure."""
        left = []
        if self._log.topic(source.topic):
            self._log.delete_topic(source.topic)
        for is_key, format in ((True, source.key_format), (False, source.value_format)):
            # Other topics may share a subject that only the record names.
            is_shared = format.subject_strategy == "RecordNameStrategy"
            if formats.features(format.name).infers and not is_shared:
                subject = formats.subject_of(source.topic, is_key, format)
                try:
                    self._schemas.delete_subject(subject)
                except TailraceError as error:
                    left.append(f"The subject {subject} was not deleted: {error.message}.")
        return " ".join(left)

    def apply(self, command: StreamingCommand | CatalogCommand) -> None:
        before = self.catalog
        self._state.apply(command)
        if isinstance(command, StreamingCommand):
            self.command_ids[command.id] = None
            self._ended += before.queries.keys() - self.catalog.queries.keys()

    def settle(self) -> None:
        """Makes what runs on this node match the catalog."""
        while self._ended:
            self._drop(self._ended.pop())
        for query in self.catalog.queries.values():
            if self._running.get(query.id) != query:
                self._run(query)

    def starts_of(self, query_id: str) -> tuple[Start, ...]:
        return self._state.starts[query_id]

    @contextmanager
    def pausing_queries(self) -> Iterator[None]:
        """On this node alone. The caller keeps commands from being applied meanwhile."""
        with ExitStack() as paused:
            for query in self._running.values():
                if not query.paused:
                    paused.callback(self._supervisor.resume, query.id)
                    self._supervisor.pause(query.id)
            yield

    def _run(self, query: changes.Query) -> None:
        was_running = query.id in self._running and not self._running[query.id].paused
        if query.paused and was_running:
            self._supervisor.pause(query.id)
        else:
            self._supervisor.run(
                Query(
                    id=query.id,
                    plan=query.physical,
                    starts=self._state.starts[query.id],
                    properties=query.properties,
                    paused=query.paused,
                    rebuild=query.rebuild,
                )
            )
        self._running[query.id] = query

    def _drop(self, query_id: str) -> None:
        self._running.pop(query_id, None)
        try:
            self._supervisor.drop(query_id)
        except TailraceError as error:
            logger.warning("%s left topics behind until the next start: %s", query_id, error)
