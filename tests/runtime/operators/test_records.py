"""Headers, pseudocolumns, timestamps and records that cannot be used."""

import pytest

from tailrace.errors import Rejected
from tailrace.log import Record
from tests.support.plans import In, Local, Planned, declare
from tests.support.scenarios import CLICKS, ORDERS, SALES, USERS

COPY = "CREATE STREAM out AS SELECT * FROM events;"
TIMED = "events (id INT KEY, at BIGINT)"


def run(planned, *records, coalesce=False):
    out = Local(planned, coalesce=coalesce).feed(records)
    return out, planned.changes(out.records("out"))


def letters(out):
    return [(each.topic, each.partition, each.offset, each.raw) for each in out.dead_letters]


def test_unreadable_records_are_dead_letters_and_their_neighbours_pass():
    planned = Planned(declare(USERS), "CREATE TABLE out AS SELECT * FROM users;")
    out, changes = run(
        planned,
        Record("users", 2, 10, 1, b"1", b'{"name": "Ada"}'),
        Record("users", 2, 12, 2, b"2", b"{"),
        Record("users", 2, 13, 3, b"[", b"{}"),
        Record("users", 2, 14, 4, None, b"{}"),
        Record("users", 2, 15, -1, b"4", b"{}"),
        Record("users", 2, 16, 5, b"5", b'{"name": "Bea"}'),
    )
    assert changes == [(1, ("Ada",), 1), (5, ("Bea",), 5)]
    assert letters(out) == [
        ("users", 2, 12, b"{"),
        *[("users", 2, offset, b"{}") for offset in (13, 14, 15)],
    ]
    assert [each.reason for each in out.dead_letters[2:]] == [
        "a table's record needs a key",
        "the record has no timestamp",
    ]


def test_equal_keys_meet_whatever_their_bytes():
    planned = Planned(
        declare("STREAM pairs (a INT KEY, b INT KEY, x INT)"),
        "CREATE TABLE out AS SELECT a, b, COUNT(*) AS n FROM pairs GROUP BY a, b;",
    )
    keys = b'{"A":1,"B":2}', b'{ "b": 2, "a": 1 }'
    _, changes = run(planned, *(Record("pairs", 0, 0, 1, key, b"{}") for key in keys))
    assert changes == [((1, 2), (1,), 1), ((1, 2), (2,), 1)]


def test_a_timestamp_column_gives_the_time_or_a_dead_letter():
    planned = Planned(declare(f"STREAM {TIMED}", extra=", timestamp='at'"), COPY)
    inputs = [("events", 1, (at,), 7) for at in (100, None, -5, 0)]
    out, changes = run(planned, *planned.records(inputs))
    assert changes == [(1, (100,), 100), (1, (0,), 0)]
    assert [each.reason for each in out.dead_letters] == [
        "the timestamp column AT is NULL",
        "the timestamp column AT is before 1970: -5",
    ]


def test_a_timestamp_may_be_text():
    extra = ", timestamp='at', timestamp_format='yyyy-MM-dd X'"
    planned = Planned(declare("STREAM events (id INT KEY, at STRING)", extra=extra), COPY)
    inputs = [("events", 1, (at,), 7) for at in ("1970-01-02 Z", "soon")]
    out, changes = run(planned, *planned.records(inputs))
    assert changes == [(1, ("1970-01-02 Z",), 86_400_000)]
    assert letters(out) == [("events", 0, 1, b'{"AT":"soon"}')]


def test_a_bad_timestamp_stops_the_query_when_asked():
    planned = Planned(
        declare(f"STREAM {TIMED}", extra=", timestamp='at'"),
        COPY,
        properties={"ksql.timestamp.throw.on.invalid": True},
    )
    with pytest.raises(Rejected, match="AT is NULL"):
        run(planned, planned.record("events", 1, (None,), 7))


def test_a_tombstone_deletes_though_it_has_no_timestamp_column():
    planned = Planned(
        declare("TABLE events (id INT PRIMARY KEY, at BIGINT)", extra=", timestamp='at'"),
        "CREATE TABLE out WITH (timestamp='at') AS SELECT * FROM events;",
    )
    _, changes = run(planned, *planned.records([("events", 1, (3,), 7), ("events", 1, None, 8)]))
    assert changes == [(1, (3,), 3), (1, None, 8)]


def test_a_row_that_fails_in_the_sink_names_its_input():
    sink = "CREATE STREAM out WITH (timestamp='amount') AS SELECT"
    direct = Planned(declare(SALES), f"{sink} shop, CAST(amount AS BIGINT) AS amount FROM sales;")
    record = direct.record("sales", "a", ("tea", -1), 5, offset=41, partition=3)
    assert letters(run(direct, record)[0]) == [("sales", 3, 41, None)]

    joined = Planned(
        declare(CLICKS),
        declare(USERS),
        f"{sink} c.id, -c.ROWTIME AS amount FROM clicks c LEFT JOIN users u ON c.id = u.id;",
    )
    out, changes = run(joined, joined.record("clicks", 1, ("p",), 5, offset=2**40, partition=3))
    assert (changes, letters(out)) == ([], [("clicks", 3, 2**40, None)])


def test_headers_and_pseudocolumns_are_columns():
    planned = Planned(
        declare("STREAM events (id INT KEY, x INT, trace BYTES HEADER('trace'))"),
        "CREATE STREAM out AS SELECT id, trace, ROWPARTITION AS p, ROWOFFSET AS o FROM events;",
    )
    headers = [("trace", b"old"), ("trace", b"new")]
    _, changes = run(
        planned,
        planned.record("events", 1, (0,), 5, offset=8, partition=2, headers=headers),
        planned.record("events", 2, (0,), 6, offset=9, partition=2),
    )
    assert changes == [(1, (b"new", 2, 8), 5), (2, (None, 2, 9), 6)]


def test_an_output_has_the_headers_of_the_record_that_caused_it():
    planned = Planned(
        declare(ORDERS),
        declare(USERS),
        "CREATE TABLE out AS SELECT o.id, name FROM orders o LEFT JOIN users u ON user_id = u.id;",
    )
    local = Local(planned)
    inputs = [
        planned.record("orders", 1, (7, 0), 1, headers=[("by", b"order"), ("empty", None)]),
        planned.record("orders", 2, (8, 0), 1, offset=1),
        planned.record("users", 7, ("Ada",), 2, headers=[("by", b"user")]),
    ]
    assert [list(r.headers) for each in inputs for r in local.feed([each]).records("out")] == [
        [("by", b"order"), ("empty", None)],
        [],
        [("by", b"user")],
    ]


def test_a_windowed_source_keeps_its_window():
    planned = Planned(
        declare(CLICKS, extra=", window_type='TUMBLING', window_size='10 MILLISECONDS'"),
        "CREATE STREAM out AS SELECT id, WINDOWEND - WINDOWSTART AS size FROM clicks;",
    )
    _, changes = run(planned, planned.record("clicks", In(1, 20, 30), ("p",), 25))
    assert changes == [(In(1, 20, 30), (10,), 25)]


def test_coalescing_emits_a_key_once_a_commit():
    planned = Planned(
        declare(SALES), "CREATE TABLE out AS SELECT shop, COUNT(*) AS n FROM sales GROUP BY shop;"
    )
    records = planned.records([("sales", shop, ("tea", 1), t) for t, shop in enumerate("abab")])
    assert run(planned, *records, coalesce=True)[1] == [("a", (2,), 2), ("b", (2,), 3)]


def test_a_sum_that_outgrows_the_precision_of_its_values_is_written():
    planned = Planned(
        declare("STREAM events (id INT KEY, price DECIMAL(3, 1))"),
        "CREATE TABLE out AS SELECT id, SUM(price) AS total FROM events GROUP BY id;",
    )
    prices = [b'{"price": 99.9}', b'{"price": 0.1}', b'{"price": -0.5}']
    out, changes = run(planned, *(Record("events", 0, n, 1, b"1", v) for n, v in enumerate(prices)))
    assert [str(total) for _, (total,), _ in changes] == ["99.9", "100.0", "99.5"]
    assert out.dead_letters == []


def windowed_count(window):
    return Planned(
        declare("STREAM events (id INT KEY, n INT)"),
        f"CREATE TABLE out AS SELECT id, COUNT(*) AS c FROM events WINDOW {window} GROUP BY id;",
    )


def events_at(*times):
    return [Record("events", 0, offset, time, b"1", b"{}") for offset, time in enumerate(times)]


@pytest.mark.parametrize(
    "window",
    [
        "TUMBLING (SIZE 1 SECOND, GRACE PERIOD 0 SECONDS)",
        "HOPPING (SIZE 2 SECONDS, ADVANCE BY 1 SECOND, GRACE PERIOD 0 SECONDS)",
        "SESSION (1 SECOND, GRACE PERIOD 0 SECONDS)",
    ],
)
def test_records_whose_windows_have_all_closed_are_counted(window):
    out, _ = run(windowed_count(window), *events_at(9500, 1000, 9100, 2000))
    assert out.late == 2


def test_a_window_that_closes_within_a_commit_still_gives_its_merged_result():
    planned = windowed_count("TUMBLING (SIZE 1 SECOND, GRACE PERIOD 0 SECONDS)")
    _, changes = run(planned, *events_at(100, 200, 5000, 5100, 5200), coalesce=True)
    assert [change[1:] for change in changes] == [((2,), 200), ((3,), 5200)]
