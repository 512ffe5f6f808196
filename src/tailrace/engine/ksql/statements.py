"""Runs one statement of the ksqlDB dialect."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from tailrace.cluster.membership.members import Members
from tailrace.engine.columnar import Columnar
from tailrace.engine.ksql import assertions, connectors, descriptions, listings, properties
from tailrace.engine.results import Answer, Result
from tailrace.engine.services import Services
from tailrace.engine.session import Session
from tailrace.engine.writing import RowEncoder, encode_inserts
from tailrace.errors import NotFound, Rejected, TailraceError, Unavailable, Unsupported
from tailrace.monitoring.query_log import QueryLog, Shape
from tailrace.monitoring.visibility import readable_topics
from tailrace.plan.changes import RemoveSource
from tailrace.plan.context import Context
from tailrace.plan.definitions import plan_definition
from tailrace.plan.inserts import plan_delete, plan_insert
from tailrace.plan.transient import ComputedPull, Push, plan_select
from tailrace.query.cursor import Cursor
from tailrace.query.lookups import Forwarded, Lookups
from tailrace.rights import STREAMS, Rights, lacking
from tailrace.runtime.queries import settings_for
from tailrace.sources.starts import offset_reset
from tailrace.sql import statements as st
from tailrace.sql.anonymize import UNPARSED, anonymize
from tailrace.sql.parser import parse
from tailrace.sql.passwords import quotable, without_settings
from tailrace.sql.script import Piece
from tailrace.sql.tree import Relation, Select
from tailrace.sql.walking import names_read, walk

_QUERIES = (Select, st.PrintTopic)
_KEYS_IN_A_TRANSACTION = 100_000


class PendingLookup(NamedTuple):
    """A lookup that its user may make, and that another node has to answer."""

    forwarded: Forwarded[tuple[str, Shape]]
    user: str
    text: str
    shape: Shape

    @property
    def group(self) -> Hashable:
        return self.forwarded.group


class Streaming:
    def __init__(
        self,
        services: Services,
        query_log: QueryLog,
        lookups: Lookups[tuple[str, Shape]],
        members: Members,
        columnar: Columnar,
    ) -> None:
        self._columnar = columnar
        self._services = services
        self._query_log = query_log
        self._lookups = lookups
        self._members = members
        self._seen_changes = members.changes

    def run(self, piece: Piece, script: str, session: Session, query: bool | None = None) -> Result:
        """`query` says whether the statement must be one, must not be one, or may be either."""
        shown = without_settings(piece.text)
        try:
            with _pointing_into(script):
                statement = parse(piece.text, session.variables, piece.origin)
        except TailraceError as error:
            self._query_log.start(session.user, shown, self._query_log.shape("ksql", UNPARSED))(
                error
            )
            raise
        shape = self._query_log.shape("ksql", anonymize(statement))
        finish = self._query_log.start(session.user, shown, shape)
        try:
            with _pointing_into(script):
                _check_endpoint(statement, query)
                self._await_command(session.after_command)
                self._check_rights(statement, session.rights)
                if not isinstance(statement, _QUERIES):
                    result = self._answer(statement, session).result(shown)
                    finish(None)
                    return result
                cursor = self._open(statement, piece.text, session, shape)
        except BaseException as error:
            finish(error)
            raise
        cursor.on_close(finish)
        return Result(piece.text, "ksql", cursor=cursor)

    def lookup(self, text: str, session: Session) -> Cursor | PendingLookup | None:
        if (changes := self._members.changes) != self._seen_changes:
            # A table may have another owner now.
            self._lookups.forget()
            self._seen_changes = changes
        if (answer := self._lookups.answer(text)) is None:
            return None
        found, (table, shape) = answer
        if not session.rights.reads(STREAMS, table):
            return None
        if isinstance(found, Forwarded):
            return PendingLookup(found, session.user, text, shape)
        self._query_log.note(session.user, text, shape)
        return found

    def forward(self, group: Sequence[PendingLookup]) -> Sequence[Cursor | None]:
        cursors = self._lookups.forward([pending.forwarded for pending in group])
        for pending, cursor in zip(group, cursors, strict=True):
            if cursor:
                self._query_log.note(pending.user, pending.text, pending.shape)
        return cursors

    def close_query(self, query_id: str, session: Session) -> None:
        push = self._services.queries.running().get(query_id)
        if push is None or push.cursor is None:
            raise NotFound(f"there is no push query {query_id}")
        if push.user != session.user:
            session.require_admin("end another user's query")
        push.cursor.stop()

    def _check_rights(self, statement: st.Statement, rights: Rights) -> None:
        """A view reads with the rights of the admin who made it."""
        if not rights.limited:
            return
        self._know(*names_read(statement))
        catalog = self._services.catalog
        # Also a name that WITH seems to define, in case the planner takes it otherwise.
        named = (node.name for node in walk(statement) if isinstance(node, Relation))
        for name in (*names_read(statement), *filter(catalog.has, named)):
            rights.require_read(STREAMS, name)
        match statement:
            case st.DescribeSource(name):
                rights.require_read(STREAMS, name)
            case st.PrintTopic(topic) if topic not in readable_topics(catalog, rights):
                hint = "it needs the right to every stream and table over it, and there must be one"
                raise lacking("read", f"the topic {topic}", hint)
            case st.Explain(st.CreateAsSelect() | st.InsertSelect()):
                rights.require_unlimited("explain a definition")
            case _ if isinstance(statement, st.ConnectorStatement):
                rights.require_unlimited("see connectors")

    def _context(self, session: Session) -> Context:
        given = properties.effective_properties(self._services.config, session)
        return self._services.definitions.context(given)

    def _open(
        self, statement: Select | st.PrintTopic, text: str, session: Session, shape: Shape
    ) -> Cursor:
        queries = self._services.queries
        if isinstance(statement, st.PrintTopic):
            if statement.topic.startswith("_tailrace"):
                session.require_admin("print an internal topic")
            return queries.print(statement, text, session.user)
        self._know(*names_read(statement))
        context = self._context(session)
        planned = plan_select(statement, context)
        if isinstance(planned, Push):
            return queries.push(planned, offset_reset(context.overrides), text, session.user)
        if isinstance(planned, ComputedPull):
            return queries.pull(planned, text, session.user)
        self._lookups.remember(text, statement, planned, (planned.selection.source.name, shape))
        if context.catalog is not self._services.catalog:
            self._lookups.forget()
        return queries.pull(planned)

    def _await_command(self, number: int | None) -> None:
        commands = self._services.commands
        if number is not None and number >= commands.accepted:
            commands.catch_up()
            if number >= commands.accepted:
                raise Unavailable(f"there is no command with the sequence number {number} yet")

    def _know(self, *names: str) -> None:
        """Looks for newer definitions if a name is unknown: another node may just have made it."""
        if any(not self._services.catalog.has(name) for name in names):
            self._services.commands.catch_up()

    def _answer(self, statement: st.Statement, session: Session) -> Answer:
        services = replace(self._services, rights=session.rights)
        match statement:
            case st.ControlQuery("TERMINATE", str(id)) if id in services.queries.running():
                self.close_query(id, session)
                return Answer("terminateQuery", {"queryId": id, "wasTerminated": True}, "Ended.")
            case _ if isinstance(statement, st.Definition):
                return self._define(statement, session)
            case _ if isinstance(statement, st.ConnectorStatement):
                return connectors.answer(services, statement, session)
            case st.InsertValues():
                return self._insert(statement, session)
            case st.Delete():
                return self._delete(statement, session)
            case st.SetProperty():
                return properties.set_property(statement, services.config, session)
            case st.Define():
                return properties.define(statement, session)
            case st.Show():
                return listings.show(services, statement, session)
            case st.DescribeSource(name, extended):
                self._know(name)
                if name in services.catalog.views:
                    return descriptions.describe_view(name, self._context(session))
                source = services.catalog.source(name, statement.position)
                return descriptions.describe_source(services, source, extended)
            case st.DescribeAll(kind, extended):
                sources = listings.sources_of_kind(services.catalog, kind)
                return descriptions.describe_sources(services, sources, extended)
            case st.DescribeFunction(name):
                return descriptions.describe_function(services.functions.get(name))
            case st.Explain():
                return descriptions.explain_statement(services, statement, self._context(session))
            case st.AssertTopic():
                return assertions.assert_topic(statement, services.log)
            case st.AssertSchema():
                return assertions.assert_schema(statement, services.schemas)
            case st.RunScript():
                raise Unsupported("a node reads no scripts", hint="run `tailrace sql -f FILE`")
        raise Unsupported(
            "a running node's settings do not change",
            hint="use SET for a session, or restart the node with --set",
        )

    def _define(self, statement: st.Definition, session: Session) -> Answer:
        session.require_admin("change definitions")
        given = properties.effective_properties(self._services.config, session)
        settings_for(self._services.config.streaming, {k: str(v) for k, v in given.items()})
        views = self._drop_views_first(statement, session)
        outcome, number = self._services.definitions.define(
            statement, given, self._services.commands
        )
        if views:
            message = f"{outcome.message} Dropped materialized views: {', '.join(views)}."
            outcome = replace(outcome, message=message)
        if statement == st.ControlQuery("TERMINATE", None):
            self._services.queries.stop_pushes()
        if outcome.warning:
            return Answer("warning_entity", {"message": outcome.message}, outcome.message)
        status = {"status": "SUCCESS", "message": outcome.message, "queryId": outcome.query_id}
        fields = {
            "commandId": outcome.command_id,
            "commandStatus": status,
            "commandSequenceNumber": -1 if number is None else number,
        }
        warning = None
        if isinstance(statement, st.CreateSource) and statement.kind == "TABLE":
            table = self._services.catalog.sources.get(statement.name)
            warning = self._services.definitions.keep_rows(table) if table else None
        if not warning:
            return Answer("currentStatus", fields, outcome.message)
        warned = {**fields, "warnings": [{"message": warning}]}
        return Answer("currentStatus", warned, f"{outcome.message}. {warning}")

    def _drop_views_first(self, statement: st.Definition, session: Session) -> list[str]:
        """For CASCADE. The DROP is planned before, so one that is refused drops no view."""
        if not isinstance(statement, st.DropSource) or not statement.cascade:
            return []
        self._services.commands.catch_up()
        change = plan_definition(statement, self._context(session)).change
        dropped = [e.name for e in change.edits if isinstance(e, RemoveSource)] if change else []
        return self._columnar.drop_views_over(dropped, session)

    def _insert(self, statement: st.InsertValues, session: Session) -> Answer:
        session.require_write(statement.target, "insert")
        self._know(statement.target)
        services = self._services
        inserts = plan_insert(statement, self._context(session))
        keys, values, timestamps = zip(
            *encode_inserts(inserts, services.schemas, services.functions), strict=True
        )
        services.writer.write(inserts[0].target.topic, values, keys, timestamps)
        return Answer(message=f"Inserted {_rows(len(values))}.")

    def _delete(self, statement: st.Delete, session: Session) -> Answer:
        session.require_write(statement.target, "delete")
        self._know(*names_read(statement), statement.target)
        services, count = self._services, 0
        target, pull = plan_delete(statement, self._context(session))
        encoder = RowEncoder(target, services.schemas)
        with closing(services.queries.pull(pull, user=session.user)) as cursor:
            found = map(encoder.key, cursor)
            while keys := list(islice(found, _KEYS_IN_A_TRANSACTION)):
                services.writer.write(target.topic, [None] * len(keys), keys)
                count += len(keys)
        return Answer(message=f"Deleted {_rows(count)}.")


def _rows(count: int) -> str:
    return "1 row" if count == 1 else f"{count:,} rows"


def _check_endpoint(statement: st.Statement, query: bool | None) -> None:
    if query is None or query == isinstance(statement, _QUERIES):
        return
    if query:
        raise Rejected("this endpoint runs only SELECT and PRINT", hint="send the rest to /ksql")
    raise Rejected("/ksql does not run SELECT or PRINT", hint="send it to /query or /query-stream")


@contextmanager
def _pointing_into(script: str) -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        error.sql = quotable(script)
        raise
