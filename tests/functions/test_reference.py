import re
from pathlib import Path

from tailrace.functions import load_registry
from tailrace.functions.reference import page
from tests.support.expressions import Columns, same

DOCS = Path(__file__).parents[2] / "docs"


def test_the_reference_page_is_current():
    assert (DOCS / "functions.md").read_text() == page(load_registry()), (
        "run: python -m tailrace.functions.reference > docs/functions.md"
    )


def test_every_variant_is_described():
    functions = load_registry().functions()
    assert [f.name for f in functions if not all(v.description for v in f.variants)] == []


def test_the_expressions_page_gives_true_results():
    text = (DOCS / "expressions.md").read_text()
    rows = re.findall(r"^\| (`.*?`) \| `([^`]*)` \|", text, re.MULTILINE)
    columns = Columns("x INT")
    assert len(rows) > 10
    for expressions, result in rows:
        for sql in re.findall("`(.*?)`", expressions):
            assert same(columns.compile(sql)(None), columns.compile(result)(None)), sql
