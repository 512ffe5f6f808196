"""The oldest releases that `pyproject.toml` allows must give a node and commands that work."""

import re
import tomllib
from pathlib import Path

import pytest

from tests.support.installs import python_with, run
from tests.support.node import Node, environment
from tests.support.waiting import eventually

ROOT = Path(__file__).parents[1]


@pytest.mark.soak
def test_the_oldest_dependencies_run_a_pipeline(tmp_path):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    oldest = [re.sub(r">=([^,]+).*", r"==\1", requirement) for requirement in declared]
    python = python_with("oldest", *oldest) / "python"
    tailrace = (python, "-c", "from tailrace.cli import main; main()")
    variables = {"PYTHONPATH": str(ROOT / "src")}

    def command(*arguments, input=""):
        return run(*tailrace, *arguments, input=input, env=environment(**variables))

    for name in ("serve", "sql", "produce", "import"):
        assert name in command("--help")
        assert "Usage" in command(name, "--help")
    with Node(tmp_path, launcher=tailrace, variables=variables) as node:
        variables["TAILRACE_URL"] = node.url
        command(
            "sql",
            input="""
            CREATE STREAM a (id INT KEY, at TIMESTAMP) WITH (KAFKA_TOPIC='a', VALUE_FORMAT='PROTOBUF', PARTITIONS=1);
            CREATE STREAM b WITH (VALUE_FORMAT='AVRO') AS SELECT * FROM a WHERE REGEXP_EXTRACT('a+', 'baa') = 'aa';
            CREATE TABLE c AS SELECT id, COUNT(*) AS n FROM b GROUP BY id;
            INSERT INTO streams.a SELECT 7, now() FROM numbers(3);""",
        )
        eventually(lambda: node.sql("SELECT id, n FROM streams.c") == [(7, 3)])
        assert "3" in command("sql", input="SELECT * FROM c WHERE id = 7;")
