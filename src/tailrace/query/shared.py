"""The table caches and readers that a node's queries share. Each opens when it is first needed."""

import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from threading import Lock

from tailrace.formats import Registry
from tailrace.log import Log
from tailrace.query.passed_over import LetterWriter, PassedOver, ReportingReader
from tailrace.query.push.shared_reader import SharedReader, Subscription
from tailrace.query.table_cache.cache import TableCache
from tailrace.query.table_cache.placement import Share, covers
from tailrace.schema import Source


@dataclass
class _Open:
    cache: TableCache
    used: float = 0.0
    asked_for: float = -math.inf
    """When it was last wanted for itself, and not in place of another."""


class Shared:
    """A cache that has not been used for `idle_seconds` may be closed."""

    def __init__(
        self,
        log: Log,
        registry: Registry,
        letters: LetterWriter,
        directory: Path,
        max_backlog: int,
        idle_seconds: float,
    ) -> None:
        self._idle_seconds = idle_seconds
        self._log = log
        self._registry = registry
        self._letters = letters
        self._directory = directory
        self._max_backlog = max_backlog
        self._caches: dict[str, dict[Share, _Open]] = {}
        self._readers: dict[Source, SharedReader] = {}
        self._sources: Mapping[str, Source] = {}
        self._tidied: dict[str, Share] = {}
        self._lock = Lock()

    def cache(self, source: Source, share: Share = None) -> TableCache:
        """While something needs the whole table here, that cache serves for a share too."""
        with self._lock:
            caches, now = self._sound(source), time.monotonic()
            found = caches.get(None)
            if share is None or not found or now > found.asked_for + self._idle_seconds:
                if share not in caches:
                    path = self._path(source.name, share)
                    caches[share] = _Open(
                        TableCache(source, self._log, self._registry, self._letters, path, share)
                    )
                found = caches[share]
                found.asked_for = now
            found.used = now
            return found.cache

    def loaded(self, source: Source, asked: Share) -> TableCache | None:
        """Any cache that already has these keys, as from before a node came or went."""
        with self._lock:
            for found in self._sound(source).values():
                if found.cache.loaded and covers(found.cache.share, asked):
                    found.used = time.monotonic()
                    return found.cache
        return None

    def release(self, source: Source, share: Share) -> None:
        """Deletes the table's idle caches, but for that of this node's present share."""
        with self._lock:
            caches = self._caches.get(source.name, {})
            before = time.monotonic() - self._idle_seconds
            for idle in [s for s, found in caches.items() if s != share and found.used < before]:
                caches.pop(idle).cache.close()
                shutil.rmtree(self._path(source.name, idle), ignore_errors=True)
            if self._tidied.get(source.name, ()) != share:
                # An earlier process may have had another share.
                self._tidied[source.name] = share
                wanted = {self._path(source.name, each) for each in (share, *caches)}
                for path in set(self._directory.glob(f"{_stem(source.name)}*")) - wanted:
                    shutil.rmtree(path, ignore_errors=True)

    def _sound(self, source: Source) -> dict[Share, _Open]:
        caches = self._caches.setdefault(source.name, {})
        for share in [s for s, c in caches.items() if c.cache.error or c.cache.source != source]:
            caches.pop(share).cache.close()
        return caches

    def subscribe(self, source: Source) -> tuple[SharedReader, Subscription]:
        with self._lock:
            shared = self._readers.get(source)
            while shared is None or (subscription := shared.subscribe()) is None:
                decoder = ReportingReader(source, self._registry, self._letters, PassedOver())
                shared = self._readers[source] = SharedReader(
                    self._log,
                    decoder,
                    self._max_backlog,
                    lambda: self.cache(self._sources.get(source.name, source)),
                )
            return shared, subscription

    def keep_only(self, sources: Mapping[str, Source]) -> None:
        """Lets go of what belongs to sources that were dropped or changed."""
        self._close_readers(sources)
        with self._lock:
            self._sources = sources
            for name in self._caches.keys() - sources.keys():
                self._close(name)
            for name in self._caches:
                self._sound(sources[name])
            wanted = set(map(_stem, sources))
            for path in self._directory.glob("*"):
                if path.name.partition("-")[0] not in wanted:
                    shutil.rmtree(path, ignore_errors=True)

    def close(self) -> None:
        self._close_readers({})
        with self._lock:
            for name in list(self._caches):
                self._close(name)

    def _close_readers(self, kept: Mapping[str, Source]) -> None:
        """A reader's thread asks for caches, so it ends before them, and not under the lock."""
        with self._lock:
            gone = [
                self._readers.pop(each) for each in list(self._readers) if each.name not in kept
            ]
        for reader in gone:
            reader.close()

    def _close(self, name: str) -> None:
        self._tidied.pop(name, None)
        for found in self._caches.pop(name).values():
            found.cache.close()

    def _path(self, name: str, share: Share) -> Path:
        suffix = "" if share is None else f"-{_stem(repr(sorted(share)))}"
        return self._directory / f"{_stem(name)}{suffix}"


def _stem(name: str) -> str:
    # A source's name is the user's text, and may hold anything.
    return sha256(name.encode()).hexdigest()[:32]
