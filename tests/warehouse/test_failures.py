import pytest

from tailrace.errors import Position, TailraceError
from tailrace.warehouse import failures

CURLY = "\u2019 is a curly quote; write straight ones, as in 'text' and `name`"


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("SELECT nope FROM t", "Unknown expression identifier `nope`"),
        ("SELECT vers FROM t", "Unknown expression identifier `vers`. Maybe you meant: ['ver']"),
        ("SELECT k + s FROM t", "Illegal types Int32 and String of arguments of function plus"),
        (
            "SELECT k, count() FROM t",
            "Column 'test.t.k' is not under aggregate function and not in GROUP BY keys",
        ),
        ("SELECT throwIf(number, 'too far') FROM numbers(2)", "too far"),
        ("INSERT INTO t (k, nope) VALUES (1, 2)", "No such column nope in the table"),
        (
            "INSERT INTO t VALUES (100, 1, '')",
            "Constraint `small` for table test.t is violated at row 1."
            " Expression: (k < 100). Column values: k = 100",
        ),
        (
            "INSERT INTO t (k, ver) FORMAT CSV x,1\n",
            "Cannot parse input: expected ',' before: 'x,1\\n': (at row 1)",
        ),
        ("SELECT 1 FROM t GRUP BY k", "Syntax error at GRUP"),
        (
            "SELECT (1",
            "Syntax error at the end of the statement. Unmatched parentheses: '(' at position 8 is never closed",
        ),
        (
            "SELECT 1; SELECT 2",
            "Syntax error (Multi-statements are not allowed) at the end of the statement",
        ),
        ("SELECT 'a", "Syntax error at 'a. Single quoted string is not closed"),
        ("SELECT \u2019a\u2019", f"Syntax error at \u2019. {CURLY}"),
        ("INSERT INTO t VALUES (1, 1, \u2019a\u2019)", CURLY),
    ],
)
def test_an_error_gives_its_cause_and_not_how_the_statement_was_run(sql, statement, message):
    sql(
        "CREATE TABLE t (k Int32, ver UInt8, s String, CONSTRAINT small CHECK k < 100)"
        " ENGINE = HaUniqueMergeTree('{shard}', '{replica}', ver) UNIQUE KEY k"
    )
    with pytest.raises(TailraceError) as raised:
        sql(statement)
    assert raised.value.message == message


def test_a_syntax_error_has_its_place_and_a_short_list_of_what_may_follow(sql):
    with pytest.raises(TailraceError) as raised:
        sql("SELECT '\u00e9'\nFROM t ORDER k")
    assert raised.value.position == Position(2, 14, 1)
    assert len(raised.value.message) < 100


@pytest.mark.parametrize(
    ("text", "typo", "keyword"),
    [
        ("SELECT n FORM t", "FORM", "FROM"),
        ("SELECT * form t", "form", "FROM"),
        ("SELECT '\u00e9' FROM t WHER n > 1", "WHER", "WHERE"),
        ("SELECT n FROM t GROPU BY n", "GROPU", "GROUP"),
        ("SELECT n FROM t ORDR BY n LIMT 5", "ORDR", "ORDER"),
        ("SELECT n FROM t LIMT 5", "LIMT", "LIMIT"),
        ("SELECT n FROM a LEFT JION b USING n", "JION", "JOIN"),
        ("SELECT n FROM a JION b ON a.n = b.n", "JION", "JOIN"),
        ("SELECT DISTINT n m FROM t", "DISTINT", "DISTINCT"),
        ("CREATE TABEL t (n Int8) ENGINE = Memory", "TABEL", "TABLE"),
        ("CREATE TABLE t (n Int8) ENGIN = Memory", "ENGIN", "ENGINE"),
    ],
)
def test_a_misspelt_keyword_is_marked_and_not_the_token_after_it(sql, text, typo, keyword):
    with pytest.raises(TailraceError) as raised:
        sql(text)
    assert raised.value.position == Position(1, text.index(typo) + 1, len(typo))
    assert raised.value.hint == f"did you mean {keyword}?"


@pytest.mark.parametrize(
    "text", ["SELECT n FROM orders o p", "SELECT total amount price FROM t", "SELECT (form"]
)
def test_a_name_that_is_only_like_a_keyword_is_not_blamed(sql, text):
    with pytest.raises(TailraceError) as raised:
        sql(text)
    assert raised.value.hint is None


def test_our_names_for_errors_have_clickhouses_codes(sql):
    codes = [code for code, _ in failures._KNOWN.values()]
    assert sql(f"SELECT errorCodeToName(arrayJoin({codes}))") == [(n,) for n in failures._KNOWN]
