import struct
from pathlib import Path

import pytest

from tailrace.errors import LimitExceeded, Rejected
from tailrace.server.clickhouse.compression import packed, unpacked
from tailrace.warehouse.store import Store

BLOCK = packed(b"SELECT 1 + 1 + 1 + 1 + 1")


def with_size(size):
    return BLOCK[:21] + struct.pack("<I", size) + BLOCK[25:]


def test_it_reads_the_blocks_that_clickhouse_writes(tmp_path):
    """A column's file in a part has the same framing."""
    store = Store(tmp_path)
    try:
        connection = store.connect()
        connection.execute(
            "CREATE TABLE t (a UInt64 CODEC(LZ4), b UInt64 CODEC(ZSTD), c UInt64 CODEC(NONE))"
            " ORDER BY a SETTINGS min_bytes_for_wide_part = 0"
            " AS SELECT number + 1, number + 1, number + 1 FROM numbers(20000)"
        )
        [[part]] = connection.rows("SELECT path FROM system.parts WHERE table = 't'")
    finally:
        store.close()
    for column in "abc":
        data = Path(part, f"{column}.bin").read_bytes()
        pieces = (data[at : at + 1001] for at in range(0, len(data), 1001))
        assert b"".join(unpacked(pieces)) == struct.pack("<20000Q", *range(1, 20001))


@pytest.mark.parametrize(
    ("body", "verify", "cause"),
    [
        (BLOCK[:-1] + b"2", True, "checksum does not match"),
        (BLOCK[:-1], True, "cut short"),
        (b"SELECT 'this is not compressed at all'", True, "not marked as LZ4"),
        (with_size(25), False, "holds less"),
        (with_size(23), False, "Corrupt"),
        (with_size(1 << 31), False, "at most 134,217,728 bytes"),
    ],
)
def test_a_damaged_block_is_refused(body, verify, cause):
    with pytest.raises((Rejected, LimitExceeded), match=cause):
        list(unpacked(iter([body]), verify=verify))
