import random
import statistics
from decimal import Decimal as D
from math import inf, nan

import msgspec
import pytest

from tailrace.errors import Rejected
from tailrace.functions import load_registry
from tailrace.runtime.values import decode, encode
from tests.support.expressions import Columns, same, sql_type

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
    "SUM(2147483647)": 5 * 2147483647,
    "SUM_LIST(ARRAY[v, 1])": 17,
    "MIN(v)": 1,
    "MAX(v * 1.0)": D("5.0"),
    "MIN(SQRT(v - 2))": 1.0,
    "MAX(SQRT(v - 2))": nan,
    "MAX(TO_BYTES(CHR(v * 50), 'utf8'))": b"2",
    "AVG(v)": 3.0,
    "STDDEV_SAMP(v)": pytest.approx(statistics.stdev([3, 1, 3, 5])),
    "STDDEV_SAMPLE(v)": pytest.approx(statistics.stdev([3, 1, 3, 5])),
    "CORRELATION(v, -2 * v)": -1.0,
    "COLLECT_LIST(v)": NUMBERS,
    "COLLECT_SET(v)": [3, None, 1, 5],
    "COLLECT_SET(v * 1.0)": [D("3.0"), None, D("1.0"), D("5.0")],
    "COLLECT_SET(ARRAY[v * 1E0])": [[3.0], [None], [1.0], [5.0]],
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
    return decode(encode(state))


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
        ("SUM(v)", None),
        ("SUM(v * 0.5)", None),
        ("SUM(v * 1E0)", None),
        ("SUM_LIST(ARRAY[v])", None),
        ("AVG(v)", None),
        ("STDDEV_SAMP(v)", None),
        ("STDDEV_SAMPLE(v)", None),
        ("CORRELATION(v, v * v)", None),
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


def test_collections_are_capped_only_by_a_property():
    assert aggregate("COLLECT_LIST(v)").over(*range(1100)) == list(range(1100))
    assert len(aggregate("HISTOGRAM(CAST(v AS STRING))").over(*range(1100))) == 1100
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


@pytest.mark.parametrize("on_table", [False, True])
@pytest.mark.parametrize(
    ("sql", "declared", "values", "type", "expected"),
    [
        ("SUM(v)", "INT", [2_000_000_000] * 2, "BIGINT", 4_000_000_000),
        ("SUM_LIST(ARRAY[v, v])", "INT", [2_000_000_000], "BIGINT", 4_000_000_000),
        ("SUM(v)", "BIGINT", [2**63 - 1] * 3, "BIGINT", None),
        ("SUM(v)", "BIGINT", [2**63 - 1] * 3 + [-(2**63)] * 3, "BIGINT", -3),
        ("SUM(v)", "DECIMAL(4, 1)", [D("999.9")] * 2, "DECIMAL(23, 1)", D("1999.8")),
        ("SUM(v)", "DOUBLE", [1e17, 1.5, -1e17], "DOUBLE", 1.5),
        ("SUM(v)", "DOUBLE", [1e308, 1e308], "DOUBLE", None),
        ("AVG(v)", "DOUBLE", [1e308, 1e308], "DOUBLE", 1e308),
        ("SUM(v)", "INT", [None], "BIGINT", None),
        ("SUM(v)", "INT", [None, 1, -1], "BIGINT", 0),
        ("AVG(v)", "INT", [None], "DOUBLE", None),
        ("STDDEV_SAMP(v)", "INT", [1, 3, 5], "DOUBLE", 2.0),
        ("STDDEV_SAMP(v)", "INT", [1], "DOUBLE", None),
        ("CORRELATION(v, 1)", "INT", [1, 2], "DOUBLE", None),
    ],
)
def test_totals_are_right_or_null(sql, declared, values, type, expected, on_table):
    fold = aggregate(sql, f"v {declared}", on_table=on_table)
    assert fold.type == sql_type(type)
    assert same(fold.result(restored(fold.state(values))), expected)


@pytest.mark.parametrize("sql", ["SUM(v)", "AVG(v)", "STDDEV_SAMP(v)", "CORRELATION(v, v)"])
@pytest.mark.parametrize("deleted", [1e17, 1e308, inf, -inf, nan])
def test_a_deleted_double_leaves_no_trace(sql, deleted):
    fold = aggregate(sql, "v DOUBLE", on_table=True)
    state = fold.undo(restored(fold.state([deleted, 1.5, 0.1])), deleted)
    assert fold.result(state) == fold.over(1.5, 0.1)


def test_a_large_set_keeps_the_order_of_arrival():
    values = list(range(40_000, 0, -1))
    assert aggregate("COLLECT_SET(v)").over(*values, *values) == values
