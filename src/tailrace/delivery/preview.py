"""Shows what sample messages would become in a table that does not exist yet."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import msgspec

from tailrace.delivery.block import Block
from tailrace.delivery.definitions import check_with_guard
from tailrace.delivery.reading.opening import Readers
from tailrace.delivery.settings import Encoding, check_format_settings
from tailrace.errors import BadRecord, LimitExceeded
from tailrace.formats import Registry
from tailrace.log import Batch, Record
from tailrace.warehouse.failures import ClickHouseError
from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.staging.loading import Rows, insert_rows
from tailrace.warehouse.store import Connection, SettingValue
from tailrace.warehouse.warehouse import Warehouse

MAX_MESSAGES = 1000

_TABLE = "_tailrace_preview"
_OUTPUT: dict[str, SettingValue] = {
    "output_format_json_validate_utf8": 1,
    "output_format_json_quote_denormals": 1,
    "max_threads": 1,
}


class Previewed(NamedTuple):
    rows: list[dict[str, Any]]
    """With values as JSON has them."""
    reason: str | None = None
    """Why the message would be a dead letter."""


def preview(
    warehouse: Warehouse,
    registry: Registry,
    columns: Sequence[tuple[str, str]],
    format: str,
    messages: Sequence[bytes | None],
    settings: Mapping[str, SettingValue] | None = None,
) -> list[Previewed]:
    """One result a message. `columns` are names with ClickHouse types."""
    if len(messages) > MAX_MESSAGES:
        raise LimitExceeded(f"a preview takes at most {MAX_MESSAGES} messages")
    check_format_settings(settings or {})
    check_with_guard(warehouse, settings or {})
    with warehouse.store.connect(_OUTPUT) as connection:
        declared = [(name, _canonical(connection, kind)) for name, kind in columns]
        encoding = Encoding(format, settings=settings or {})
        reader = Readers(warehouse.store, registry).open(encoding, declared)
        structure = ", ".join(f"{quote(name)} {kind}" for name, kind in declared)
        connection.execute(f"CREATE TEMPORARY TABLE {_TABLE} ({structure}) ENGINE = Memory")
        block = Block(reader, (), tombstones=False)
        block.add(Batch.of([Record("", 0, at, 0, None, m) for at, m in enumerate(messages)]))
        names, failures = [name for name, _ in declared], block.reading.failures
        return [
            Previewed([], failures[at])
            if at in failures
            else _loaded(connection, names, block.rows(range(at, at + 1)))
            for at in range(len(block))
        ]


def _canonical(connection: Connection, kind: str) -> str:
    """ClickHouse's own spelling, which also keeps the caller's text out of a statement."""
    [[name]] = connection.rows(f"SELECT toTypeName(defaultValueOfTypeName({literal(kind)}))")
    return str(name)


def _loaded(connection: Connection, columns: Sequence[str], rows: Rows) -> Previewed:
    if not rows.count:
        return Previewed([])
    connection.execute(f"TRUNCATE TABLE {_TABLE}")
    try:
        insert_rows(connection, _TABLE, columns, rows)
    except (ClickHouseError, BadRecord) as error:
        return Previewed([], error.message)
    lines = connection.query(f"SELECT * FROM {_TABLE}", "JSONEachRow")
    return Previewed(msgspec.json.Decoder().decode_lines(lines))
