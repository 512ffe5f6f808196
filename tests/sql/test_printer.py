import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as s

from tailrace.sql.parser import parse, parse_expression
from tailrace.sql.printer import to_sql
from tests.support.trees import Trees

AWKWARD = [
    *("A", "B_1", "lower", "two words", "1ST", "back`tick", "it's", "É", "SELECT", "EMIT", "KEY"),
    *("ALL", "STREAMS", "EXTENDED", "FUNCTION", "CONNECTOR", "ARRAY", "MAP", "STRUCT", "IF"),
    *("DECIMAL", "TYPE", "PARTITION", "ORDER", "COLUMN", "SOURCE", "TUMBLING", "ESCAPE", "DELETE"),
]
TREES = Trees(s.sampled_from(AWKWARD), s.text(max_size=5), s.integers(0, 2**40))
seeded = settings(
    derandomize=True, deadline=None, max_examples=250, suppress_health_check=list(HealthCheck)
)


@seeded
@given(TREES.expressions)
def test_any_expression_parses_back_from_its_text(expression):
    assert parse_expression(to_sql(expression)) == expression


@seeded
@given(TREES.statements)
def test_any_statement_parses_back_from_its_text(statement):
    assert parse(to_sql(statement)) == statement


@pytest.mark.parametrize(
    ("written", "printed"),
    [
        ("((a + b)) * (c)", "(A + B) * C"),
        ("a - (b - c)", "A - (B - C)"),
        ("a or (b and not c)", "A OR B AND NOT C"),
        ("- -1", "-(-1)"),
        ("a || 'it''s'", "CONCAT(A, 'it''s')"),
        ('"x y"->z[1]', "`x y`->Z[1]"),
        ("1.50 + 2. + 3e2", "1.50 + 2. + 300.0E0"),
    ],
)
def test_text_has_only_the_brackets_and_quotes_that_it_needs(written, printed):
    assert to_sql(parse_expression(written)) == printed
