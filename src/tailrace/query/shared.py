"""The table views and feeds that a node's queries share. Each opens when it is first needed."""

import shutil
import time
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from threading import Lock

from tailrace.formats import Registry
from tailrace.log import Log
from tailrace.query.push.shared_reader import Feed, Subscription
from tailrace.query.table_cache.cache import TableView
from tailrace.schema import Source
from tailrace.sources.reader import SourceReader


class Shared:
    def __init__(self, log: Log, registry: Registry, directory: Path, max_backlog: int) -> None:
        self._log = log
        self._registry = registry
        self._directory = directory
        self._max_backlog = max_backlog
        self._views: dict[str, TableView] = {}
        self._last_used: dict[str, float] = {}
        self._feeds: dict[Source, Feed] = {}
        self._lock = Lock()

    def view(self, source: Source) -> TableView:
        with self._lock:
            view = self._views.get(source.name)
            if view and (view.error or view.source != source):
                self._views.pop(source.name).close()
            if source.name not in self._views:
                path = self._path(source.name)
                self._views[source.name] = TableView(source, self._log, self._registry, path)
            self._last_used[source.name] = time.monotonic()
            return self._views[source.name]

    def release(self, source: Source, idle_seconds: float) -> None:
        """Stops following a table that is no longer read here. Its files stay, as a head start."""
        with self._lock:
            name = source.name
            if name in self._views and time.monotonic() - self._last_used[name] > idle_seconds:
                self._views.pop(name).close()

    def subscribe(self, source: Source) -> tuple[Feed, Subscription]:
        with self._lock:
            feed = self._feeds.get(source)
            while feed is None or (subscription := feed.subscribe()) is None:
                decoder = SourceReader(source, self._registry)
                feed = self._feeds[source] = Feed(self._log, decoder, self._max_backlog)
            return feed, subscription

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Lets go of what belongs to sources that were dropped or changed."""
        with self._lock:
            for name in [n for n, view in self._views.items() if sources.get(n) != view.source]:
                self._views.pop(name).close()
            for source in [s for s in self._feeds if s.name not in sources]:
                self._feeds.pop(source).close()
            self._last_used = {name: self._last_used[name] for name in self._views}
            wanted = set(map(self._path, sources))
            for path in set(self._directory.glob("*")) - wanted:
                shutil.rmtree(path, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            while self._views:
                self._views.popitem()[1].close()
            while self._feeds:
                self._feeds.popitem()[1].close()

    def _path(self, name: str) -> Path:
        # A source's name is the user's text, and may hold anything.
        return self._directory / sha256(name.encode()).hexdigest()[:32]
