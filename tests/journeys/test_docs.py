"""Runs each page's examples, top to bottom, on a node of its own, and compares what they return.

In an `sql` block, the lines `-- => a | b` under a SELECT are its rows, in any order. Only a SELECT
on `system` tables may go without. Under a `$ ` command, the lines are its standard output, in which
`...` stands for a part of a line.
"""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest

import tailrace
from tests.support.node import TAILRACE, Node, environment
from tests.support.waiting import DEADLINE, eventually_equal

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

BLOCK = re.compile(r"^( *)```(\w+)\n(.*?)^\1```", re.M | re.S)
STATEMENT = re.compile(r"(.*?;)(?: +--[^\n]*)?\n((?: *-- => [^\n]*\n)*)", re.S)
# The other commands install a node, start one, or wait for someone to type.
COMMAND = re.compile(
    r"^\$ (.*(?:curl|tailrace (?:produce|import|sql -e)).*)\n((?:[^$].*\n)*)", re.M
)


def examples(page):
    """(language, a statement or command, the lines that the page shows for it)"""
    found = []
    for _, language, block in BLOCK.findall(page.read_text()):
        if language == "sql":
            assert not STATEMENT.sub("", block).strip(), f"{page.name} has SQL with no semicolon"
            for sql, rows in STATEMENT.findall(block):
                found.append(("sql", sql, re.findall(r"-- => (.*)", rows)))
        else:
            found += [("shell", line, out.splitlines()) for line, out in COMMAND.findall(block)]
    return found


def check_statement(connection, sql, shown):
    def rows():
        cells = (["NULL" if v is None else str(v) for v in row] for row in connection.query(sql))
        return sql, sorted(map(" | ".join, cells)) or ["no rows"]

    verb = re.sub(r"--.*", "", sql).split()[0]
    if shown:
        eventually_equal(rows, (sql, sorted(shown)))
    elif verb in ("SHOW", "DESCRIBE", "EXPLAIN"):
        result = connection.query(sql)
        assert result.rows or result.message, sql
    else:
        assert verb not in ("SELECT", "WITH") or "FROM system." in sql, f"show the rows of {sql}"
        connection.execute(sql)


def check_command(node, command, shown):
    command = command.replace(".venv/bin/tailrace", TAILRACE).replace("localhost:8088", node.url)
    variables = environment(TAILRACE_URL=node.url)
    done = subprocess.run(
        command, shell=True, env=variables, capture_output=True, text=True, timeout=DEADLINE
    )
    assert done.returncode == 0, done.stderr
    pattern = ".+".join(map(re.escape, "\n".join(shown).split("...")))
    assert re.fullmatch(pattern, done.stdout.removesuffix("\n")), done.stdout


# That page needs a database, so tests/examples/ runs it.
RUNNABLE = [page for page in PAGES if examples(page) and page.name != "postgres.md"]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_return_what_the_page_shows(page, tmp_path):
    with ExitStack() as running:
        if any(language == "shell" for language, _, _ in examples(page)):
            node = running.enter_context(Node(tmp_path))
            connection = running.enter_context(node.connect())
        else:
            connection = running.enter_context(tailrace.open(tmp_path, {"workers": 1}))
        for language, text, shown in examples(page):
            if language == "sql":
                check_statement(connection, text, shown)
            else:
                check_command(node, text, shown)
        assert [row for row in connection.query("SHOW QUERIES") if "ERROR" in str(row)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
