"""Lambdas cannot multiply a small statement into more work or memory than the budget."""

import pytest

from tailrace.functions import values
from tests.support.expressions import Columns

SERIES = "GENERATE_SERIES(1, n)"


@pytest.fixture(autouse=True)
def small_budget(monkeypatch):
    monkeypatch.setattr(values, "MAX_SPENT", 20_000)


@pytest.mark.parametrize(
    "sql",
    [
        f"TRANSFORM({SERIES}, x => GENERATE_SERIES(1, n))",
        f"TRANSFORM({SERIES}, x => TRANSFORM({SERIES}, y => TRANSFORM({SERIES}, z => x)))",
        f"TRANSFORM({SERIES}, x => LPAD('', n * n, 'a'))",
        f"TRANSFORM(MAP('a' := n), (k, v) => k, (k, v) => TRANSFORM({SERIES}, x => {SERIES})[1])"
        "['a']",
        f"FILTER({SERIES}, x => COALESCE(ARRAY_LENGTH({SERIES}), 1) > 0)",
        f"REDUCE({SERIES}, 'ab', (s, x) => s + s)",
        f"REDUCE({SERIES}, ARRAY[1], (s, x) => ARRAY_CONCAT(s, s))",
    ],
)
def test_a_row_past_the_budget_gives_null_and_the_next_has_a_new_one(sql):
    compute = Columns("n INT").compile(sql)
    small = compute(3)
    assert small is not None
    assert compute(1000) is None
    assert compute(3) == small


def test_a_state_that_grows_is_not_paid_for_again_at_each_step():
    compute = Columns("n INT").compile(
        f"REDUCE({SERIES}, ARRAY[0], (s, x) => ARRAY_CONCAT(s, ARRAY[x]))"
    )
    assert compute(1000) == list(range(1001))
