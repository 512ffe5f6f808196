import random
from contextlib import closing

import pytest

from tailrace.errors import Unavailable, UnknownVersion
from tailrace.runtime.state import MemoryDisk
from tailrace.runtime.tasks.disk import Checkpoint, Rocks, RocksDisk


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
        disk.write(keys, values, Checkpoint("topic", offset, 0))
        model.write(keys, values)
        wanted, span = [key() for _ in range(5)], sorted([key(), key()])
        assert disk.get_many(wanted) == model.get_many(wanted)
        assert disk.scan(*span, 6) == model.scan(*span, 6)
        assert disk.last(*span) == model.last(*span)


def test_only_one_worker_holds_a_disk(disk, tmp_path):
    with pytest.raises(Unavailable, match="another worker"):
        RocksDisk(Rocks(8 << 20), tmp_path / "task")


def test_an_unknown_version_is_refused(disk):
    disk._db[b"\x00checkpoint"] = b'{"version": 2}'
    with pytest.raises(UnknownVersion):
        disk.checkpoint()
