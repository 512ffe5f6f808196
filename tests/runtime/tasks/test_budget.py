import os

import pytest

from tailrace.config.streaming import StreamingSettings
from tailrace.runtime.tasks.budget import Budget, create_usage_file, memory_limit, open_budgets


def test_memory_that_other_queries_leave_may_be_used():
    budget = Budget(100)
    assert budget.allowance("idle", 10) == 100
    assert budget.allowance("busy", 95) == 90
    assert budget.allowance("idle", 10) == 50
    budget.release("idle")
    assert budget.allowance("busy", 95) == 100


def test_memory_that_other_workers_leave_may_be_used():
    settings, usage = StreamingSettings(memory_bytes=800 << 20), create_usage_file(2)
    first, second = (open_budgets(settings, usage, place) for place in range(2))
    assert first.caches.allowance("query", 300 << 20) == 400 << 20
    assert second.caches.allowance("query", 150 << 20) == 200 << 20
    assert first.caches.allowance("query", 300 << 20) == 250 << 20
    assert (first.journals.allowance("query", 0), first.rocksdb_bytes) == (300 << 20, 50 << 20)
    open_budgets(settings, usage, 1)  # The second has died, and is started again.
    assert first.caches.allowance("query", 300 << 20) == 400 << 20
    os.close(usage)


def test_a_size_that_is_given_for_each_worker_holds():
    budgets = open_budgets(StreamingSettings(state_cache_bytes=7, journal_bytes=0))
    assert (budgets.caches.allowance("query", 0), budgets.journals.allowance("query", 0)) == (7, 0)


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": "4096", "memory.max": "8192"}),
        ("4:memory:/of/the/host\n3:cpu:/", {"memory/memory.limit_in_bytes": "4096"}),
    ],
)
def test_the_least_limit_of_the_cgroups_counts(groups, files, tmp_path):
    assert memory_limit(tmp_path) > 1 << 28
    for name, text in {"../../../proc/self/cgroup": groups, **files}.items():
        path = (tmp_path / "sys/fs/cgroup" / name).resolve()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert memory_limit(tmp_path) == 4096
