"""Pull queries, push queries and INSERT ... VALUES."""

from decimal import Decimal

import pytest

from tailrace.errors import Rejected
from tailrace.plan.lookup import Bounds
from tailrace.runtime.expressions import evaluate
from tests.support.plans import declare

HOURLY = (
    "CREATE TABLE hourly AS SELECT id, COUNT(*) n FROM views "
    "WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY id"
)


def values(shop, expressions):
    return tuple(evaluate(expression, shop.functions) for expression in expressions)


@pytest.mark.parametrize(
    ("rest", "keys"),
    [
        ("users WHERE id = 1", [(1,)]),
        ("users u WHERE name = 'a' AND 1 + 1 = u.id", [(2,)]),
        ("users WHERE id IN (1, 2) OR (id = 3 AND name = 'a')", [(1,), (2,), (3,)]),
        ("stock WHERE item IN (1, 2) AND shop = 'a'", [("a", 1), ("a", 2)]),
        ("stock WHERE shop = 'a' AND (item = 1 OR units = 2)", None),
        ("stock WHERE shop = 'a'", None),
        ("users WHERE id = 1 OR name = 'a'", None),
        ("users WHERE NOT id = 1", None),
        ("users WHERE id = LEN(name)", None),
        ("users WHERE id = 1.0", None),
        ("users", None),
        ("views WHERE id = 1", None),
    ],
)
def test_a_pull_query_looks_up_keys_only_where_no_other_can_match(shop, rest, keys):
    found = shop.plan(f"SELECT * FROM {rest}").keys
    assert (found and [values(shop, key) for key in found]) == keys


def test_too_many_combinations_of_key_columns_scan(shop):
    shops, items = (", ".join(pattern.format(n) for n in range(200)) for pattern in ("'{}'", "{}"))
    assert (
        shop.plan(f"SELECT * FROM stock WHERE shop IN ({shops}) AND item IN ({items})").keys is None
    )


@pytest.mark.parametrize(
    ("condition", "bounds"),
    [
        ("WINDOWSTART = 5", Bounds(5, 5)),
        ("5 < WINDOWSTART AND WINDOWSTART < 9 AND WINDOWSTART <= 20", Bounds(6, 8)),
        ("WINDOWSTART BETWEEN 1 AND '1970-01-01T00:00:02+0000'", Bounds(1, 2000)),
        ("WINDOWSTART = 5 OR n = 1", Bounds()),
        ("WINDOWEND = 5", Bounds()),
    ],
)
def test_a_pull_query_bounds_its_windows(shop, condition, bounds):
    shop.run(HOURLY)
    assert shop.plan(f"SELECT * FROM hourly WHERE {condition}").window_start == bounds


def test_only_a_pull_query_on_a_table_marks_keys(shop):
    shop.run(HOURLY)

    def marked(query):
        return [column.name for column in shop.plan(query).columns if column.role == "key"]

    assert marked("SELECT * FROM hourly") == ["ID", "WINDOWSTART", "WINDOWEND"]
    assert marked("SELECT * FROM hourly EMIT CHANGES") == marked("SELECT * FROM views") == []


def test_a_push_query_knows_where_a_tombstone_shows_its_key(shop):
    shop.run(HOURLY)
    push = shop.plan("SELECT n, WINDOWEND, id FROM hourly EMIT CHANGES")
    assert push.selection.key_positions == push.plan.root.key_positions == (None, 2, 0)
    assert shop.plan("SELECT COUNT(*) FROM views EMIT CHANGES").selection is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("SELECT * FROM users ORDER BY name EMIT CHANGES", "no end to sort up to"),
        ("SELECT * FROM users WHERE id IN ('1')", "the column is INTEGER"),
        ("SELECT WINDOWSTART FROM users", "only a windowed source"),
        ("INSERT INTO users VALUES (1)", "1 values were given for 2 columns"),
        ("INSERT INTO users (name) VALUES ('a')", "needs its primary key: ID"),
        ("INSERT INTO users (id, id) VALUES (1, 2)", "given twice"),
        ("INSERT INTO users (id, nme) VALUES (1, 'a')", "did you mean NAME?"),
        ("INSERT INTO users (id, ROWOFFSET) VALUES (1, 2)", "not written"),
        ('INSERT INTO users VALUES (1, "Ada")', "put text in single quotes"),
        ("INSERT INTO users VALUES (1.5, 'a')", "the column is INTEGER"),
    ],
)
def test_a_statement_is_refused_with_its_cause(shop, text, words):
    assert words in shop.refusal(text)


def test_an_insert_gives_each_column_a_value_of_its_type(shop):
    shop.run(declare("STREAM s (cost DECIMAL(4, 2), k BIGINT KEY, day DATE, note STRING)"))
    (insert,) = shop.plan(
        "INSERT INTO s (day, ROWTIME, k, cost) VALUES ('1970-01-03', 9, 1 + 1, 3)"
    )
    assert values(shop, [*insert.key, insert.timestamp]) == (2, 9)
    assert repr(values(shop, insert.value)) == repr((Decimal("3.00"), 2, None))


@pytest.mark.parametrize("column", ["n", "tags"])
@pytest.mark.parametrize("source", ["STREAM x (id INT KEY", "TABLE x (id INT PRIMARY KEY"])
def test_the_hint_for_an_ungrouped_column_is_accepted(shop, source, column):
    shop.run(declare(f"{source}, n INT, tags ARRAY<INT>)"))
    with pytest.raises(Rejected, match="neither in GROUP BY") as refusal:
        shop.plan(f"SELECT {column} FROM x GROUP BY id")
    suggested = refusal.value.hint.partition("write ")[2]
    assert len(shop.plan(f"SELECT {suggested} FROM x GROUP BY id").columns) == 1
