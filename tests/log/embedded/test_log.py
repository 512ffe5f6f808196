"""What only the embedded log has to do by itself: processes, durability and cleaning."""

import fcntl
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from tailrace.errors import ConfigError, UnknownVersion
from tailrace.log import Partition
from tailrace.log.embedded import cleaner
from tailrace.log.embedded.database import Database
from tailrace.log.embedded.log import EmbeddedLog
from tests.support.topics import read, values, write
from tests.support.waiting import eventually

ONLY = Partition("t", 0)
EAGER = {"cleanup.policy": "compact", "segment.ms": "0"}

MEMBER = """
import pathlib, sys
from tailrace.log.embedded.log import EmbeddedLog
log = EmbeddedLog(pathlib.Path(sys.argv[1]))
consumer, producer = log.consumer("g", member="a"), log.producer("w")
consumer.subscribe(["t"], lambda owned: dict.fromkeys(owned, 0), print, print)
while not consumer.positions():
    consumer.poll(1, 1)
producer.begin()
producer.send("t", [b"committed"])
producer.commit()
producer.begin()
producer.send("t", [b"open"])
producer.flush()
print("ready", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def log(tmp_path):
    with closing(EmbeddedLog(tmp_path)) as opened:
        yield opened


def test_a_killed_process_leaves_its_commits_and_frees_its_partitions(log, tmp_path, keep):
    log.create_topic("t", 1)
    command = [sys.executable, "-c", MEMBER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.readline() == b"ready\n"
        consumer = keep(log.consumer("g", member="b"))
        consumer.subscribe(["t"], lambda owned: dict.fromkeys(owned, 0), print, print)
        assert not consumer.poll(10, 0.1)
        assert consumer.positions() == {}
        other.kill()
    assert eventually(lambda: consumer.poll(10, 1)).values() == [b"committed"]


def test_a_write_ahead_log_that_was_cut_is_noticed(log, tmp_path, tmp_path_factory):
    log.create_topic("t", 1)
    for value in (b"a", b"b"):
        write(log, "t", [value])
    whole, cut = (shutil.copytree(tmp_path, tmp_path_factory.mktemp("log") / "c") for _ in "12")
    os.truncate(cut / "log.sqlite-wal", (cut / "log.sqlite-wal").stat().st_size - 100)
    with pytest.raises(ConfigError, match=r"log\.sqlite-wal is damaged: 1 commits are missing"):
        EmbeddedLog(cut)
    (cut / "commits").unlink()
    for folder, kept in ((whole, [b"a", b"b"]), (cut, [b"a"])):
        with closing(EmbeddedLog(folder)) as reopened:
            assert values(reopened, "t") == kept


def test_no_other_process_can_write_until_a_commit_has_checkpointed(tmp_path):
    with closing(Database(tmp_path)) as database, (tmp_path / "commits").open() as others:
        with database.writing() as connection:
            # SQLite's own lock ends with the commit, before the checkpoint.
            connection.commit()
            with pytest.raises(BlockingIOError):
                fcntl.flock(others, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(others, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_an_unknown_format_is_refused(log, tmp_path):
    with closing(sqlite3.connect(tmp_path / "log.sqlite")) as connection:
        connection.execute("PRAGMA user_version = 9")
    with pytest.raises(UnknownVersion, match="format version 9"):
        EmbeddedLog(tmp_path)


def test_a_transaction_may_outgrow_memory(log, keep):
    log.create_topic("t", 1)
    sent = [bytes([number]) * 900_000 for number in range(45)]
    producer = keep(log.producer("w"))
    producer.begin()
    for value in sent:
        producer.send("t", [value])
    assert log.ends([ONLY]) == {ONLY: 0}
    producer.commit()
    assert values(log, "t") == sent


@pytest.mark.parametrize(
    ("config", "kept"),
    [
        ({}, 3),
        ({"retention.ms": "0"}, 0),
        ({"retention.ms": "-1"}, 3),
        ({"retention.bytes": "1500"}, 2),
        ({"retention.ms": "0", "cleanup.policy": "compact"}, 3),
    ],
)
def test_retention_drops_the_oldest_records(log, config, kept):
    log.create_topic("t", 1, config=config)
    for key in (b"a", b"b", b"c"):
        write(log, "t", [b"x" * 1000], [key], timestamps=[1])
    log.clean()
    assert [record.offset for record in read(log, "t")] == list(range(3 - kept, 3))
    assert (log.starts([ONLY]), log.ends([ONLY])) == ({ONLY: 3 - kept}, {ONLY: 3})


def test_compaction_keeps_offsets_and_drops_a_tombstone_the_second_time(log):
    log.create_topic("t", 1, config=EAGER | {"delete.retention.ms": "0"})
    write(log, "t", [b"1", b"1", b"2", None], [b"a", b"b", b"a", b"b"])
    log.clean()
    assert [(r.offset, r.key, r.value) for r in read(log, "t")] == [
        (2, b"a", b"2"),
        (3, b"b", None),
    ]
    write(log, "t", [b"1"], [b"c"])
    log.clean()
    assert [record.offset for record in read(log, "t")] == [2, 4]


@pytest.mark.parametrize("max_keys", [700, 1_000_000])
def test_compaction_leaves_the_last_record_of_each_key(log, monkeypatch, max_keys):
    monkeypatch.setattr(cleaner, "_MAX_KEYS", max_keys)
    log.create_topic("t", 1, config=EAGER)
    chance, latest, offset = random.Random(1), {}, 0
    for turn in range(30):
        keys = [b"%d" % chance.randrange(6000) for _ in range(chance.randrange(1, 900))]
        write(log, "t", keys, keys)
        latest |= {key: offset + index for index, key in enumerate(keys)}
        offset += len(keys)
        if turn % 7 == 0:
            log.clean()
    for _ in range(30):
        log.clean()
    assert [(r.offset, r.key) for r in read(log, "t")] == sorted(
        (offset, key) for key, offset in latest.items()
    )
