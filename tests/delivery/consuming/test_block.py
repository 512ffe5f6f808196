import pytest

from tailrace.delivery.consuming.block import Block
from tailrace.delivery.reading.json_rows import JsonReader
from tailrace.log import Batch, Record

ONE, TWO, THREE = (b'{"n":%d}' % number for number in (1, 2, 3))


def block_of(*batches):
    block = Block(JsonReader([("n", "UInt8")], {}, ""), (), tombstones=False)
    for values in batches:
        block.add(Batch.of([Record("t", 0, 0, 0, None, value) for value in values]))
    return block


def lines(block, span):
    rows = block.rows(span)
    found = (rows.data if isinstance(rows.data, bytes) else b"".join(rows.data)).splitlines()
    assert len(found) == rows.count
    return found


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (TWO, [TWO]),
        (b'{"n":" 2 "}', [TWO]),
        (TWO + TWO, [TWO, TWO]),
        (b'{"n":256}', []),
        (None, []),
    ],
)
def test_a_block_has_the_rows_of_all_its_batches(middle, expected):
    assert lines(block_of([ONE], [middle], [THREE]), range(3)) == [ONE, *expected, THREE]


def test_a_clean_block_can_still_be_divided_and_lose_a_message():
    block = block_of([ONE, TWO], [THREE])
    assert lines(block, range(1, 3)) == [TWO, THREE]
    block.reading.refuse(1, "its view failed")
    assert lines(block, range(3)) == [ONE, THREE]
