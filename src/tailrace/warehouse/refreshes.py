"""Keeps refreshable views and dictionaries from holding the rows of a table that lacked some.

chDB refreshes both by itself, a view for the first time as soon as it opens. So on a node with
replicas it loads each view stopped, and the view is started here.
"""

import logging
import threading

from tailrace.errors import TailraceError
from tailrace.warehouse.catalog.definitions import Definitions
from tailrace.warehouse.incomplete import Incomplete
from tailrace.warehouse.names import TableName
from tailrace.warehouse.store import Store

logger = logging.getLogger(__name__)

_TIMED = """SELECT database, name FROM system.dictionaries
WHERE lifetime_max > 0 AND status != 'NOT_LOADED'"""
_STARTED = "SELECT database, view FROM system.view_refreshes WHERE status != 'Disabled'"


class Refreshes:
    """Thread-safe."""

    def __init__(self, store: Store, definitions: Definitions, incomplete: Incomplete) -> None:
        self.lock = threading.Lock()
        """No view is started or stopped here while another holds it."""
        self._store = store
        self._definitions = definitions
        self._incomplete = incomplete
        self._held: dict[str, bool] = {}
        """For each view's id, whether it is stopped only until its tables have their rows."""

    def update(self) -> None:
        """Call it after each definition, and from time to time."""
        # A backup may hold the lock for long, and most nodes have no such view.
        if not (self._held or self._definitions.catalog.refreshed):
            return
        with self.lock:
            catalog = self._definitions.catalog
            names = catalog.refreshed if self._store.loads_views_stopped else ()
            views = {catalog.tables[name].id: name for name in names}
            self._held = {id: self._held.get(id, True) for id in views}
            for id, name in views.items():
                if self._held[id] != (waits := self._incomplete.lacks_rows(name)):
                    with self._store.connect() as connection:
                        if not waits or list(name) in connection.rows(_STARTED):
                            connection.execute(
                                f"SYSTEM {'STOP' if waits else 'START'} VIEW {name.sql}"
                            )
                            self._held[id] = waits

    def reload_from(self, id: str) -> None:
        """Reloads the dictionaries whose timed reload may have met this table half filled."""
        with self._store.connect() as connection:
            timed = (TableName(*row) for row in connection.rows(_TIMED))
            sources = {name: self._incomplete.sources_of(name) for name in timed}
            # One that reads another has more sources, and so comes later.
            for name in sorted(sources, key=lambda name: len(sources[name])):
                try:
                    if id in sources[name]:
                        connection.execute(f"SYSTEM RELOAD DICTIONARY {name.sql}")
                except TailraceError as error:
                    logger.warning("cannot reload the dictionary %s: %s", name, error)

    def leave_to_user(self, name: TableName) -> None:
        """Of a view that a user starts or stops."""
        with self.lock:
            if view := self._definitions.catalog.tables.get(name):
                self._held[view.id] = False
