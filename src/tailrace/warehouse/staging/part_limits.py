"""The "too many parts" check, which an INSERT makes and an ATTACH does not."""

import re
from collections.abc import Sequence

from tailrace.errors import Unavailable
from tailrace.warehouse.names import TableName, literal
from tailrace.warehouse.store import Connection

_LIMITS = ("parts_to_throw_insert", "max_parts_in_total", "max_avg_part_size_for_too_many_parts")


class PartLimits:
    def __init__(self, connection: Connection, tables: Sequence[TableName]) -> None:
        self._connection = connection
        wanted = f"SELECT name, value FROM system.merge_tree_settings WHERE name IN {_LIMITS}"
        defaults = {row[0]: row[1] for row in connection.rows(wanted)}
        self._limits = {table: self._limits_of(table, defaults) for table in tables}
        databases, names = (", ".join(map(literal, part)) for part in zip(*tables, strict=True))
        self._count_parts = (
            "SELECT database, table, count(), avg(bytes_on_disk) FROM system.parts "
            f"WHERE active AND database IN ({databases}) AND table IN ({names}) "
            "GROUP BY database, table, partition_id"
        )

    def _limits_of(self, table: TableName, defaults: dict[str, str]) -> list[int]:
        [[engine]] = self._connection.rows(
            "SELECT engine_full FROM system.tables "
            f"WHERE database = {literal(table.database)} AND name = {literal(table.name)}"
        )
        settings = defaults | dict(re.findall(r" (\w+) = '?([0-9]+)", engine))
        return [int(settings[name]) for name in _LIMITS]

    def check(self) -> None:
        """Raises `Unavailable` if a table would refuse an INSERT."""
        totals = dict.fromkeys(self._limits, 0)
        for database, name, parts, size in self._connection.rows(self._count_parts):
            if (table := TableName(database, name)) not in totals:
                continue
            totals[table] += int(parts)
            in_partition, in_total, large = self._limits[table]
            if (int(parts) >= in_partition and not 0 < large < size) or totals[table] >= in_total:
                raise Unavailable(
                    f"Too many parts ({totals[table]}) in table {table}: merges have fallen behind"
                )
