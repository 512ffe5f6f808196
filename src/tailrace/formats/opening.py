"""Chooses the codec for a side of a topic, and the registry for a node."""

from collections.abc import Sequence

from tailrace.formats.codec import Codec, Side
from tailrace.formats.delimited import DelimitedCodec
from tailrace.formats.json.codec import JsonCodec
from tailrace.formats.kafka import EmptyCodec, KafkaCodec
from tailrace.formats.registry.interface import Registry


def open_codec(side: Side, registry: Registry, columns: Sequence[int] | None = None) -> Codec:
    if not side.fields:
        return EmptyCodec(side, columns)
    return {"JSON": JsonCodec, "KAFKA": KafkaCodec, "DELIMITED": DelimitedCodec}[side.format.name](
        side, columns
    )
