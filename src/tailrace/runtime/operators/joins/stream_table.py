"""Joins each record of a stream with the version of a table's row that held at its time.

A key's versions are kept in order of time, in pages of [start, versions]. The newest page is under
the key itself, so most records need one read. A page holds the versions from its start up to the
start of the next, and the oldest page starts at 0.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from operator import itemgetter
from sys import maxsize
from typing import Any

from tailrace.days import DAY_MS
from tailrace.plan.physical.stages import RIGHT, AsOf
from tailrace.runtime.operators.base import NEVER, STEP, Emit, Record, TimedOperator
from tailrace.runtime.operators.generations import Generations
from tailrace.runtime.operators.joins.sides import Sides
from tailrace.runtime.operators.provenance import Provenance, write_time
from tailrace.runtime.operators.timeline import STAMP_BYTES, Timeline, stamp
from tailrace.runtime.state import Store
from tailrace.runtime.values import NULL_KEY, after_prefix, has_null

HISTORY_MS = DAY_MS
"""A version is kept until the watermark is this far past the time of the next."""

_PAGE_VERSIONS = 32
# A key is looked at for old versions at most once for each such period in which it changed.
_EXPIRY_MS = 60 * 60 * 1000
# No packed key starts like this.
_FORGOTTEN = b"\x00forgotten"

Version = list[Any]
"""Its time, its place (see `Generations`), and the packed row or None."""
Page = list[Any]

_time, _rank = itemgetter(0), itemgetter(0, 1)


def _older_slot(key: bytes, start: int) -> bytes:
    """Later pages sort first, so that a scan from a time finds the page which holds it."""
    return key + (NEVER - start).to_bytes(8)


class StreamTableJoin(TimedOperator):
    """Its stores are the newest pages, the older pages, and when to look for expired versions."""

    def __init__(
        self,
        sides: Sides,
        as_of: AsOf,
        stores: Sequence[Store],
        provenance: Provenance,
        emit: Emit,
    ) -> None:
        self._unmatched = sides.nulls[RIGHT] if any(sides.outer) else None
        self._as_of = as_of
        self._newest, self._older, expiry = stores
        self._expiry = Timeline(expiry)
        self._provenance = provenance
        self._generations = Generations(self._newest, provenance)
        self._emit = emit
        self._forgotten: int = self._newest.get(_FORGOTTEN) or -1
        """The time of the latest deletion whose key has since been dropped."""
        self._found: dict[bytes, tuple[int, Page]] = {}
        """For a key, the older page that was last read, and a time up to which it is right."""

    def deadline(self, time: int) -> int:
        return time + HISTORY_MS + 1

    def __call__(self, records: list[Record], channels: list[int]) -> None:
        """The records are all the stream's, or all the table's."""
        self._newest.load(keys := [record[0] for record in records])
        if channels[0] == RIGHT:
            places = self._generations.places(keys, records)
            for (key, row, time, _), place in zip(records, places, strict=True):
                if key and not has_null(key):
                    self._change(key, [time, place, row])
        else:
            if self._generations.is_sweeping:
                self._drop_stale(set(keys))
            self._join(records)
            self._found.clear()

    def _join(self, records: list[Record]) -> None:
        get, horizon, out = self._newest.cache.get, self.watermark - HISTORY_MS, []
        for record, as_of in zip(records, self._times(records), strict=True):
            key, row, time, cause = record
            page = get(key)
            since, _, match = page[1][-1] if page else (self._forgotten, 0, None)
            if as_of < since and key != NULL_KEY:
                if as_of < horizon:
                    reason = (
                        f"the table's rows of its time had expired at watermark {self.watermark}"
                    )
                    self._provenance.late(record, reason)
                    continue
                match = page and self._row_at(key, page, as_of)
            if match := match or self._unmatched:
                out.append((key, (row, match), time, cause))
        self._emit(out)

    def _times(self, records: list[Record]) -> list[int]:
        if self._as_of == "write":
            return [r[2] if type(r[3]) is int else write_time(r[3], r[2]) for r in records]
        return [r[2] for r in records] if self._as_of == "event" else [NEVER] * len(records)

    def _row_at(self, key: bytes, page: Page, time: int) -> Any:
        if time < page[0]:
            until, page = self._found.get(key, (-1, page))
            if not page[0] <= time <= until:
                _, page = self._older_page(key, time)
                self._found[key] = max(time, page[1][-1][0]), page
        place = bisect_right(page[1], time, key=_time)
        return page[1][place - 1][2] if place else None

    def _older_page(self, key: bytes, time: int) -> tuple[bytes, Page]:
        return self._older.scan(_older_slot(key, time), after_prefix(key), 1)[0]

    def _change(self, key: bytes, version: Version) -> None:
        newest = self._newest.cache.get(key) or [0, []]
        versions = newest[1]
        if self._as_of != "event" and versions and versions[-1][0] > version[0]:
            # These times only tell when rows were loaded, so within a partition the order decides.
            kept = [v for v in versions if v[0] <= version[0] or v[1] != version[1]]
            if len(kept) < len(versions):
                version[0], versions[:] = max(version[0], newest[0]), kept
        if version[0] >= newest[0]:
            self._insert(key, newest, version)
        else:
            _, page = self._older_page(key, version[0])
            self._insert(key, page, version)
            self._older.put(_older_slot(key, page[0]), page)
        self._newest.put(key, newest)
        if newest[0] or len(newest[1]) > 1 or version[2] is None:
            due = (newest[1][-1][0] // _EXPIRY_MS + 1) * _EXPIRY_MS
            self._expiry.put(stamp(due) + key, True)

    def _insert(self, key: bytes, page: Page, version: Version) -> None:
        """Moves the first half of a full page to an older one, and so may raise its start."""
        versions = page[1]
        place = bisect_left(versions, _rank(version), key=_rank)
        same = place < len(versions) and _rank(versions[place]) == _rank(version)
        versions[place : place + same] = [version]
        if len(versions) > _PAGE_VERSIONS:
            start = versions[len(versions) // 2][0]
            if half := bisect_left(versions, start, key=_time):
                self._older.put(_older_slot(key, page[0]), [page[0], versions[:half]])
                page[:] = start, versions[half:]

    @property
    def pending(self) -> bool:
        return self._generations.is_sweeping or self._expiry.has_before(self.watermark - HISTORY_MS)

    def work(self) -> None:
        if self._generations.is_sweeping:
            self._drop_stale(self._generations.sweep())
            return
        horizon = self.watermark - HISTORY_MS
        keys = {slot[STAMP_BYTES:] for slot, _ in self._expiry.take_before(horizon)}
        self._newest.load(list(keys))
        for key in sorted(keys):
            if newest := self._newest.cache.get(key):
                self._expire(key, newest, horizon)

    def _drop_stale(self, keys: Iterable[bytes]) -> None:
        """Removes the versions that came from a topic that was deleted."""
        for key in keys:
            if not (newest := self._newest.cache.get(key)):
                continue
            older = self._older.scan(key, after_prefix(key), maxsize) if newest[0] else []
            versions = [each for _, page in reversed(older) for each in page[1]] + newest[1]
            kept = [each for each in versions if not self._generations.is_stale(each[1])]
            if len(kept) < len(versions):
                self._newest.delete(key)
                for slot, _ in older:
                    self._older.delete(slot)
                for version in kept:
                    self._change(key, version)

    def _expire(self, key: bytes, newest: Page, horizon: int) -> None:
        """Keeps the version that held at the horizon, and those after it."""
        page = newest if newest[0] <= horizon else self._older_page(key, horizon)[1]
        while page[0] and (
            old := self._older.scan(_older_slot(key, page[0]), after_prefix(key), STEP)
        ):
            for slot, _ in old:
                self._older.delete(slot)
        page[:] = 0, page[1][max(bisect_right(page[1], horizon, key=_time) - 1, 0) :]
        time, _, row = page[1][-1]
        if page is not newest:
            self._older.put(_older_slot(key, 0), page)
        elif row is None and time <= horizon:
            self._forgotten = max(self._forgotten, time)
            self._newest.put(_FORGOTTEN, self._forgotten)
            self._newest.delete(key)
        else:
            self._newest.put(key, page)
