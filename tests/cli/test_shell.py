import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document

from tailrace.cli.shell import Names, is_complete
from tests.support.doors import create_stream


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


def test_completion_knows_keywords_sources_and_their_columns(node, unique):
    stream = create_stream(node, unique("visits"), "referrer STRING")
    with node.connect() as connection:
        names = Names(connection)

        def offered(text):
            return [each.text for each in names.get_completions(Document(text), CompleteEvent())]

        assert offered("sele") == ["SELECT"]
        assert offered(f"SELECT * FROM {stream[:-1]}") == [stream.upper()]
        assert offered(f"SELECT * FROM {stream} WHERE referr") == ["REFERRER"]
