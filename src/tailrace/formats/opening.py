"""Chooses the codec for a side of a topic, and the registry for a node."""

from collections.abc import Callable, Sequence

from tailrace.config import Config
from tailrace.formats.codec import Codec, Side
from tailrace.formats.delimited import DelimitedCodec
from tailrace.formats.json.codec import JsonCodec
from tailrace.formats.kafka import EmptyCodec, KafkaCodec
from tailrace.formats.protobuf.codec import UnframedProtobufCodec
from tailrace.formats.registry.http import HttpRegistry
from tailrace.formats.registry.interface import Registry
from tailrace.formats.registry.oauth import BearerAuth
from tailrace.formats.schemas.framed import FramedCodec, FramedJsonCodec
from tailrace.formats.schemas.topic_registry import TopicRegistry
from tailrace.log.interface import Log

_UNFRAMED: dict[str, Callable[[Side, Sequence[int] | None], Codec]] = {
    "JSON": JsonCodec,
    "KAFKA": KafkaCodec,
    "DELIMITED": DelimitedCodec,
    "PROTOBUF_NOSR": UnframedProtobufCodec,
}
_FRAMED = {"AVRO": FramedCodec, "PROTOBUF": FramedCodec, "JSON_SR": FramedJsonCodec}


def open_codec(side: Side, registry: Registry, columns: Sequence[int] | None = None) -> Codec:
    """With `columns`, decoded rows hold only the fields at those indexes."""
    name = side.format.name
    if side.ignored:
        return EmptyCodec(side, columns)
    if name in _FRAMED:
        return _FRAMED[name](side, registry, columns)
    return _UNFRAMED[name](side, columns)


def open_registry(config: Config, log: Log) -> Registry:
    """Nothing is contacted or created until a schema is needed."""
    if url := config.language.schema_registry_url:
        bearer = config.language.schema_registry_bearer
        auth = BearerAuth(bearer) if bearer else None
        return HttpRegistry(url, config.language.schema_registry_user_info, auth)
    return TopicRegistry(log, config.node.internal("schemas"))
