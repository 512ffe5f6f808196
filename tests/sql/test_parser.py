import re
from decimal import Decimal
from pathlib import Path

import pytest

from tailrace.errors import Position, Rejected
from tailrace.schema import INTEGER, STRING
from tailrace.sql import statements as st
from tailrace.sql import tree
from tailrace.sql.lexer import RESERVED
from tailrace.sql.parser import parse, parse_expression
from tailrace.sql.script import Piece, split
from tailrace.sql.tree import ColumnRef, Constant


def refusal(text, variables=None):
    with pytest.raises(Rejected) as raised:
        parse(text, variables)
    return raised.value


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("a + b * c", "a + (b * c)"),
        ("a - b - c", "(a - b) - c"),
        ("-a->b[1]", "-((a->b)[1])"),
        ("a || b + c = d", "CONCAT(a, b + c) = d"),
        ("NOT a = b AND c OR d", "((NOT (a = b)) AND c) OR d"),
        ("a NOT BETWEEN 1 AND 2 AND b", "(NOT (a BETWEEN 1 AND 2)) AND b"),
        ("a != b", "a <> b"),
        ("count(*)", "COUNT()"),
        ("DATE '2024-01-31'", "CAST('2024-01-31' AS DATE)"),
    ],
)
def test_precedence_and_other_spellings(written, meant):
    assert parse_expression(written) == parse_expression(meant)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-9223372036854775808", -(2**63)),
        ("1.10", Decimal("1.10")),
        ("-0.0", Decimal("0.0")),
        ("1e2", 100.0),
        ("'it''s \\'", "it's \\"),
        ("true", True),
    ],
)
def test_a_literal_keeps_its_type_and_scale(text, value):
    assert repr(parse_expression(text).value) == repr(value)


def test_names_fold_to_upper_case_unless_quoted():
    assert parse_expression('f(a.`b``c`, "d", 1st)').arguments == (
        ColumnRef("b`c", "A"),
        ColumnRef("d"),
        ColumnRef("1ST"),
    )


def test_a_lambda_binds_its_names_only_in_its_body():
    assert parse_expression("f(x => x, x)").arguments == (
        tree.Lambda(("X",), tree.LambdaVariable("X")),
        ColumnRef("X"),
    )


def test_a_whole_definition():
    assert parse(
        "\ufeffcreate source table if not exists users ( -- people\r\n"
        " id int primary key, size varchar(20)) /* ; */ with (kafka_topic='u');"
    ) == st.CreateSource(
        "TABLE",
        "USERS",
        (st.ColumnDefinition("ID", INTEGER, "PRIMARY KEY"), st.ColumnDefinition("SIZE", STRING)),
        (st.Property("KAFKA_TOPIC", Constant("u")),),
        if_not_exists=True,
        read_only=True,
    )


def test_a_clause_after_a_source_is_not_its_alias():
    for rest in ("EMIT CHANGES", "PARTITION BY a"):
        assert parse(f"SELECT a FROM s {rest}").source == tree.Relation("S")


def test_a_topic_keeps_its_case_and_may_have_dots_and_dashes():
    assert parse("PRINT shop.Orders-2 LIMIT 1") == st.PrintTopic("shop.Orders-2", limit=1)


def test_an_error_shows_the_place_the_cause_and_a_hint():
    assert str(refusal("SELECT *\n  FROM orders o WHER id = 1;")) == (
        "line 2, column 17: expected the end of the statement, but found WHER\n"
        "    FROM orders o WHER id = 1;\n"
        "                  ^^^^\n"
        "hint: did you mean WHERE?"
    )


@pytest.mark.parametrize(
    ("text", "column", "words"),
    [
        ("SELECT \u2018a\u2019 FROM s", 8, "\u2018 is a curly quote"),
        ("SELECT 'a FROM s", 8, "string is never closed"),
        ("SELECT a /* FROM s", 10, "comment is never closed"),
        ("SELECT größe FROM s", 10, "backticks"),
        ("SELECT a, FROM s", 11, "expected an expression, but found FROM"),
        ("SELECT a FROM", 14, "the statement ends"),
        ("SELEC 1", 1, "did you mean SELECT?"),
        ("SELECT 9223372036854775808 FROM s", 8, "does not fit in a BIGINT"),
        ("SELECT a FROM s; SHOW STREAMS", 18, "only one statement"),
        ("CREATE STREAM s (end INT)", 18, "END is reserved; as a name, write `END`"),
        ("CREATE TYPE t AS DECIMAL(2, 3)", 18, "scale cannot be more"),
        ("CREATE TYPE t AS STRUCT<a INT, A INT>", 32, "two fields named A"),
        ("CREATE SINK CONNECTOR c WITH ('a' 'b')", 35, "the connector's settings"),
        ("CREATE CONNECTOR c WITH ('a'='b')", 8, "SOURCE or SINK"),
    ],
)
def test_bad_text_is_refused_where_it_goes_wrong(text, column, words):
    error = refusal(text)
    assert (error.position.line, error.position.column) == (1, column)
    assert words in str(error)


def test_variables_stand_for_names_literals_and_parts_of_strings():
    variables = {"From": "orders", "n": "-3", "who": "O'Neil"}
    assert parse(
        "SELECT '${who} $${who} ${other}' FROM ${from} WHERE a = ${n}", variables
    ) == parse("SELECT 'O''Neil ${who} ${other}' FROM orders WHERE a = -3")


@pytest.mark.parametrize("value", ["1 OR TRUE", "s; DROP STREAM s", "SELECT", "'open", ""])
def test_a_variable_cannot_carry_more_sql(value):
    assert "not one name or one literal" in refusal("SELECT ${v} FROM s", {"v": value}).message


def test_an_undefined_variable_is_named():
    assert refusal("SELECT * FROM ${tabel}", {"table": "t"}).hint == "did you mean TABLE?"


def test_a_script_splits_at_semicolons_outside_quotes_and_comments():
    script = "-- a;\nSELECT ';', `;` /* ; */ FROM s;;\n\n  SHOW STREAMS; SELECT 'open; -- end"
    assert list(split(script)) == [
        Piece("SELECT ';', `;` /* ; */ FROM s;", Position(2, 1)),
        Piece("SHOW STREAMS;", Position(4, 3)),
        Piece("SELECT 'open; -- end", Position(4, 17)),
    ]


def test_an_error_in_a_script_has_the_scripts_position():
    _, piece = split("SHOW STREAMS;\nSHOW TYPOS; ")
    with pytest.raises(Rejected) as raised:
        parse(piece.text, origin=piece.origin)
    assert raised.value.position == Position(2, 6, 5)


def test_the_manual_lists_the_reserved_words():
    page = (Path(__file__).parents[2] / "docs" / "sql.md").read_text()
    assert set(re.findall(r"`(\w+)`", page.split("names only in backticks:")[1])) == RESERVED


@pytest.mark.parametrize("variables", [{}, {"other": "1"}, {"x": "1"}])
def test_an_escaped_reference_reads_the_same_whatever_is_defined(variables):
    assert parse("SELECT '$${x}' FROM s", variables) == parse("SELECT ${v} FROM s", {"v": "'${x}'"})
