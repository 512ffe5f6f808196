import pytest

from tailrace.errors import UnknownVersion
from tailrace.runtime.exchange.packs import (
    MAX_BYTES,
    MAX_ROWS,
    Label,
    has_rows,
    pack,
    read_label,
    read_rows,
)


@pytest.mark.parametrize(("count", "size"), [(3 * MAX_ROWS, 1), (40, 100_000)])
def test_packs_are_capped_and_only_the_last_says_that_the_sender_is_idle(count, size):
    rows = [(number, "x" * size) for number in range(count)]
    label = Label(channel=1, sender=2, clock=count, position=7, idle=True)
    packs = list(pack(label, rows, list(range(count))))
    assert [row for data in packs for row in read_rows(data)[0]] == rows
    assert max(map(len, packs)) < MAX_BYTES + 100
    assert max(len(read_rows(data)[0]) for data in packs) <= MAX_ROWS
    assert [read_label(data) for data in packs] == [
        *(Label(1, 2, read_rows(data)[1][-1]) for data in packs[:-1]),
        label,
    ]


def test_a_mark_has_no_rows():
    assert [has_rows(*pack(Label(0, 0), rows, [])) for rows in ([], [0])] == [False, True]


def test_an_unknown_version_is_refused():
    (data,) = pack(Label(0, 0), [], [])
    with pytest.raises(UnknownVersion, match="version 9"):
        read_label(b"\x09" + data[1:])
