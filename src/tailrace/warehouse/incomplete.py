"""Tables that lack rows on this node. A read of one fails by name, rather than giving too few."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Protocol

from tailrace.errors import Unavailable
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.catalog.reads import Reads
from tailrace.warehouse.catalog.snapshot import Table
from tailrace.warehouse.names import TableName
from tailrace.warehouse.syntax.parser import Parser

logger = logging.getLogger(__name__)

# ClickHouse moves a part that it cannot load into `detached/`, and starts without it.
_BROKEN = """
SELECT toString(t.uuid), p.path FROM system.detached_parts p
JOIN system.tables t ON t.database = p.database AND t.name = p.table
WHERE p.reason = 'broken-on-start'
"""


class Readiness(Protocol):
    """Of this node's replicas."""

    def behind(self) -> Collection[str]:
        """The ids of those that do not have their rows yet."""

    def wait_for(self, id: str) -> None:
        """Gives one of them a moment, and raises if it is still not ready."""

    def lacks_rows(self, id: str) -> bool:
        """Whether it is being rebuilt, or has not started. It does not wait."""


class Incomplete:
    def __init__(self, definitions: Definitions, parser: Parser) -> None:
        self._definitions = definitions
        self._parser = parser
        self._replicas: Readiness | None = None
        self._broken: defaultdict[str, list[Path]] = defaultdict(list)
        for id, path in definitions.connection.rows(_BROKEN):
            logger.error("a part of a table is damaged: %s", path)
            self._broken[id].append(Path(path))

    @property
    def damaged(self) -> list[str]:
        """The ids of the tables that have lost a part, until its folder is removed."""
        return [id for id, paths in self._broken.items() if any(map(Path.exists, paths))]

    def discard_damage(self, id: str) -> None:
        for path in self._broken[id]:
            shutil.rmtree(path, ignore_errors=True)

    def watch(self, replicas: Readiness | None) -> None:
        """Replicas are made after the warehouse that holds them."""
        self._replicas = replicas

    def sources_of(self, name: TableName) -> set[str]:
        """The ids of a table and of all that its rows come from."""
        return {table.id for table in Reads(self._definitions, self._parser).of_tables([name])}

    def lacks_rows(self, name: TableName) -> bool:
        """Whether a table does, or any that its rows come from."""
        damaged, replicas = self.damaged, self._replicas
        ids = self.sources_of(name)
        return any(id in damaged or (replicas and replicas.lacks_rows(id)) for id in ids)

    def check(self, read: Callable[[Reads], Iterable[Table]]) -> None:
        """Raises if a table that `read` gives lacks rows. It is not called while none does."""
        replicas = self._replicas
        damaged, behind = self.damaged, replicas.behind() if replicas else ()
        for table in read(Reads(self._definitions, self._parser)) if damaged or behind else ():
            if replicas and table.id in behind:
                replicas.wait_for(table.id)
            elif table.id in damaged:
                lost = next(filter(Path.exists, self._broken[table.id]))
                raise Unavailable(
                    f"the table {table.name} is damaged: its part {lost.name} cannot be read",
                    hint="restore a backup. To go on without that part's rows, delete its folder, "
                    "which the node's log names",
                )
