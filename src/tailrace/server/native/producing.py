"""Writes text messages to a topic, with keys spelled as its streams and tables read them."""

import struct
from collections.abc import Callable

from tailrace.client.protocol import ProduceRequest
from tailrace.engine.core import Engine
from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.schema import STRING, Source
from tailrace.server.asgi import encode
from tailrace.server.native.headers import check_header
from tailrace.server.users import User

_KEY_WRITERS: dict[str, Callable[[str], bytes]] = {
    "string": str.encode,
    "int": lambda text: struct.pack(">i", int(text)),
    "bigint": lambda text: struct.pack(">q", int(text)),
    "double": lambda text: struct.pack(">d", float(text)),
    "JSON string": encode,
}
_KAFKA_KEYS = {"INTEGER": "int", "BIGINT": "bigint", "TIMESTAMP": "bigint", "DOUBLE": "double"}


def produce(engine: Engine, request: ProduceRequest, user: User) -> None:
    session = Session(user=user.name, read_only=user.read_only)
    session.require_admin("produce messages")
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
    engine.produce(request.topic, values, keys, session)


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
