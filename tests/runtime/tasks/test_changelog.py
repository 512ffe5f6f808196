import random
import shutil
import time
from contextlib import closing

import pytest

from tailrace.errors import UnknownVersion
from tailrace.log import Topic
from tailrace.log.embedded.log import EmbeddedLog
from tailrace.runtime.state import MemoryDisk
from tailrace.runtime.tasks import changelog as module
from tailrace.runtime.tasks import large_entries, restore
from tailrace.runtime.tasks.budget import Budget
from tailrace.runtime.tasks.changelog import Changelog
from tailrace.runtime.tasks.disk import Checkpoint, Rocks, RocksDisk
from tailrace.runtime.tasks.restore import Restore
from tests.support.topics import read, write

KEYS = [bytes([1, number]) * (20 if number % 10 == 9 else 1) for number in range(40)]
HASTY = {"cleanup.policy": "compact", "segment.ms": "0", "delete.retention.ms": "0"}


class Owner:
    """Opens a changelog as a task would, again and again."""

    def __init__(self, folder):
        self.log = EmbeddedLog(folder / "log")
        self.topic = self.log.create_topic("changelog", 1, config=HASTY)
        self.folder = folder / "disk"
        self.changelog = None

    def reopen(self, *, wipe=False, journal_bytes=1 << 20):
        if self.changelog:
            self.changelog.close()
        if wipe:
            shutil.rmtree(self.folder)
        disk = RocksDisk(Rocks(8 << 20), self.folder)
        self.changelog = Changelog(self.topic, 0, disk, Budget(journal_bytes))
        with closing(Restore(self.log, [self.changelog])) as restoring:
            while not restoring.done:
                restoring.step()

    def send(self, keys, values):
        draft = self.changelog.draft(keys, values)
        ends = write(self.log, "changelog", draft.values, draft.keys, partition=0)
        return draft, ends.get(self.changelog.partition, 0)

    def commit(self, keys, values):
        self.changelog.apply(*self.send(keys, values))

    def close(self):
        self.changelog.close()
        self.log.close()


@pytest.fixture
def owner(tmp_path):
    with closing(Owner(tmp_path)) as opened:
        opened.reopen()
        yield opened


@pytest.mark.parametrize("seed", range(4))
def test_the_state_survives_spills_crashes_and_compaction(owner, monkeypatch, seed):
    monkeypatch.setattr(module, "_SPILL_KEYS", 1)
    monkeypatch.setattr(module, "_RECORD_BYTES", 40)
    for each in (module, large_entries):
        monkeypatch.setattr(each, "WHOLE_BYTES", 30)
        monkeypatch.setattr(each, "PIECE_BYTES", 16)
    monkeypatch.setattr(restore, "_RECORDS", 3)
    monkeypatch.setattr(module, "_SCANNING_SECONDS", seed % 2 * 0.01)
    chance, model = random.Random(seed), MemoryDisk()
    for turn in range(250):
        keys = chance.sample(KEYS, chance.randrange(7))
        values = [
            chance.choice([None, b"%d" % turn, b"%d" % turn * chance.randrange(1, 40)])
            for _ in keys
        ]
        fate = chance.choices(["commit", "abort", "die", "move"], [30, 1, 1, 1])[0]
        if fate == "commit":
            owner.commit(keys, values)
        elif fate == "abort":
            owner.changelog.draft(keys, values)
        else:
            owner.send(keys, values)
        if fate != "abort":
            model.write(keys, values)
        if fate == "move":
            owner.log.clean()
        if fate != "commit":
            owner.reopen(wipe=fate == "move", journal_bytes=chance.choice([0, 3000, 7000]))
        assert owner.changelog.get_many(KEYS) == model.get_many(KEYS)
        if chance.random() < 0.05:
            bounds = sorted(chance.sample(KEYS, 2))
            assert owner.changelog.last(*bounds) == model.last(*bounds)
        if chance.random() < 0.1:
            assert owner.changelog.scan(b"\x01", b"\x02", 99) == model.scan(b"\x01", b"\x02", 99)
    assert max(len(r.key) + len(r.value or b"") for r in read(owner.log, "changelog")) < 70
    owner.commit(KEYS, [None] * len(KEYS))
    monkeypatch.setattr(module, "SPILL_SECONDS", 0)
    monkeypatch.setattr(module, "_SCANNED_SPILL_SECONDS", 0)
    while owner.changelog.wants_commit:
        owner.commit([], [])
    assert not any({r.key: r.value for r in read(owner.log, "changelog")}.values())


def test_a_busy_key_is_written_once_and_the_journal_is_compacted_away(owner, monkeypatch):
    for turn in range(10):
        owner.commit(KEYS[:2], [b"%d" % turn] * 2)
    assert not owner.changelog.wants_commit
    monkeypatch.setattr(module, "SPILL_SECONDS", 0)
    while owner.changelog.wants_commit:
        owner.commit([], [])
    owner.log.clean()
    kept = [(record.key, record.value) for record in read(owner.log, "changelog") if record.value]
    assert kept == [(KEYS[0], b"9"), (KEYS[1], b"9")]
    assert owner.changelog.find_place(22) == 22


def test_the_disk_is_asked_only_for_keys_that_the_journal_lacks(owner, monkeypatch):
    owner.commit(KEYS[:2], [b"kept", None])
    asked = []
    monkeypatch.setattr(RocksDisk, "get_many", lambda _, keys: asked.extend(keys) or [b"old"])
    assert owner.changelog.get_many(KEYS[:3]) == [b"kept", None, b"old"]
    assert asked == [KEYS[2]]


def test_an_unknown_version_is_refused(owner):
    write(owner.log, "changelog", [b"\x09"], [b"\x00journal1"])
    with pytest.raises(UnknownVersion, match="format version 9"):
        owner.reopen()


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
    tmp_path, identity, end, days, kept
):
    with closing(RocksDisk(Rocks(8 << 20), tmp_path / "disk")) as disk:
        disk.write([b"\x01k"], [b"v"], Checkpoint("same", 4, time.time() - days * 86_400, 10))
        place = Changelog(Topic("t", 1, 1, identity), 0, disk, Budget(0)).find_place(end)
        assert (place, disk.get_many([b"\x01k"])) == ((4, [b"v"]) if kept else (0, [None]))
