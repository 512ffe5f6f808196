"""Parts cut into chunks and put together again."""

import random

import pytest

from tailrace.cluster.replication.entries import (
    CHUNK_BYTES,
    Chunk,
    Entry,
    IncomingParts,
    Piece,
    chunks_of,
    discard_incoming,
)
from tailrace.cluster.stored import pack, unpack
from tailrace.errors import Rejected, UnknownVersion
from tailrace.log import MAX_RECORD_BYTES


def contents(part):
    return {path.relative_to(part): path.read_bytes() for path in part.rglob("*") if path.is_file()}


@pytest.mark.parametrize("seed", range(4))
def test_parts_arrive_whole_in_records_that_kafka_takes(tmp_path, seed):
    chance = random.Random(seed)
    parts = [tmp_path / name for name in ("202401_1_1_0", "all_2_9_3_12")]
    for part in parts:
        (part / "by_day.proj").mkdir(parents=True)
        for name in ("data.bin", "count.txt", "by_day.proj/data.bin"):
            size = chance.choice(
                [0, 1, CHUNK_BYTES, 2 * CHUNK_BYTES, chance.randrange(CHUNK_BYTES)]
            )
            (part / name).write_bytes(chance.randbytes(size))
    (detached := tmp_path / "detached").mkdir()
    incoming = IncomingParts(detached)
    for record in map(pack, chunks_of("block", parts)):
        assert len(record) < MAX_RECORD_BYTES
        assert not incoming.complete
        incoming.add(unpack(record, Entry, "a chunk"))
    names = incoming.sync()
    assert incoming.complete
    assert [name.partition("_")[0] for name in names] == ["202401", "all"]
    assert [contents(detached / name) for name in names] == list(map(contents, parts))
    (detached / "all_5_5_0").mkdir()
    discard_incoming(detached, keep=names[:1])
    assert {path.name for path in detached.iterdir()} == {names[0], "all_5_5_0"}


@pytest.mark.parametrize(("part", "file"), [("all_1_1_0", "../x"), ("../all_1_1_0", "x")])
def test_a_file_outside_its_part_is_refused(tmp_path, part, file):
    (detached := tmp_path / "detached").mkdir()
    with pytest.raises(Rejected, match="cannot hold the file"):
        IncomingParts(detached).add(Chunk("block", [Piece(part, file, b"")]))
    assert list(tmp_path.rglob("*")) == [detached]


def test_a_record_of_a_later_release_is_refused_by_its_version():
    with pytest.raises(UnknownVersion, match="a chunk has format version 2"):
        unpack(b"\x02" + pack(Chunk("block", []))[1:], Entry, "a chunk")
