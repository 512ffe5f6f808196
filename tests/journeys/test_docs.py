"""Runs each page's SQL examples, top to bottom, on a node of its own."""

import re
from pathlib import Path

import pytest

from tests.support.engine import open_client

ROOT = Path(__file__).parents[2]


def examples(page):
    return re.findall(r"^```sql\n(.*?)^```", page.read_text(), re.M | re.S)


PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    with open_client(tmp_path) as client:
        for example in examples(page):
            assert client.sql(example) is not None
        failing = client.engine.services.supervisor.statuses().values()
        assert [status.error for status in failing if status.error] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
