"""Writes text messages to a topic, with keys encoded as its streams and tables read them."""

import struct
from collections.abc import Callable, Iterator, Sequence

from tailrace.client.protocol import ProduceRequest
from tailrace.engine.core import Engine
from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.formats.headers import FieldNames
from tailrace.schema import STRING, Source
from tailrace.server.http.asgi import encode
from tailrace.tools.importing.spec import BY_POSITION

_KEY_WRITERS: dict[str, Callable[[str], bytes]] = {
    "string": str.encode,
    "int": lambda text: struct.pack(">i", int(text)),
    "bigint": lambda text: struct.pack(">q", int(text)),
    "double": lambda text: struct.pack(">d", float(text)),
    "JSON string": encode,
}
_KAFKA_KEYS = {"INTEGER": "int", "BIGINT": "bigint", "TIMESTAMP": "bigint", "DOUBLE": "double"}


def produce(engine: Engine, request: ProduceRequest, session: Session) -> None:
    engine.require_producer(request.topic, session)
    if request.header:
        check_header(engine, request.topic, request.header)
    values = [None if value is None else value.encode() for value in request.values]
    keys = None
    if request.keys is not None:
        if len(request.keys) != len(values):
            raise Rejected(f"there are {len(request.keys)} keys for {len(values)} values")
        kind: str = request.key_type
        if kind == "auto":
            kind = _declared_key_type(engine, request.topic)
        keys = [None if key is None else _key(key, kind) for key in request.keys]
    headers = None
    if request.header and values:
        names = FieldNames(tuple(request.header), request.delimiter)
        headers = [names.headers(), *[()] * (len(values) - 1)]
    engine.produce(request.topic, values, keys, session, headers)


def _key(text: str, kind: str) -> bytes:
    try:
        return _KEY_WRITERS[kind](text)
    except (ValueError, struct.error):
        raise Rejected(f"the key {text[:100]!r} does not fit the key type {kind}") from None


def _declared_key_type(engine: Engine, topic: str) -> str:
    sources = engine.catalog.sources.values()
    kinds = {_key_type(source) for source in sources if source.topic == topic and source.key_fields}
    if len(kinds) > 1:
        raise Rejected(f"the keys of {topic} are declared in several ways", hint="name a key type")
    return kinds.pop() if kinds else "string"


def _key_type(source: Source) -> str:
    name, types = source.key_format.name, [field.type for field in source.key_fields]
    if source.window or name not in ("KAFKA", "JSON", "DELIMITED"):
        raise Rejected(
            f"the keys of {source.name} cannot be written from text",
            hint=f"use INSERT INTO {source.name}",
        )
    if name == "KAFKA":
        return _KAFKA_KEYS.get(str(types[0]), "string")
    return "JSON string" if name == "JSON" and types == [STRING] else "string"


def check_header(engine: Engine, topic: str, header: Sequence[str]) -> None:
    """Refuses CSV whose header shows that a reader would take one field for another."""
    names = [name.strip().casefold() for name in header]
    for reader, columns in _readers_by_position(engine, topic):
        for place, column in enumerate(columns):
            if column.casefold() in names and names.index(column.casefold()) != place:
                raise Rejected(
                    f"the header has {column} as field {names.index(column.casefold()) + 1}, "
                    f"but {reader} reads it from field {place + 1}",
                    hint=f"put the columns in the order {', '.join(columns)}",
                )


def _readers_by_position(engine: Engine, topic: str) -> Iterator[tuple[str, list[str]]]:
    for source in engine.catalog.sources.values():
        if source.topic == topic and source.value_format.name == "DELIMITED":
            yield source.name, [field.name for field in source.value_fields]
    for table in engine.warehouse.catalog.kafka_tables:
        topics = str(table.settings.get("kafka_topic_list")).replace(" ", "").split(",")
        if topic in topics and str(table.settings.get("kafka_format")).lower() in BY_POSITION:
            yield str(table.name), [column.name for column in table.columns if column.in_asterisk]
