"""SHOW and LIST."""

from collections.abc import Callable

from tailrace.config.loading import listing
from tailrace.engine.ksql.descriptions import (
    describe_sources,
    query_entity,
    running_query,
    type_entity,
)
from tailrace.engine.results import Answer
from tailrace.engine.services import Services
from tailrace.engine.session import Session
from tailrace.log.names import INTERNAL_PREFIXES
from tailrace.monitoring.visibility import readable_topics
from tailrace.plan.catalog import Catalog
from tailrace.schema import Source
from tailrace.sql.statements import Show

_HIDDEN_TOPICS = (*INTERNAL_PREFIXES, "_confluent", "_schemas")


def show(services: Services, statement: Show, session: Session) -> Answer:
    return _LISTINGS[statement.what](services, statement, session)


def sources_of_kind(catalog: Catalog, kind: str) -> list[Source]:
    return [source for _, source in sorted(catalog.sources.items()) if source.kind == kind]


def _sources(services: Services, statement: Show, session: Session) -> Answer:
    sources = sources_of_kind(services.catalog, statement.what.removesuffix("S"))
    if statement.extended:
        return describe_sources(services, sources, extended=True)
    entities = [
        {
            "type": source.kind,
            "name": source.name,
            "topic": source.topic,
            "keyFormat": source.key_format.name,
            "valueFormat": source.value_format.name,
            "isWindowed": source.window is not None,
        }
        for source in sources
    ]
    rows = [
        (s.name, s.topic, s.key_format.name, s.value_format.name, s.window and s.window.kind)
        for s in sources
    ]
    name = statement.what.lower()
    headings = "Name", "Topic", "Key Format", "Value Format", "Window"
    return Answer(name, {name: entities}, None, headings, rows)


def _views(services: Services, statement: Show, session: Session) -> Answer:
    rows = sorted(services.catalog.views.items())
    entities = [{"name": name, "statement": text} for name, text in rows]
    return Answer("views", {"views": entities}, None, ("Name", "Statement"), rows)


def _topics(services: Services, statement: Show, session: Session) -> Answer:
    topics = sorted(services.log.topics(), key=lambda topic: topic.name)
    topics = [t for t in topics if statement.all or not t.name.startswith(_HIDDEN_TOPICS)]
    if session.rights.limited:
        readable = readable_topics(services.definitions.catalog, session.rights)
        topics = [topic for topic in topics if topic.name in readable]
    entities = [{"name": t.name, "replicaInfo": [t.replicas] * t.partitions} for t in topics]
    rows = [(topic.name, topic.partitions, topic.replicas) for topic in topics]
    kind = "kafka_topics_extended" if statement.extended else "kafka_topics"
    return Answer(kind, {"topics": entities}, None, ("Topic", "Partitions", "Replicas"), rows)


def _queries(services: Services, statement: Show, session: Session) -> Answer:
    persistent = list(services.catalog.queries.values())
    entities = [running_query(services, query) for query in persistent]
    entities += [
        {
            "queryString": push.statement,
            "sinks": [],
            "sinkKafkaTopics": [],
            "id": query_id,
            "statusCount": {"RUNNING": 1},
            "queryType": "PULL" if push.cursor and not push.cursor.endless else "PUSH",
            "state": "RUNNING",
        }
        for query_id, push in services.queries.running().items()
        if not session.read_only or push.user == session.user
    ]
    rows = []
    for entity in entities:
        status = services.supervisor.status(entity["id"])
        error = status.error if status and entity["state"] == "ERROR" else None
        about = entity["id"], entity["queryType"], entity["state"], ", ".join(entity["sinks"])
        rows.append((*about, status and status.lag_messages, error, entity["queryString"]))
    headings = "Query ID", "Type", "Status", "Sink", "Lag", "Error", "Statement"
    if statement.extended:
        fields = {"queryDescriptions": [query_entity(services, query) for query in persistent]}
        return Answer("query_descriptions", fields, None, headings, rows)
    return Answer("queries", {"queries": entities}, None, headings, rows)


def _properties(services: Services, statement: Show, session: Session) -> Answer:
    overrides = {name: str(value) for name, value in session.properties.items()}
    values = sorted((listing(services.config) | overrides).items())
    fields = {
        "properties": [{"name": name, "scope": "KSQL", "value": value} for name, value in values],
        "overwrittenProperties": sorted(overrides),
        "defaultProperties": [],
    }
    rows = [(name, value, "session" if name in overrides else "node") for name, value in values]
    return Answer("properties", fields, None, ("Property", "Value", "Set by"), rows)


def _types(services: Services, statement: Show, session: Session) -> Answer:
    types = sorted(services.catalog.types.items())
    fields = {"types": {name: type_entity(type) for name, type in types}}
    return Answer("type_list", fields, None, ("Type", "Definition"), types)


def _functions(services: Services, statement: Show, session: Session) -> Answer:
    rows = [(f.name, f.kind, f.category) for f in services.functions.functions()]
    entities = [{"name": name, "type": kind, "category": category} for name, kind, category in rows]
    headings = "Function", "Kind", "Category"
    return Answer("function_names", {"functions": entities}, None, headings, rows)


def _variables(services: Services, statement: Show, session: Session) -> Answer:
    rows = sorted(session.variables.items())
    fields = {"variables": [{"name": name, "value": value} for name, value in rows]}
    return Answer("variables", fields, None, ("Variable", "Value"), rows)


_LISTINGS: dict[str, Callable[[Services, Show, Session], Answer]] = {
    "STREAMS": _sources,
    "TABLES": _sources,
    "VIEWS": _views,
    "TOPICS": _topics,
    "QUERIES": _queries,
    "PROPERTIES": _properties,
    "TYPES": _types,
    "FUNCTIONS": _functions,
    "VARIABLES": _variables,
}
