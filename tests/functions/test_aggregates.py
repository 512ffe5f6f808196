import random
import statistics
from decimal import Decimal as D
from math import nan

import msgspec
import pytest

from tailrace.errors import Rejected
from tailrace.functions import load_registry
from tests.support.expressions import Columns, same

NUMBERS = [3, None, 1, 3, 5]
ON_NUMBERS = {
    "COUNT(*)": 5,
    "COUNT(v)": 4,
    "COUNT(v / 0)": 0,
    "COUNT_DISTINCT(v)": 3,
    "COUNT_DISTINCT(MAP(v := v))": 4,
    "SUM(v)": 12,
    "SUM(v * 1.50)": D("18.00"),
    "SUM(v * 1E0)": 12.0,
    "SUM(2147483647)": 2147483643,
    "SUM_LIST(ARRAY[v, 1])": 17,
    "MIN(v)": 1,
    "MAX(v * 1.0)": D("5.0"),
    "MIN(SQRT(v - 2))": 1.0,
    "MAX(SQRT(v - 2))": nan,
    "MAX(TO_BYTES(CHR(v * 50), 'utf8'))": b"2",
    "AVG(v)": 3.0,
    "STDDEV_SAMP(v)": pytest.approx(8 / 3),
    "STDDEV_SAMPLE(v)": pytest.approx(statistics.stdev([3, 1, 3, 5])),
    "CORRELATION(v, -2 * v)": -1.0,
    "COLLECT_LIST(v)": NUMBERS,
    "COLLECT_SET(v)": [3, None, 1, 5],
    "HISTOGRAM(CAST(v AS STRING))": {"3": 2, "null": 1, "1": 1, "5": 1},
    "ATTR(v)": None,
    "ATTR('same')": "same",
    "TOPK(v, 3)": [5, 3, 3],
    "TOPK(v, v > 4, 1)": [{"sort_col": 5, "col0": True}],
    "TOPKDISTINCT(v, 3)": [5, 3, 1],
    "EARLIEST_BY_OFFSET(v)": 3,
    "EARLIEST_BY_OFFSET(v, 2)": [3, 1],
    "EARLIEST_BY_OFFSET(v, 2, false)": [3, None],
    "LATEST_BY_OFFSET(NULLIF(v, 5))": 3,
    "LATEST_BY_OFFSET(NULLIF(v, 5), false)": None,
    "LATEST_BY_OFFSET(v, 2)": [3, 5],
}


def aggregate(sql, declared="v INT", **options):
    return Columns(declared).aggregate(sql, **options)


def matches(actual, expected):
    return same(actual, expected) or (hasattr(expected, "expected") and actual == expected)


def restored(state):
    """The state after a trip through MessagePack, with decimals as an extension type."""

    def packed(value):
        if isinstance(value, list):
            return [packed(item) for item in value]
        return msgspec.msgpack.Ext(1, str(value).encode()) if isinstance(value, D) else value

    data = msgspec.msgpack.encode(packed(state))
    return msgspec.msgpack.decode(data, ext_hook=lambda _, text: D(bytes(text).decode()))


def test_every_aggregate_has_an_example():
    names = {f.name for f in load_registry().functions() if f.kind == "AGGREGATE"}
    assert names == {sql.partition("(")[0] for sql in ON_NUMBERS}


@pytest.mark.parametrize("sql", ON_NUMBERS)
def test_result_is_the_same_wherever_rows_are_split_between_stored_sessions(sql):
    fold = aggregate(sql)
    assert matches(fold.over(*NUMBERS), ON_NUMBERS[sql])
    for cut in range(len(NUMBERS) + 1):
        earlier, later = restored(fold.state(NUMBERS[:cut])), restored(fold.state(NUMBERS[cut:]))
        assert matches(fold.result(fold.merge(earlier, later)), ON_NUMBERS[sql])


@pytest.mark.parametrize("sql", ON_NUMBERS)
def test_adding_a_row_leaves_earlier_results_as_they_were(sql):
    fold = aggregate(sql)
    state = fold.state(NUMBERS[:1])
    result = fold.result(state)
    before = repr(result)
    fold.add(state, 9)
    assert repr(result) == before


@pytest.mark.parametrize(
    ("sql", "empty"),
    [
        ("COUNT(v)", 0),
        ("SUM(v)", 0),
        ("SUM(v * 0.5)", D("0.0")),
        ("SUM_LIST(ARRAY[v])", 0),
        ("AVG(v)", 0.0),
        ("STDDEV_SAMP(v)", 0.0),
        ("STDDEV_SAMPLE(v)", 0.0),
        ("CORRELATION(v, v * v)", nan),
        ("COLLECT_LIST(v)", []),
        ("HISTOGRAM(CAST(v AS STRING))", {}),
        ("ATTR(v)", None),
    ],
)
def test_undo_takes_back_each_row(sql, empty):
    fold = aggregate(sql, on_table=True)
    rows = [random.Random(at).choice([None, 1, 2, 7, -4]) for at in range(12)]
    state = fold.state(rows)
    while rows:
        state = fold.undo(state, rows.pop())
        expected = fold.over(*rows)
        if isinstance(expected, float):
            expected = pytest.approx(expected, nan_ok=True, abs=1e-6)
        assert fold.result(state) == expected
    assert same(fold.result(state), empty)


@pytest.mark.parametrize("sql", ["MAX(v)", "COLLECT_SET(v)", "TOPK(v, 1)", "LATEST_BY_OFFSET(v)"])
def test_an_aggregate_with_no_undo_is_refused_on_a_table(sql):
    with pytest.raises(Rejected, match="cannot aggregate a table"):
        aggregate(sql, on_table=True)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("TOPK(v, v)", "k must be a literal"),
        ("TOPK(v, 0)", "k must be at least 1"),
        ("LATEST_BY_OFFSET(v, -1)", "n must be at least 1"),
        ("SUM('a')", r"SUM does not take \(STRING\)"),
        ("SUM(COUNT(v))", "COUNT is an aggregate function, and cannot be used here"),
    ],
)
def test_bad_arguments_are_refused(sql, message):
    with pytest.raises(Rejected, match=message):
        aggregate(sql)


def test_sessions_merge_by_arrival_and_not_by_time():
    fold = aggregate("LATEST_BY_OFFSET(v, 3)")
    later_session, earlier_session = fold.state([1]), fold.state([2])
    assert fold.result(fold.merge(earlier_session, later_session)) == [1, 2]


def test_collections_are_capped():
    assert aggregate("COLLECT_LIST(v)").over(*range(1100)) == list(range(1100))
    assert len(aggregate("HISTOGRAM(CAST(v AS STRING))").over(*range(1100))) == 1000
    capped = Columns("v INT", properties={"ksql.functions.collect_set.limit": "2"})
    assert capped.aggregate("COLLECT_SET(v)").over(1, 1, 2, 3) == [1, 2]


def test_nan_is_collected_once():
    assert same(aggregate("COLLECT_SET(v)", "v DOUBLE").over(float("nan"), float("nan")), [nan])


def test_decimal_sums_keep_every_digit():
    value = D("1" * 35 + ".01")
    assert same(aggregate("SUM(v)", "v DECIMAL(40, 2)").over(value, value), D("2" * 35 + ".02"))


def test_count_distinct_is_exact_at_first_and_then_close_in_bounded_space():
    fold = aggregate("COUNT_DISTINCT(v)")
    assert fold.over(*range(2000), *range(2000)) == 2000
    low, high = restored(fold.state(range(40_000))), restored(fold.state(range(20_000, 60_000)))
    both = fold.merge(fold.merge(fold.state([-1]), low), high)
    assert fold.result(both) == pytest.approx(60_000, rel=0.02)
    assert len(msgspec.msgpack.encode(both)) < 17_000
