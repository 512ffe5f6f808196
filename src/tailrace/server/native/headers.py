"""Refuses CSV whose header shows that a reader of the topic would take one field for another."""

from collections.abc import Iterator, Sequence

from tailrace.engine.core import Engine
from tailrace.errors import Rejected

_BY_POSITION = ("csv", "tsv", "tabseparated")


def check_header(engine: Engine, topic: str, header: Sequence[str]) -> None:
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
        if topic in topics and str(table.settings.get("kafka_format")).lower() in _BY_POSITION:
            yield str(table.name), [column.name for column in table.columns if column.in_asterisk]
