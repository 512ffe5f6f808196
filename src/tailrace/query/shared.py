"""The table caches and readers that a node's queries share. Each opens when it is first needed."""

import shutil
import time
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from threading import Lock

from tailrace.formats import Registry
from tailrace.log import Log
from tailrace.query.passed_over import LetterWriter, PassedOver, ReportingReader
from tailrace.query.push.shared_reader import SharedReader, Subscription
from tailrace.query.table_cache.cache import TableCache
from tailrace.schema import Source


class Shared:
    def __init__(
        self, log: Log, registry: Registry, letters: LetterWriter, directory: Path, max_backlog: int
    ) -> None:
        self._log = log
        self._registry = registry
        self._letters = letters
        self._directory = directory
        self._max_backlog = max_backlog
        self._caches: dict[str, TableCache] = {}
        self._last_used: dict[str, float] = {}
        self._readers: dict[Source, SharedReader] = {}
        self._lock = Lock()

    def cache(self, source: Source) -> TableCache:
        with self._lock:
            cache = self._caches.get(source.name)
            if cache and (cache.error or cache.source != source):
                self._caches.pop(source.name).close()
            if source.name not in self._caches:
                path = self._path(source.name)
                self._caches[source.name] = TableCache(
                    source, self._log, self._registry, self._letters, path
                )
            self._last_used[source.name] = time.monotonic()
            return self._caches[source.name]

    def release(self, source: Source, idle_seconds: float) -> None:
        """Stops following a table that is no longer read here. Its files stay, as a head start."""
        with self._lock:
            name = source.name
            if name in self._caches and time.monotonic() - self._last_used[name] > idle_seconds:
                self._caches.pop(name).close()

    def subscribe(self, source: Source) -> tuple[SharedReader, Subscription]:
        with self._lock:
            shared = self._readers.get(source)
            while shared is None or (subscription := shared.subscribe()) is None:
                decoder = ReportingReader(source, self._registry, self._letters, PassedOver())
                shared = self._readers[source] = SharedReader(self._log, decoder, self._max_backlog)
            return shared, subscription

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Lets go of what belongs to sources that were dropped or changed."""
        with self._lock:
            for name in [n for n, cache in self._caches.items() if sources.get(n) != cache.source]:
                self._caches.pop(name).close()
            for source in [s for s in self._readers if s.name not in sources]:
                self._readers.pop(source).close()
            self._last_used = {name: self._last_used[name] for name in self._caches}
            wanted = set(map(self._path, sources))
            for path in set(self._directory.glob("*")) - wanted:
                shutil.rmtree(path, ignore_errors=True)

    def close(self) -> None:
        with self._lock:
            while self._caches:
                self._caches.popitem()[1].close()
            while self._readers:
                self._readers.popitem()[1].close()

    def _path(self, name: str) -> Path:
        # A source's name is the user's text, and may hold anything.
        return self._directory / sha256(name.encode()).hexdigest()[:32]
