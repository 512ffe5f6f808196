"""Every input gives a tree or a positioned error."""

import random
from itertools import islice

import pytest

from tailrace.errors import LimitExceeded, Rejected
from tailrace.sql import tree, walking
from tailrace.sql.lexer import tokenize
from tailrace.sql.limits import MAX_JOINS, MAX_NESTING, MAX_STATEMENT_LENGTH
from tailrace.sql.parser import parse, parse_expression
from tailrace.sql.printer import to_sql
from tailrace.sql.script import split

SEEDS = [
    "CREATE OR REPLACE STREAM s (k INT KEY, m MAP<STRING, STRUCT<a DECIMAL(4, 2)>>, "
    "h BYTES HEADER('x')) WITH (kafka_topic='t', partitions=2);",
    "CREATE TABLE t AS SELECT a, SUM(b * -2.5) total FROM s WINDOW HOPPING (SIZE 2 HOURS, "
    "ADVANCE BY 1 HOUR, GRACE PERIOD 1 DAY) WHERE c IS NOT NULL GROUP BY (a, b) EMIT FINAL;",
    "SELECT l.*, r.s->*, TRANSFORM(xs, (x, y) => x || y)[1] FROM l LEFT JOIN r WITHIN "
    "(1 SECOND, 2 SECONDS) ON l.k = r.k PARTITION BY CAST(k AS STRING) EMIT CHANGES LIMIT 3;",
    "SELECT CASE WHEN a NOT IN (1, 2e3) THEN MAP('k' := ARRAY[1]) ELSE STRUCT(f := ${v}) END "
    "FROM `s` WHERE a BETWEEN 1 AND 2 OR NOT b LIKE '%' ESCAPE '!';",
    "INSERT INTO s (a, b) VALUES ('x', DECIMAL '1.5');",
    "ALTER STREAM s ADD COLUMN c ARRAY<INT>;",
    "DROP TABLE IF EXISTS t DELETE TOPIC;",
    "EXPLAIN SELECT * FROM s;",
    "PRINT my-topic FROM BEGINNING INTERVAL 2 LIMIT 1;",
    "ASSERT NOT EXISTS SCHEMA SUBJECT 's' ID 1 TIMEOUT 1 SECOND;",
    "DESCRIBE s EXTENDED;",
]
NOISE = [*"'\"`\\\0\n\t$\u2019\u00e9\ud800{}", "/*", "--", "9" * 5000, "1e999", "``", "${w}"]


def mutants(chance):
    seeds = [[token.text for token in tokenize(seed)] for seed in SEEDS]
    vocabulary = [word for seed in seeds for word in seed] + NOISE * 2
    while True:
        words = list(chance.choice(seeds))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(words) + 1)
            words[at : at + chance.randint(0, 2)] = chance.choices(
                vocabulary, k=chance.randint(0, 2)
            )
        yield chance.choice([" ", " ", " ", ""]).join(words)


def parsed_or_error(text):
    try:
        return parse(text, {"v": "1"})
    except Rejected as error:
        return error


def test_damaged_statements_give_a_tree_or_a_positioned_error():
    trees = 0
    for text in islice(mutants(random.Random(7)), 6000):
        assert all(piece.text in text for piece in split(text))
        result = parsed_or_error(text)
        if isinstance(result, Rejected):
            assert 1 <= result.position.line <= text.count("\n") + 1, text
            assert str(result).startswith("line "), text
        else:
            trees += 1
            assert parse(to_sql(result)) == result, text
    assert trees > 200


@pytest.mark.parametrize(
    ("opening", "core", "closing"),
    [
        ("(", "1", ")"),
        ("NOT ", "a", ""),
        ("- ", "a", ""),
        ("f(", "1", ")"),
        ("f(x => ", "x", ")"),
        ("ARRAY[", "1", "]"),
        ("CASE WHEN a THEN ", "1", " END"),
        ("", "a", "->b"),
        ("", "a", "[1]"),
    ],
)
def test_deep_nesting_is_refused_and_the_allowed_depth_works(opening, core, closing):
    allowed = MAX_NESTING // 2 - 1
    expression = parse_expression(opening * allowed + core + closing * allowed)
    assert parse_expression(to_sql(expression)) == expression
    with pytest.raises(LimitExceeded, match=f"more than {MAX_NESTING} levels"):
        parse_expression(opening * 20_000 + core + closing * 20_000)


def test_depth_counts_the_levels_inside_one_pair_of_brackets():
    with pytest.raises(LimitExceeded):
        parse_expression("(a OR b AND c = d + e * " * 20 + "1" + ")" * 20)


@pytest.mark.parametrize(
    "text",
    [
        "CREATE TYPE t AS " + "ARRAY<" * 5000,
        "SELECT * FROM a" + " JOIN b ON x = y" * (MAX_JOINS + 1),
        "SELECT '" + "x" * MAX_STATEMENT_LENGTH + "' FROM s",
        "SELECT '" + "${big}" * 2000 + "' FROM s",
    ],
    ids=["type", "joins", "length", "variables"],
)
def test_a_statement_past_a_limit_is_refused(text):
    with pytest.raises(LimitExceeded):
        parse(text, {"big": "x" * 1000})


def test_explain_cannot_be_stacked():
    with pytest.raises(Rejected):
        parse("EXPLAIN " * 5000 + "SELECT * FROM s")


@pytest.mark.parametrize("operator", [" OR ", " AND ", " + ", " * ", " || "])
def test_a_long_chain_is_one_level(operator):
    chain = parse_expression(operator.join(["a"] * 3000))
    assert list(walking.children(chain)) == [tree.ColumnRef("A")] * 3000
