import random
import time
from contextlib import closing

import pytest

from tailrace.errors import Unavailable, UnknownVersion
from tailrace.log import Topic
from tailrace.runtime.state import MemoryDisk
from tailrace.runtime.tasks.changelog import Changelog
from tailrace.runtime.tasks.disk import Rocks, RocksDisk
from tailrace.runtime.tasks.resources import CacheBudget


@pytest.fixture
def disk(tmp_path):
    with closing(RocksDisk(Rocks(8 << 20), tmp_path / "task")) as opened:
        yield opened


def test_it_reads_and_scans_as_the_disk_in_memory_does(disk):
    chance, model = random.Random(1), MemoryDisk()

    def key():
        return b"\x01" + bytes(chance.choices([0, 1, 2, 255], k=chance.randrange(4)))

    for offset in range(200):
        keys = [key() for _ in range(5)]
        values = [chance.choice([None, b"", b"a", b"b"]) for _ in keys]
        disk.write(keys, values, "topic", offset)
        model.write(keys, values)
        wanted, span = [key() for _ in range(5)], sorted([key(), key()])
        assert disk.get_many(wanted) == model.get_many(wanted)
        assert disk.scan(*span, 6) == model.scan(*span, 6)


def test_only_one_worker_holds_a_disk(disk, tmp_path):
    with pytest.raises(Unavailable, match="another worker"):
        RocksDisk(Rocks(8 << 20), tmp_path / "task")


def test_an_unknown_version_is_refused(disk):
    disk._db[b"\x00checkpoint"] = b'{"version": 2}'
    with pytest.raises(UnknownVersion):
        disk.checkpoint()


@pytest.mark.parametrize(
    ("identity", "end", "days", "kept"),
    [
        ("same", 20, 0, True),
        ("same", 11, 9, True),
        ("other", 20, 0, False),
        ("same", 9, 0, False),
        ("same", 20, 1, False),
    ],
)
def test_a_disk_is_kept_only_if_its_changelog_can_bring_it_up_to_date(
    disk, monkeypatch, identity, end, days, kept
):
    disk.write([b"\x01k"], [b"v"], "same", 10)
    later = time.time() + days * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    changelog = Changelog(Topic("t", 1, 1, identity), 0, disk)
    changelog.find_place(end)
    assert (changelog.offset, disk.get_many([b"\x01k"])) == ((10, [b"v"]) if kept else (0, [None]))


def test_a_query_may_use_the_cache_that_others_leave():
    budget = CacheBudget(100)
    assert budget.allowance("idle", 10) == 100
    assert budget.allowance("busy", 95) == 90
    assert budget.allowance("idle", 10) == 50
    budget.release("idle")
    assert budget.allowance("busy", 95) == 100
