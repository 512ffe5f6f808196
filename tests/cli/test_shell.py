import pytest

from tailrace.cli.shell import is_complete


@pytest.mark.parametrize(
    ("text", "complete"),
    [
        ("SELECT 1;", True),
        ("SELECT 1; -- it's done", True),
        ("SELECT 'it''s';", True),
        (r"SELECT 'it\'s';", True),
        (r"SELECT 'C:\';", True),
        ("SELECT 1", False),
        ("SELECT 1; SELECT", False),
        ("SELECT 'a;", False),
        ("SELECT `a;", False),
        ("SELECT 1 -- ;", False),
        ("SELECT 1 /* ;", False),
    ],
)
def test_a_statement_ends_at_a_semicolon_outside_quotes_and_comments(text, complete):
    assert is_complete(text) == complete
