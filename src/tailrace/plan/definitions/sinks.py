"""Plans persistent queries: CREATE ... AS SELECT and INSERT INTO ... SELECT."""

import dataclasses
import re

from msgspec.structs import replace

from tailrace import formats
from tailrace.errors import Rejected
from tailrace.plan.changes import PutQuery, PutSource, Query, Rebuild, RemoveQuery
from tailrace.plan.context import Context
from tailrace.plan.definitions.commands import change, command_id
from tailrace.plan.definitions.encoding import (
    checked_schemas,
    format_of,
    keeping_nulls,
    named_after,
    timestamp_column,
)
from tailrace.plan.definitions.options import Options
from tailrace.plan.definitions.rebuilding import changes_key, check_rebuild
from tailrace.plan.definitions.replacing import already_there, check_upgrade
from tailrace.plan.definitions.results import PLACEHOLDER, Result, fitted, result_of
from tailrace.plan.definitions.topics import topic_for
from tailrace.plan.logical import nodes
from tailrace.plan.outcome import NewTopic, Outcome
from tailrace.plan.physical.planner import plan_physical
from tailrace.plan.physical.replacing import taking_over
from tailrace.schema import Format, Source
from tailrace.sources.starts import StartAt, parse_start_at
from tailrace.sql import statements as st
from tailrace.sql.parser import parse_duration
from tailrace.sql.printer import to_sql
from tailrace.sql.properties import OF_INSERTS, OF_SINKS

# A query's id becomes part of the names of topics, groups and directories.
_UNSAFE = re.compile(r"[^A-Za-z0-9_]")
_MAX_ID_LENGTH = 100
_MIN_IDLE_TIMEOUT_MS = 1000
_NO_KEY = Format("NONE")
_OWN_PREFIXES = ("CSAS_", "CTAS_", "CST_", "INSERTQUERY_", "TRANSIENT_")


def create_as_select(statement: st.CreateAsSelect, context: Context) -> Outcome:
    if outcome := already_there(statement, context.catalog):
        return outcome
    result = result_of(statement.query, statement.kind, context)
    options = Options(statement.properties, OF_SINKS)
    if not result.values and not _has_empty_values(options, result):
        result = dataclasses.replace(result, values=(PLACEHOLDER,))
    sink, new_topics = _sink(statement, options, result, context)
    stem = f"C{sink.kind[0]}AS_{sink.name[:_MAX_ID_LENGTH]}"
    query = _query(f"{stem}_{context.catalog.sequence}", statement, options, result, sink, context)
    ended: list[RemoveQuery] = []
    if old := context.catalog.sources.get(sink.name):
        replaced = _replaced_query(sink, context)
        if _needs_rebuild(old, replaced, query):
            query = _rebuilding(old, replaced, query, context)
            ended = [RemoveQuery(replaced.id)] if replaced else []
        else:
            check_upgrade(old, sink)
            query = _in_place(replaced, query, options) if replaced else query
    return Outcome(
        command_id(sink.kind, sink.name, "create"),
        f"Created query with ID {query.id}",
        change(statement, context, *ended, PutSource(sink), PutQuery(query)),
        query_id=query.id,
        topics=new_topics,
        schemas=checked_schemas(sink, context, if_absent=False),
    )


def insert_select(statement: st.InsertSelect, context: Context) -> Outcome:
    target = context.catalog.source(statement.target)
    if target.kind == "TABLE":
        raise Rejected(f"a query can insert only into a stream, and {target.name} is a table")
    if target.read_only:
        raise Rejected(f"{target.name} is a read-only SOURCE STREAM")
    if target.envelope:
        raise Rejected(f"{target.name} follows a database, so change it there")
    if any(column.role == "headers" for column in target.columns):
        raise Rejected(f"{target.name} has header columns, which a query cannot write")
    if context.topics.topic(target.topic) is None:
        raise Rejected(f"{target.name} writes the topic {target.topic}, which no longer exists")
    formats.check_schema(formats.Side.key_of(target), context.schemas)
    options = Options(statement.properties, OF_INSERTS)
    query_id = _insert_id(options, context)
    result = fitted(result_of(statement.query, "STREAM", context), target)
    # The TIMESTAMP column is for the target's readers: inserted records keep their own time.
    query = _query(query_id, statement, options, result, replace(target, timestamp=None), context)
    return Outcome(
        command_id("stream", target.name, "create"),
        f"Created query with ID {query.id}",
        change(statement, context, PutQuery(query)),
        query_id=query.id,
    )


def _query(
    query_id: str,
    statement: st.CreateAsSelect | st.InsertSelect,
    options: Options,
    result: Result,
    sink: Source,
    context: Context,
) -> Query:
    root = nodes.Sink(nodes.Project(result.step, tuple(i.expression for i in result.values)), sink)
    plan = nodes.Plan(root=root, stop_on_bad_timestamp=context.stops_on_bad_timestamp)
    return Query(
        id=query_id,
        statement=to_sql(statement),
        plan=plan,
        physical=plan_physical(plan, context.catalog.retimed(), _idle_timeout(options, root)),
        inserts=isinstance(statement, st.InsertSelect),
        properties={key: str(value) for key, value in context.overrides.items()},
        start_at=_start_at(options),
    )


def _start_at(options: Options) -> StartAt | None:
    text = options.text("START_AT")
    with options.blaming("START_AT"):
        return None if text is None else parse_start_at(text)


def _has_empty_values(options: Options, result: Result) -> bool:
    name = options.either("VALUE_FORMAT", "FORMAT") or result.sources[0].value_format.name
    return name.upper() == "JSON"


def _idle_timeout(options: Options, root: nodes.Sink) -> int | None:
    if (text := options.text("IDLE_TIMEOUT")) is None:
        return None
    if not any(map(nodes.needs_watermark, nodes.bottom_up(root))):
        raise options.error(
            "IDLE_TIMEOUT", "the query has no window or join of a stream for IDLE_TIMEOUT to close"
        )
    with options.blaming("IDLE_TIMEOUT"):
        timeout = parse_duration(text)
    if timeout < _MIN_IDLE_TIMEOUT_MS:
        raise options.error("IDLE_TIMEOUT", "IDLE_TIMEOUT must be at least 1 SECOND")
    return timeout


def _sink(
    statement: st.CreateAsSelect, options: Options, result: Result, context: Context
) -> tuple[Source, tuple[NewTopic, ...]]:
    first = result.sources[0]
    topic = _topic_name(statement, options, result, context)
    partitions, new_topics = topic_for(
        topic,
        options,
        context,
        is_table=statement.kind == "TABLE",
        window=result.window,
        like=context.topics.topic(first.topic),
    )
    sink = Source(
        name=statement.name,
        kind=statement.kind,
        columns=result.columns,
        topic=topic,
        partitions=partitions,
        key_format=_key_format(statement, options, result, context),
        value_format=format_of(options, context, "VALUE", len(result.values), first.value_format),
        window=result.window,
        timestamp=timestamp_column(options, result.columns),
        derived=True,
        statement=to_sql(statement),
    )
    return keeping_nulls(sink, context), new_topics


def _topic_name(
    statement: st.CreateAsSelect, options: Options, result: Result, context: Context
) -> str:
    topic = options.text("KAFKA_TOPIC")
    if topic is None:
        old = context.catalog.sources.get(statement.name)
        topic = old.topic if old else context.text("ksql.output.topic.name.prefix") + statement.name
    if any(source.topic == topic for source in result.sources):
        raise options.error(
            "KAFKA_TOPIC",
            f"the query would read its own output from the topic {topic}, without end",
            "name another topic with KAFKA_TOPIC",
        )
    return topic


def _key_format(
    statement: st.CreateAsSelect, options: Options, result: Result, context: Context
) -> Format:
    inherited = result.sources[0].key_format
    if statement.query.partition_by and not result.keys:
        if format_of(options, context, "KEY", 0, _NO_KEY).name != _NO_KEY.name:
            raise options.error("KEY_FORMAT", "PARTITION BY NULL leaves no key to have a format")
        return _NO_KEY
    like = None if result.keys and inherited.name == _NO_KEY.name else inherited
    chosen = format_of(options, context, "KEY", len(result.keys), like)
    is_named = "KEY_FORMAT" in options or "FORMAT" in options
    # PARTITION BY is about the key that consumers see, so its format is never changed unasked.
    if not is_named and not statement.query.partition_by and not _holds_key(chosen, result):
        return format_of(options, context, "KEY", len(result.keys), Format("JSON"))
    return named_after(statement.name, chosen)


def _holds_key(key_format: Format, result: Result) -> bool:
    if result.key_wants_json and key_format.name in ("KAFKA", "DELIMITED"):
        return False
    try:
        formats.check_columns(
            formats.Side("", key_format, tuple(k.field for k in result.keys), True)
        )
    except Rejected:
        return False
    return True


def _replaced_query(sink: Source, context: Context) -> Query | None:
    writers = context.catalog.writers(sink.name)
    if inserters := [query.id for query in writers if query.inserts]:
        raise Rejected(
            f"{sink.name} is also written by {', '.join(inserters)}",
            hint="TERMINATE each of those queries first",
        )
    return writers[0] if writers else None


def _needs_rebuild(old: Source, replaced: Query | None, query: Query) -> bool:
    """A stream may no longer hold what a table was made from, so that takes a START_AT."""
    if old.is_database_copy or not (old.derived and old.kind == query.sink.kind == "TABLE"):
        return False
    if query.start_at is not None:
        return True
    if any(source.kind == "STREAM" for source in query.sources):
        return False
    is_same_table = replace(old, statement="") == replace(query.sink, statement="")
    return not (
        replaced and is_same_table and replaced.physical.root.input == query.physical.root.input
    )


def _rebuilding(old: Source, replaced: Query | None, query: Query, context: Context) -> Query:
    check_rebuild(old, query, context)
    # The rebuild before this one may not have finished.
    last = replaced.rebuild if replaced and replaced.rebuild else Rebuild((), False)
    ids = (*last.replaces, replaced.id) if replaced else ()
    rebuild = Rebuild(ids, last.changes_key or changes_key(old, query.sink))
    return replace(
        query,
        start_at="EARLIEST" if query.start_at is None else query.start_at,
        rebuild=rebuild if old.topic == query.sink.topic else None,
        paused=bool(replaced and replaced.paused),
    )


def _in_place(replaced: Query, query: Query, options: Options) -> Query:
    if query.start_at not in (None, replaced.start_at):
        raise options.error(
            "START_AT",
            "a stream cannot be rebuilt, since its readers have had its rows",
            "leave START_AT out, or DROP the stream and create it again",
        )
    physical = taking_over(replaced.physical, query.physical)
    return replace(
        replaced,
        statement=query.statement,
        plan=query.plan,
        physical=physical,
        properties=query.properties,
    )


def _insert_id(options: Options, context: Context) -> str:
    if (given := options.text("QUERY_ID")) is None:
        return f"INSERTQUERY_{context.catalog.sequence}"
    query_id = given.upper()
    if _UNSAFE.search(given) or not 0 < len(given) <= _MAX_ID_LENGTH:
        problem = f"a query's id has at most {_MAX_ID_LENGTH} letters, digits and underscores"
    elif query_id.startswith(_OWN_PREFIXES):
        problem = f"ids that start with {', '.join(_OWN_PREFIXES)} are reserved"
    elif query_id in context.catalog.queries:
        problem = f"the query {query_id} already exists"
    else:
        return query_id
    raise options.error("QUERY_ID", problem)
