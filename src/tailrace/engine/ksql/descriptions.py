"""DESCRIBE and EXPLAIN, and types, columns and queries in the JSON shapes of ksqlDB's API."""

from collections.abc import Iterator, Sequence

from tailrace.engine.results import Answer, Entity
from tailrace.engine.services import Services
from tailrace.errors import Rejected
from tailrace.functions import Function
from tailrace.functions.java.iso_times import timestamp_text
from tailrace.log import partitions_of
from tailrace.plan.changes import PutQuery, Query
from tailrace.plan.context import Context
from tailrace.plan.definitions import plan_definition
from tailrace.plan.definitions.views import columns_of
from tailrace.plan.explain import explain
from tailrace.plan.transient import Pull, plan_select
from tailrace.runtime.queries import group_of
from tailrace.runtime.tasks.positions import read_positions
from tailrace.schema import ArrayType, Column, DecimalType, MapType, Source, SqlType, StructType
from tailrace.sql import statements
from tailrace.sql.tree import Select


def describe_source(services: Services, source: Source, extended: bool) -> Answer:
    entity = _source_entity(services, source, extended)
    rows = [(c.name, c.type, _column_note(source, c)) for c in source.columns]
    message = "\n".join(_source_facts(source, entity)) if extended else None
    headings = "Field", "Type", "Role"
    return Answer("sourceDescription", {"sourceDescription": entity}, message, headings, rows)


def describe_view(name: str, context: Context) -> Answer:
    planned, text = columns_of(name, context), context.catalog.views[name]
    columns = [Column(item.name, item.type) for item in planned.items]
    fields = {"name": name, "statement": text, "fields": list(map(column_entity, columns))}
    rows = [(column.name, column.type, "") for column in columns]
    return Answer("viewDescription", fields, text, ("Field", "Type", "Role"), rows)


def describe_sources(services: Services, sources: Sequence[Source], extended: bool) -> Answer:
    entities = [_source_entity(services, source, extended) for source in sources]
    rows = [(s.name, c.name, c.type, _column_note(s, c)) for s in sources for c in s.columns]
    headings = "Name", "Field", "Type", "Role"
    return Answer("source_descriptions", {"sourceDescriptions": entities}, None, headings, rows)


def describe_function(function: Function) -> Answer:
    variants = [
        {
            "arguments": [
                {"name": p.name, "type": str(p.type), "description": "", "isVariadic": p.variadic}
                for p in variant.parameters
            ],
            "returnType": str(variant.returns),
            "description": variant.description,
        }
        for variant in function.variants
    ]
    fields = {
        "name": function.name,
        "description": function.description,
        "author": "",
        "version": "",
        "path": function.path,
        "functions": variants,
        "type": function.kind,
    }
    rows = [
        (signature, variant.returns, variant.description)
        for signature, variant in zip(function.signatures(), function.variants, strict=True)
    ]
    return Answer("describe_function", fields, None, ("Function", "Returns", "Description"), rows)


def explain_statement(
    services: Services, statement: statements.Explain, context: Context
) -> Answer:
    match statement.subject:
        case str(query_id):
            entity = query_entity(services, services.catalog.query(query_id, statement.position))
        case Select() as select:
            entity = _push_entity(select, context)
        case definition:
            change = plan_definition(definition, context).change
            queries = [e.query for e in change.edits if isinstance(e, PutQuery)] if change else []
            if not queries:
                raise Rejected("the statement would start no query", position=statement.position)
            entity = query_entity(services, queries[0]) | {"state": None, "ksqlHostQueryStatus": {}}
    errors = [f"Error: {error['errorMessage']}" for error in entity["queryErrors"]]
    message = "\n".join([entity["executionPlan"], *_watermark_lines(entity), *errors])
    return Answer("queryDescription", {"queryDescription": entity}, message)


def query_entity(services: Services, query: Query) -> Entity:
    status, state = services.supervisor.status(query.id), query_state(services, query)
    server = services.config.server
    errors = []
    if status and status.error:
        errors = [
            {"errorMessage": status.error, "timestamp": status.error_time_ms, "type": "UNKNOWN"}
        ]
    return _plan_entity(explain(query.plan), query.sink.columns, query.sources) | {
        "id": query.id,
        "statementText": query.statement,
        "windowType": query.sink.window and query.sink.window.kind,
        "sinks": [query.sink.name],
        "overriddenProperties": query.properties,
        "ksqlHostQueryStatus": {f"{server.host}:{server.ksql_port}": state},
        "queryType": "PERSISTENT",
        "queryErrors": errors,
        "state": state,
        "consumerGroupId": group_of(services.config.node, query.id),
        **_watermark_fields(services, query),
    }


def _watermark_fields(services: Services, query: Query) -> Entity:
    status = services.statuses.of_query(query.id)
    return {"watermarkMs": status.watermark_ms, "watermarkHeldBy": status.watermark_held_by}


def _watermark_lines(query: Entity, label: str = "Watermark") -> Iterator[str]:
    if (watermark := query.get("watermarkMs")) is not None:
        holder = query["watermarkHeldBy"]
        yield f"{label}: {timestamp_text(watermark)}" + (holder and f", held back by {holder}")


def _push_entity(select: Select, context: Context) -> Entity:
    planned = plan_select(select, context)
    if not isinstance(planned, Pull):
        entity = _plan_entity(explain(planned.plan), planned.columns, planned.sources)
        return entity | {"queryType": "PUSH" if select.emit else "PULL"}
    source = planned.selection.source
    how = "Look up keys in" if planned.keys is not None and source.kind == "TABLE" else "Scan"
    return _plan_entity(f"{how} {source.name}", planned.columns, [source]) | {"queryType": "PULL"}


def _plan_entity(plan: str, columns: Sequence[Column], sources: Sequence[Source]) -> Entity:
    return {
        "id": "",
        "statementText": "",
        "windowType": None,
        "fields": [column_entity(column) for column in columns],
        "sources": [source.name for source in sources],
        "sinks": [],
        "topology": plan,
        "executionPlan": plan,
        "overriddenProperties": {},
        "ksqlHostQueryStatus": {},
        "queryType": "PUSH",
        "queryErrors": [],
        "tasksMetadata": [],
        "state": None,
    }


def _source_entity(services: Services, source: Source, extended: bool) -> Entity:
    readers, writers = services.catalog.readers(source.name), services.catalog.writers(source.name)
    topic = services.log.topic(source.topic) if extended else None
    statuses = [s for query in writers if (s := services.supervisor.status(query.id))]
    statistics = errors = ""
    if extended and statuses:
        statistics = (
            f"total-messages: {sum(s.records_out for s in statuses)}  "
            f"lag-messages: {sum(s.lag_messages for s in statuses)}"
        )
        errors = (
            f"failed-messages: {sum(s.dead_letters for s in statuses)}  "
            f"late-messages: {sum(s.late_records for s in statuses)}  "
            f"failed-expressions: {sum(s.expression_failures for s in statuses)}"
        )
    return {
        "name": source.name,
        "windowType": source.window and source.window.kind,
        "readQueries": [running_query(services, query) for query in readers],
        "writeQueries": [
            running_query(services, query)
            | (_watermark_fields(services, query) if extended else {})
            for query in writers
        ],
        "fields": [column_entity(column) for column in source.columns],
        "type": source.kind,
        "timestamp": source.timestamp.name if source.timestamp else "",
        "statistics": statistics,
        "errorStats": errors,
        "extended": extended,
        "keyFormat": source.key_format.name,
        "valueFormat": source.value_format.name,
        "topic": source.topic,
        "partitions": topic.partitions if topic else 0,
        "replication": topic.replicas if topic else 0,
        "statement": source.statement,
        "queryOffsetSummaries": [_offsets_entity(services, query) for query in writers if extended],
        "sourceConstraints": sorted({query.sink.name for query in readers}),
        "clusterStatistics": [],
        "clusterErrorStats": [],
    }


def _offsets_entity(services: Services, query: Query) -> Entity:
    group, summaries = group_of(services.config.node, query.id), []
    for topic in filter(None, (services.log.topic(source.topic) for source in query.sources)):
        partitions = partitions_of(topic)
        starts, ends = services.log.starts(partitions), services.log.ends(partitions)
        committed = read_positions(services.log, group, partitions, settled=False)
        offsets = [
            {
                "partition": p.number,
                "logStartOffset": starts[p],
                "logEndOffset": ends[p],
                "consumerOffset": committed[p].offset if p in committed else 0,
            }
            for p in partitions
        ]
        summaries.append({"kafkaTopic": topic.name, "offsets": offsets})
    return {"groupId": group, "topicSummaries": summaries}


def _column_note(source: Source, column: Column) -> str:
    if column.role == "headers":
        return "headers" if column.header is None else f"header '{column.header}'"
    if column.hidden:
        return "primary key, not selected" if column.role == "key" else "not selected"
    if column.role == "value":
        return ""
    key = "primary key" if source.kind == "TABLE" else "key"
    return f"{key}, in {source.window.kind} windows" if source.window else key


def _source_facts(source: Source, entity: Entity) -> Iterator[str]:
    yield source.statement
    yield f"Topic: {source.topic} ({entity['partitions']} partitions)"
    yield f"Formats: {entity['keyFormat']} keys, {entity['valueFormat']} values"
    yield f"Time: {entity['timestamp'] or 'ROWTIME'}"
    for verb, queries in (("Read", entity["readQueries"]), ("Written", entity["writeQueries"])):
        yield from (f"{verb} by: {query['id']} ({query['state']})" for query in queries)
    for query in entity["writeQueries"]:
        yield from _watermark_lines(query, f"Watermark of {query['id']}")
    if entity["statistics"]:
        yield f"On this node: {entity['statistics']}  {entity['errorStats']}"


def type_entity(type: SqlType) -> Entity:
    empty = {"fields": None, "memberSchema": None}
    match type:
        case DecimalType(precision, scale):
            parameters = {"precision": precision, "scale": scale}
            return {"type": "DECIMAL", **empty, "parameters": parameters}
        case ArrayType(item):
            return {"type": "ARRAY", **empty, "memberSchema": type_entity(item)}
        case MapType(_, value):
            return {"type": "MAP", **empty, "memberSchema": type_entity(value)}
        case StructType(fields):
            members = [{"name": field.name, "schema": type_entity(field.type)} for field in fields]
            return {"type": "STRUCT", **empty, "fields": members}
        case _:
            return {"type": type.name, **empty}


def column_entity(column: Column) -> Entity:
    entity: Entity = {"name": column.name, "schema": type_entity(column.type)}
    if column.role == "key":
        entity["type"] = "KEY"
    elif column.role == "headers":
        entity |= {"type": "HEADER", "headerKey": column.header}
    return entity


def query_state(services: Services, query: Query) -> str:
    """RUNNING, PAUSED or ERROR. As in ksqlDB, a query that is restoring its state is running."""
    status = services.supervisor.status(query.id)
    if query.paused:
        return "PAUSED"
    return "ERROR" if status and status.state == "ERROR" else "RUNNING"


def running_query(services: Services, query: Query) -> Entity:
    state = query_state(services, query)
    return {
        "queryString": query.statement,
        "sinks": [query.sink.name],
        "sinkKafkaTopics": [query.sink.topic],
        "id": query.id,
        "statusCount": {state: 1},
        "queryType": "PERSISTENT",
        "state": state,
    }
