"""The PostgreSQL example and its page."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

import tailrace
from tests.journeys.test_docs import ROOT, check_statement, examples
from tests.support.debezium import Connect, Postgres
from tests.support.node import environment
from tests.support.servers import Server, free_ports

EXAMPLE = ROOT / "examples" / "postgres"
*DEFINITIONS, (_, QUESTION, ANSWER) = examples(ROOT / "docs" / "postgres.md")


def test_the_page_has_the_statements_of_the_example():
    on_page = " ".join(sql for _, sql, _ in DEFINITIONS)
    assert on_page.split() == (EXAMPLE / "pipeline.sql").read_text().split()


@pytest.mark.soak
def test_one_command_leads_to_the_answer_on_the_page(tmp_path):
    open_folder, port = Path(tempfile.mkdtemp(prefix="tailrace-postgres-")), free_ports(1)
    servers = [
        Connect("connect", tmp_path / "connect"),
        Postgres("postgres", open_folder),
        Server("kafka", tmp_path / "kafka"),
    ]
    variables = {"EXAMPLE_PORT": str(port)}
    for each in servers:
        prefix = f"LOCAL_{each.name.upper()}"
        variables |= {f"{prefix}_PORT": str(each.port), f"{prefix}_DIR": str(each.folder)}
    run = subprocess.Popen(
        [EXAMPLE / "run", f"--set=data.dir={tmp_path / 'data'}", "--set=clickhouse.port=0"],
        env=environment(**variables),
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    try:
        assert any("now follows the database" in line for line in run.stdout)
        with tailrace.connect(f"http://127.0.0.1:{port}") as connection:
            check_statement(connection, QUESTION, ANSWER)
    finally:
        if run.poll() is None:
            os.killpg(run.pid, signal.SIGINT)
        run.communicate()
        for each in servers:
            each.stop()
        shutil.rmtree(open_folder)
