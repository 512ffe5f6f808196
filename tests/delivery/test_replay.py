"""Replaying and discarding dead letters. A message lands once, and never over a newer row."""

import pytest

from tailrace.delivery.consuming import search
from tailrace.errors import NotFound
from tests.support.waiting import eventually_equal


def expect_count(line, count):
    eventually_equal(lambda: len(line.letters()), count)


def replay(line):
    return line.plant.ingestion.replay(line.database, "source")


def test_a_block_that_is_split_is_replayed_whole(own_line, monkeypatch):
    line = own_line
    # With no time to search it, a block is split after its first message.
    monkeypatch.setattr(search, "_SECONDS", 0)
    line.create_source("id UInt8")
    line.create_target("id Int32", "SELECT id FROM source WHERE NOT throwIf(id > 302)")
    line.sql("ALTER TABLE target ADD CONSTRAINT small CHECK id != 301")
    line.send_ids(range(300, 304))
    expect_count(line, 4)
    line.sql("ALTER TABLE source MODIFY COLUMN id UInt16")
    assert replay(line) == (2, 2)
    line.expect_ids([300, 302])
    assert line.letters("offset") == [(1,), (3,)]


@pytest.mark.parametrize("again", ["reset", "import"])
def test_a_message_that_is_read_again_is_not_also_replayed(line, again):
    line.create_source("id UInt8")
    line.create_target()
    line.send({"id": 300}, {"id": 70_000})
    expect_count(line, 2)
    if again == "reset":
        line.sql("SYSTEM STOP CONSUME source")
        line.sql("ALTER TABLE source MODIFY COLUMN id UInt16")
        line.sql("SYSTEM RESET CONSUME OFFSET source TO EARLIEST")
        assert replay(line) == (0, 0)
        line.sql("SYSTEM START CONSUME source")
    else:
        for name in ("load", "source", "target"):
            line.sql(f"DROP TABLE {name}")
        line.create_source("id UInt16", kafka_group_name=f"{line.group}_new")
        line.create_target()
    line.expect_ids([300])
    line.expect_letters([(1,)], "offset")
    line.sql("ALTER TABLE source MODIFY COLUMN id UInt32")
    assert replay(line) == (1, 0)
    line.expect_ids([300, 70_000])


@pytest.mark.parametrize("version", ["", "(version)"])
def test_a_replay_does_not_overwrite_a_newer_row(own_line, version):
    line = own_line
    line.create_source("id Int32, n UInt8")
    line.create_target(
        "id Int32, n Int32, version UInt8",
        "SELECT id, n, 1 AS version FROM source",
        f"HaUniqueMergeTree{version} ORDER BY id UNIQUE KEY id",
    )
    rows = "SELECT id, n FROM target ORDER BY id"
    line.send({"id": 2, "n": 2})
    line.expect([(2, 2)], rows)
    line.send(*({"id": id, "n": n} for id, n in ((2, 300), (1, 300), (3, 300), (2, 301), (1, 1))))
    line.send({"id": 3, "n": 3})
    line.expect([(1, 1), (2, 2), (3, 3)], rows)
    line.sql("DELETE FROM target WHERE id = 3")
    assert replay(line) == (0, 4)
    line.sql("ALTER TABLE source MODIFY COLUMN n UInt16")
    assert replay(line) == (2, 2)
    assert line.sql(rows) == [(1, 1), (2, 301)]
    assert line.letters("offset, reason LIKE '%may be newer%'") == [(2, 1), (3, 1)]


def test_letters_can_be_discarded_also_after_their_table_is_dropped(own_line):
    line = own_line
    line.create()
    line.send(b"?", b"!")
    expect_count(line, 2)
    line.sql("DROP TABLE load")
    line.sql("DROP TABLE source")
    line.sql("SYSTEM DISCARD DEAD LETTERS source")
    assert line.letters() == []
    with pytest.raises(NotFound, match="has no dead letters"):
        line.sql("SYSTEM DISCARD DEAD LETTERS source")
