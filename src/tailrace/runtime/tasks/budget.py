"""A node's memory for state, shared out among its workers, and in each among its queries."""

import os
from collections.abc import Collection
from contextlib import suppress
from mmap import mmap
from pathlib import Path
from typing import NamedTuple

from tailrace.config.streaming import StreamingSettings

_SHARE_OF_MEMORY = 0.25
_CACHE_SHARE, _JOURNAL_SHARE, _ROCKSDB_SHARE = 0.5, 0.375, 0.125
_LEAST_ROCKSDB_BYTES = 8 << 20
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}
"""By controller, for the two versions of cgroups."""
_COUNTER_BYTES = 8


class Budget:
    """A user may have what the others leave, and at least an equal part. So may a worker.

    `workers` has what each of them uses, in memory that they share, with this one's at `place`.
    """

    def __init__(self, total: int, workers: memoryview | None = None, place: int = 0) -> None:
        self._total = total
        self._used: dict[object, int] = {}
        self._workers, self._place = workers or [0], place
        # An earlier process in this place may have died.
        self._workers[place] = 0

    def allowance(self, user: object, used: int) -> int:
        self._used[user] = used
        users = list(self._used.values())
        self._workers[self._place] = ours = sum(users)
        return _part(_part(self._total, self._workers, ours), users, used)

    def release(self, user: object) -> None:
        self._used.pop(user, None)
        self._workers[self._place] = sum(list(self._used.values()))


def _part(total: int, everybody: Collection[int], own: int) -> int:
    return max(total // len(everybody), total - sum(everybody) + own)


class Budgets(NamedTuple):
    caches: Budget
    journals: Budget
    rocksdb_bytes: int


def create_usage_file(workers: int) -> int:
    """The descriptor of a file in memory, through which workers see each other's use."""
    descriptor = os.memfd_create("state-usage")
    os.ftruncate(descriptor, 2 * workers * _COUNTER_BYTES)
    return descriptor


def open_budgets(
    settings: StreamingSettings, usage_file: int | None = None, place: int = 0
) -> Budgets:
    """For the worker at `place`, or with no file for a process that has the node's to itself."""
    shared = bytearray(2 * _COUNTER_BYTES) if usage_file is None else mmap(usage_file, 0)
    usage = memoryview(shared).cast("q")
    total = settings.memory_bytes or int(_SHARE_OF_MEMORY * memory_limit())

    def budget(fixed: int, share: float, workers: memoryview) -> Budget:
        return Budget(fixed) if fixed >= 0 else Budget(int(share * total), workers, place)

    rocksdb = settings.rocksdb_bytes
    if rocksdb < 0:
        rocksdb = int(_ROCKSDB_SHARE * total / len(usage[::2]))
    return Budgets(
        budget(settings.state_cache_bytes, _CACHE_SHARE, usage[::2]),
        budget(settings.journal_bytes, _JOURNAL_SHARE, usage[1::2]),
        max(rocksdb, _LEAST_ROCKSDB_BYTES),
    )


def memory_limit(root: Path = Path("/")) -> int:
    """The machine's memory, or the least limit of this process's cgroup and those above it."""
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            own = Path(group.lstrip("/"))
            for each in (own, *own.parents) if controller in _LIMIT_FILES else ():
                file = root / "sys/fs/cgroup" / controller / each / _LIMIT_FILES[controller]
                # A container does not see the groups above its own, and "max" is no limit.
                with suppress(OSError, ValueError):
                    limits.append(int(file.read_text()))
    return min(limits)
