"""Types, columns and queries in the JSON shapes of ksqlDB's API."""

from tailrace.engine.results import Entity
from tailrace.engine.services import Services
from tailrace.plan.changes import Query
from tailrace.schema import ArrayType, Column, DecimalType, MapType, SqlType, StructType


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
