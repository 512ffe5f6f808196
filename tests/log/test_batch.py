import pytest

from tailrace.log import Batch, Partition, Record

RECORDS = [
    Record("a", 0, 4, 40, b"k", b"1"),
    Record("a", 0, 6, 30, None, None, [("h", b"x")]),
    Record("b", 0, 0, 10, None, b"2"),
    Record("a", 0, 7, 20, b"l", b"3", [("i", None)]),
]


def test_a_batch_gives_its_records_back_in_order():
    batch = Batch.of(RECORDS)
    assert len(batch) == 4
    assert batch.records() == [batch.record(at) for at in range(4)] == RECORDS
    assert batch.record(-1) == RECORDS[-1]
    with pytest.raises(IndexError):
        batch.record(4)


def test_a_batch_splits_by_partition():
    parts = Batch.of(RECORDS).by_partition()
    assert {partition: part.offsets() for partition, part in parts.items()} == {
        Partition("a", 0): [4, 6, 7],
        Partition("b", 0): [0],
    }


def test_an_empty_batch_has_empty_columns():
    assert not Batch.of([])
    assert Batch.of([]).records() == []
