"""Clients that take long to install. `test_requests_of_clients` sends what they send."""

import json
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from tests.support import installs
from tests.support.installs import installed, python_with, run

pytestmark = pytest.mark.soak

CLIENTS = Path(installs.__file__).parent / "clients"
# Later releases of dbt-core download a program while they are built.
PYTHON_CLIENTS = ("dbt-clickhouse>=1.9,<2", "dbt-core<1.11", "sqlalchemy>=2,<3")

SQLALCHEMY = """
import json, sys
import sqlalchemy as sa
from clickhouse_connect.cc_sqlalchemy.datatypes.sqltypes import String, UInt32
from clickhouse_connect.cc_sqlalchemy.ddl.tableengine import MergeTree

engine, name = sa.create_engine(f"clickhousedb://default@{sys.argv[1]}/default"), sys.argv[2]
columns = sa.Column("id", UInt32), sa.Column("name", String)
with engine.begin() as connection:
    sa.Table(name, sa.MetaData(), *columns, MergeTree(order_by="id")).create(connection)
    table = sa.Table(name, sa.MetaData(), autoload_with=connection)
    connection.execute(table.insert(), [{"id": 1, "name": "ash"}, {"id": 2, "name": "elm"}])
    rows = connection.execute(sa.select(table).where(table.c.id > 1))
    print(json.dumps([name in sa.inspect(connection).get_table_names(), [list(r) for r in rows]]))
"""


@pytest.mark.parametrize("compression", ["none", "lz4"])
def test_clickhouse_go_inserts_filters_and_reads(node, unique, compression):
    address, table = urlsplit(node.clickhouse_url).netloc, unique("t")
    printed = run("go", "run", ".", address, table, compression, cwd=CLIENTS / "go")
    elm = {"ID": 1, "Name": "elm", "At": "1970-01-01T09:00:00+09:00", "Tags": ["elm"]}
    assert json.loads(printed) == [[elm | {"Extra": {"k": 7}, "Note": None}], 0, sum(range(300000))]


def test_the_jdbc_driver_inserts_reads_and_lists(node, unique):
    copy = [
        "mvn",
        "-q",
        "-B",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy",
        "-DoutputDirectory=.",
    ]
    jars = ("com.clickhouse:clickhouse-jdbc:0.9.4:jar:all", "org.slf4j:slf4j-api:2.0.17")
    folder = installed("jdbc", *([*copy, f"-Dartifact={jar}"] for jar in jars))
    database = unique("db")
    url = f"jdbc:clickhouse:{node.clickhouse_url}"
    printed = run("java", "-cp", folder / "*", CLIENTS / "Jdbc.java", url, database)
    assert printed.split() == [
        "ash,o'ak",
        database,
        "trees",
        "UInt32,String",
        "id",
        "toYear",
        "true",
    ]


def test_sqlalchemy_creates_reflects_and_queries(node, unique):
    python = python_with("clients", *PYTHON_CLIENTS) / "python"
    printed = run(python, "-c", SQLALCHEMY, urlsplit(node.clickhouse_url).netloc, unique("t"))
    assert json.loads(printed) == [True, [[2, "elm"]]]


def test_dbt_builds_a_view_and_an_incremental_table(node, unique, tmp_path):
    address, schema = urlsplit(node.clickhouse_url), unique("db")
    output = {
        "type": "clickhouse",
        "host": address.hostname,
        "port": address.port,
        "schema": schema,
    }
    files = {
        "profiles.yml": json.dumps({"shop": {"target": "t", "outputs": {"t": output}}}),
        "dbt_project.yml": json.dumps(
            {"name": "shop", "profile": "shop", "flags": {"send_anonymous_usage_stats": False}}
        ),
        "models/ids.sql": "SELECT number AS id FROM numbers({{ var('rows') }})",
        "models/kept.sql": "{{ config(materialized='incremental', unique_key='id', order_by='id') }}"
        " SELECT id FROM {{ ref('ids') }}",
    }
    (tmp_path / "models").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    dbt = python_with("clients", *PYTHON_CLIENTS) / "dbt"
    for rows in (2, 3):
        run(dbt, "run", "--vars", f"rows: {rows}", cwd=tmp_path)
    assert node.sql(f"SELECT id FROM {schema}.kept ORDER BY id") == [(0,), (1,), (2,)]
