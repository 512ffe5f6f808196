"""The keys and names of a query's result, and the queries that are refused."""

import pytest

from tailrace.plan.explain import explain
from tailrace.sql.limits import MAX_COLUMNS, MAX_JOINS, MAX_NESTING
from tests.support.plans import declare
from tests.support.replays import written

TO_VIEWS = "JOIN views v WITHIN 1 HOUR"


@pytest.mark.parametrize(
    ("query", "columns"),
    [
        ("SELECT page, id AS k FROM clicks", "K* PAGE"),
        (
            "SELECT id, 1, at->city, at->page, 2 FROM clicks",
            "ID* KSQL_COL_0 CITY PAGE_1 KSQL_COL_1",
        ),
        ("SELECT id, at->* FROM clicks", "ID* CITY PAGE"),
        ("SELECT id, AS_VALUE(id) AS copy FROM clicks", "ID* COPY"),
        ("SELECT * FROM views PARTITION BY ad", "AD* ID"),
        ("SELECT * FROM views PARTITION BY UCASE(ad)", "KSQL_COL_0* AD ID"),
        ("SELECT * FROM views PARTITION BY NULL", "AD ID"),
        ("SELECT * FROM views PARTITION BY ROWOFFSET", "ROWOFFSET* AD ID"),
        ("SELECT u.id, c.id, name FROM clicks c JOIN users u ON user_id = u.id", "U_ID* C_ID NAME"),
        ("SELECT u.id, user_id FROM clicks JOIN users u ON u.id = user_id", "USER_ID* U_ID"),
        ("SELECT * FROM views v JOIN users u ON v.id = u.id", "V_ID* V_AD U_ID U_NAME"),
        (f"SELECT ROWKEY, ad FROM clicks c FULL {TO_VIEWS} ON c.id = v.id", "ROWKEY* AD"),
        (f"SELECT ROWKEY k, c.ROWTIME FROM clicks c {TO_VIEWS} ON -c.id = -v.id", "K* C_ROWTIME"),
    ],
)
def test_a_streams_key_and_names(shop, query, columns):
    assert shop.columns(f"STREAM out AS {query}") == columns


@pytest.mark.parametrize(
    ("query", "columns"),
    [
        ("SELECT COUNT(*) n, page, id FROM clicks GROUP BY id, clicks.page", "ID* PAGE* N"),
        ("SELECT id + 1, id + 1 + COUNT(*) n FROM clicks GROUP BY id + 1", "KSQL_COL_0* N"),
        (
            "SELECT id, WINDOWSTART, WINDOWEND e, COUNT(*) n FROM clicks "
            "WINDOW SESSION (1 HOUR) GROUP BY id",
            "ID* E N",
        ),
        (
            "SELECT * FROM orders o JOIN users ON user_id = users.id",
            "O_ID* O_USER_ID O_SHOP O_ITEM USERS_ID USERS_NAME",
        ),
    ],
)
def test_a_tables_key_and_names(shop, query, columns):
    assert shop.columns(f"TABLE out AS {query}") == columns


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("STREAM o AS SELECT id, page, user_id AS page FROM clicks", "two columns named PAGE"),
        ("STREAM o AS SELECT id, ROWTIME FROM clicks", "ROWTIME is the name of a system column"),
        ("STREAM o AS SELECT id, NULL AS n FROM clicks", "NULL has no type"),
        ("STREAM o AS SELECT id, paeg FROM clicks", "did you mean PAGE?"),
        ("STREAM o AS SELECT * FROM click", "did you mean CLICKS?"),
        ("STREAM o AS SELECT clicks.* FROM clicks c", "did you mean C?"),
        ("STREAM o AS SELECT id, page->* FROM clicks", "needs a STRUCT"),
        ("STREAM o AS SELECT * FROM clicks LIMIT 1", "only together"),
        ("STREAM o AS SELECT * FROM clicks EMIT FINAL", "EMIT FINAL needs a WINDOW"),
        ("STREAM o AS SELECT * FROM clicks HAVING id > 1", "HAVING needs a GROUP BY"),
        ("STREAM o AS SELECT * FROM clicks PARTITION BY NULL, id", "takes no other"),
        ("STREAM o AS SELECT * FROM clicks PARTITION BY MAP('a' := 1)", "cannot hold a MAP"),
        ("STREAM o AS SELECT * FROM users", "use CREATE TABLE AS"),
        ("TABLE o AS SELECT * FROM users PARTITION BY name", "use GROUP BY"),
        ("TABLE o AS SELECT id, EXPLODE(ARRAY[1]) FROM users", "several rows for one key"),
        ("TABLE o AS SELECT id, page, COUNT(*) FROM clicks GROUP BY id", "PAGE is neither in"),
        ("TABLE o AS SELECT id, COUNT(*) FROM clicks GROUP BY id, clicks.id", "CLICKS.ID twice"),
        ("TABLE o AS SELECT id, SUM(COUNT(*)) FROM clicks GROUP BY id", "cannot be used here"),
        ("STREAM o AS SELECT * FROM clicks JOIN views ON user_id = views.id", "needs WITHIN"),
        (f"STREAM o AS SELECT * FROM clicks {TO_VIEWS} ON id = v.id", "write CLICKS.ID or V.ID"),
        (f"STREAM o AS SELECT * FROM clicks {TO_VIEWS} ON user_id < v.id", "needs an equality"),
        (f"STREAM o AS SELECT * FROM clicks {TO_VIEWS} ON page = v.id", "CAST(CLICKS.PAGE AS INT"),
        (f"STREAM o AS SELECT * FROM clicks {TO_VIEWS} ON user_id = 1", "needs an equality"),
        (f"STREAM o AS SELECT * FROM users u {TO_VIEWS} ON u.id = v.id", "only a join of two"),
        ("STREAM o AS SELECT * FROM views JOIN users ON ad = name", "use CREATE TABLE AS"),
        ("STREAM o AS SELECT * FROM clicks FULL JOIN users u ON user_id = u.id", "a TABLE"),
        ("TABLE o AS SELECT * FROM users JOIN users ON 1 = 1", "two sources called USERS"),
    ],
)
def test_a_query_is_refused_with_its_cause(shop, definition, words):
    assert words in shop.refusal(f"CREATE {definition}")


@pytest.mark.parametrize(
    ("source", "window", "words"),
    [
        ("users", "TUMBLING (SIZE 1 HOUR)", "needs a stream"),
        ("views", "SESSION (0 SECONDS)", "more than zero"),
        ("views", "HOPPING (SIZE 1 HOUR, ADVANCE BY 2 HOURS)", "at most the window's SIZE"),
        ("views", "HOPPING (SIZE 1 DAY, ADVANCE BY 1 MILLISECOND)", "at most 100000"),
        ("views", "TUMBLING (SIZE 1 HOUR, RETENTION 1 HOUR, GRACE PERIOD 1 SECOND)", "RETENTION"),
    ],
)
def test_an_impossible_window_is_refused(shop, source, window, words):
    query = f"SELECT COUNT(*) FROM {source} WINDOW {window} GROUP BY id EMIT CHANGES"
    assert words in shop.refusal(query)


def test_window_bounds_over_a_join_are_qualified(shop):
    query = (
        "TABLE out AS SELECT name, {} AS since, COUNT(*) n FROM views v JOIN users u "
        "ON v.id = u.id WINDOW TUMBLING (SIZE 1 HOUR) GROUP BY name"
    )
    assert "write V.WINDOWSTART" in shop.refusal(f"CREATE {query.format('WINDOWSTART')}")
    assert shop.columns(query.format("v.WINDOWSTART")) == "NAME* SINCE N"


def test_a_unit_of_time_is_not_the_column_of_that_name(shop):
    shop.run(declare("STREAM loans (days INT, since DATE)"))
    due = "DATEADD(DAYS, days, since)"
    query = f"TABLE out AS SELECT {due} AS due, COUNT(*) n FROM loans GROUP BY {due}"
    assert shop.columns(query) == "DUE* N"


def test_an_unknown_column_is_shown_in_its_line(shop):
    assert shop.refusal("SELECT * FROM orders JOIN users u ON user_id = u.uid EMIT CHANGES") == (
        "line 1, column 48: USERS has no column UID\n"
        "  SELECT * FROM orders JOIN users u ON user_id = u.uid EMIT CHANGES\n"
        "                                                 ^^^^^\n"
        "hint: did you mean ID?"
    )


def test_a_null_literal_in_arithmetic_is_refused_naming_the_expression_and_the_types(shop):
    first_line = shop.refusal("SELECT user_id + NULL FROM clicks EMIT CHANGES").splitlines()[0]
    assert "USER_ID + NULL" in first_line
    assert "INTEGER" in first_line


def test_stars_cannot_multiply_past_the_limit(shop):
    assert "at most" in shop.refusal(f"SELECT {'*, ' * MAX_COLUMNS} 1 FROM clicks")


@pytest.mark.parametrize("order", ["a, b, c", "c, a, b", "b, c, a"])
def test_select_star_partition_by_several_columns_keeps_the_clauses_key_order(order):
    values = {"a": "1", "b": "2", "c": "3"}
    records = written(
        [
            "CREATE STREAM s (b INT KEY, a INT KEY, c INT, v INT) "
            "WITH (kafka_topic='s', format='DELIMITED');",
            f"CREATE STREAM out AS SELECT * FROM s PARTITION BY {order};",
        ],
        [("s", "2,1", "3,4")],
    )
    assert records == [(",".join(values[name] for name in order.split(", ")), "4")]


def test_key_order_is_the_sources_whatever_the_select_lists(shop):
    assert shop.columns("TABLE out AS SELECT units, item, shop FROM stock") == "SHOP* ITEM* UNITS"


@pytest.mark.parametrize("depth", [2, 3, 6, MAX_JOINS])
@pytest.mark.parametrize("everything", [True, False], ids=["star", "qualified-stars"])
def test_stars_work_in_n_way_joins_that_repartition_at_any_depth(depth, everything):
    tables = range(1, depth + 1)
    stars = "*" if everything else ", ".join(f"t{n}.*" for n in range(depth + 1))
    joins = " ".join(f"JOIN t{n} ON t{n - 1}.next = t{n}.id" for n in tables)
    records = written(
        [
            declare("STREAM t0 (id INT KEY, next INT)"),
            *(declare(f"TABLE t{n} (id INT PRIMARY KEY, next INT)") for n in tables),
            f"CREATE STREAM out AS SELECT {stars} FROM t0 {joins};",
        ],
        [(f"t{n}", n, {"next": n + 1}) for n in (*tables, 0)],
    )
    row = {
        f"T{n}_{name}": n + step for n in (0, *tables) for step, name in enumerate(["ID", "NEXT"])
    }
    key = row.pop(f"T{depth - 1}_NEXT")
    assert records == [(key, row)]


def test_a_fact_table_joins_several_dimensions_and_a_key_of_two_columns():
    records = written(
        [
            declare("TABLE orders (id INT PRIMARY KEY, user_id INT, shop STRING, item INT)", 2),
            declare("TABLE users (id INT PRIMARY KEY, name STRING)", 3),
            declare("TABLE stock (shop STRING PRIMARY KEY, item INT PRIMARY KEY, units INT)", 5),
            "CREATE TABLE out AS SELECT o.id, name, units FROM orders o "
            "JOIN users u ON user_id = u.id "
            "LEFT JOIN stock s ON o.item = s.item AND s.shop = o.shop;",
        ],
        [
            ("users", 1, {"name": "Ada"}),
            ("orders", 10, {"user_id": 1, "shop": "north", "item": 7}),
            ("stock", {"shop": "south", "item": 7}, {"units": 1}),
            ("stock", {"shop": "north", "item": 7}, {"units": 5}),
            ("users", 1, None),
        ],
    )
    assert records == [
        (10, {"NAME": "Ada", "UNITS": None}),
        (10, {"NAME": "Ada", "UNITS": 5}),
        (10, None),
    ]


def test_tables_whose_keys_are_declared_in_different_orders_join_on_them():
    records = written(
        [
            declare("TABLE l (a INT PRIMARY KEY, b STRING PRIMARY KEY, x INT)"),
            declare("TABLE r (b STRING PRIMARY KEY, a INT PRIMARY KEY, y INT)"),
            "CREATE TABLE out AS SELECT l.a, l.b, x, y FROM l JOIN r ON l.b = r.b AND l.a = r.a;",
        ],
        [("l", {"a": 1, "b": "p"}, {"x": 2}), ("r", {"a": 1, "b": "p"}, {"y": 3})],
    )
    assert records == [({"L_A": 1, "L_B": "p"}, {"X": 2, "Y": 3})]


def test_a_table_joins_itself_under_two_aliases():
    records = written(
        [
            declare("TABLE staff (id INT PRIMARY KEY, name STRING, boss INT)"),
            "CREATE TABLE out AS SELECT s.id, b.name FROM staff s JOIN staff b ON s.boss = b.id;",
        ],
        [("staff", 2, {"name": "Bo", "boss": 1}), ("staff", 1, {"name": "Ada"})],
    )
    assert records == [(2, {"B_NAME": "Ada"})]


def test_the_selected_key_is_the_very_value_that_was_partitioned_by():
    ((key, value),) = written(
        [
            declare("STREAM s (n INT)"),
            "CREATE STREAM out AS SELECT UUID() k, AS_VALUE(UUID()) v FROM s PARTITION BY UUID();",
        ],
        [("s", None, {"n": 1})],
    )
    assert value == {"V": key}


def test_the_longest_chains_and_the_deepest_nesting_run():
    terms, depth = range(2000), MAX_NESTING - 1
    items = {
        "SUM": " + ".join("n" for _ in terms),
        "ANY": " OR ".join(f"n = {-each}" for each in terms),
        "LISTED": f"n IN ({', '.join(map(str, terms))})",
        "DEEP": "ABS(" * depth + "n" + ")" * depth,
    }
    listed = ", ".join(f"{text} AS {name}" for name, text in items.items())
    records = written(
        [declare("STREAM s (n INT)"), f"CREATE STREAM out AS SELECT {listed} FROM s;"],
        [("s", None, {"n": 1})],
    )
    assert records == [(None, {"SUM": 2000, "ANY": False, "LISTED": True, "DEEP": 1})]


def test_explain_shows_each_step_below_its_reader(shop):
    outcome = shop.plan(
        "CREATE TABLE out AS SELECT name, COUNT(*) + 1 AS n FROM clicks JOIN users u "
        "ON user_id = u.id WINDOW TUMBLING (SIZE 60 SECONDS) "
        "WHERE page LIKE '/a%' AND at->city IN ('Oslo') GROUP BY name"
    )
    assert explain(outcome.change.edits[1].query.plan).splitlines() == [
        "write TABLE OUT (topic OUT, partitions 2, JSON keys, JSON values)",
        "  project (COUNT(1) + 1)",
        "    aggregate COUNT(1) by USERS.NAME WINDOW TUMBLING (SIZE 1 MINUTES) "
        "[table with the key USERS.NAME, the window]",
        "      filter ((CLICKS.PAGE LIKE '/a%') AND (CLICKS.AT->CITY IN ('Oslo')))",
        "        INNER join on the keys [stream with the key CLICKS.USER_ID]",
        "          key by CLICKS.USER_ID [stream with the key CLICKS.USER_ID]",
        "            read STREAM CLICKS (topic clicks, partitions 2, JSON keys, JSON values) "
        "[stream with the key CLICKS.ID]",
        "          read TABLE USERS (topic users, partitions 2, JSON keys, JSON values) "
        "[table with the key USERS.ID]",
    ]


@pytest.mark.parametrize(
    "expression",
    [
        "CASE WHEN (ID IS NULL) THEN ARRAY[(- ID)] ELSE ARRAY[1] END[1]",
        "MAP('a' := STRUCT(F := CAST(ID AS STRING)))",
        "TRANSFORM(ARRAY[ID], (X0) => (NOT (X0 IS DISTINCT FROM 1)))",
        "TIMESTAMPADD(DAYS, ID, FROM_UNIXTIME(ROWTIME))",
    ],
)
def test_explain_writes_expressions_as_sql(shop, expression):
    push = shop.plan(f"SELECT {expression} FROM views EMIT CHANGES")
    assert explain(push.plan).splitlines()[1] == f"  project {expression}"
