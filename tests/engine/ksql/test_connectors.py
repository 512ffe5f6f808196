"""What needs no Kafka Connect. tests/journeys/test_postgres.py has the rest."""

import pytest

from tailrace.engine.ksql.connectors import _scrubbed, _secrets
from tailrace.engine.results import StatementFailed
from tailrace.engine.session import Session
from tailrace.errors import Denied, TailraceError
from tailrace.sql.parser import parse
from tailrace.sql.printer import to_sql
from tests.support.engine import Client

SETTINGS = {"ksql.queryanonymizer.logs_enabled": False}
CREATE = "CREATE SINK CONNECTOR c WITH ('connector.class'='X', 'db.password'='hunter2');"


@pytest.mark.parametrize(
    "script",
    [
        CREATE,
        CREATE.replace("'='hunter2'", "' 'hunter2'"),
        CREATE.replace("'hunter2'", "hunter2"),
        CREATE.replace("'hunter2'", "'a'hunter2'"),
        CREATE.replace("SINK ", ""),
        CREATE.replace("CONNECTOR", "CONECTOR"),
        f"DESCRIBE missing; {CREATE}",
    ],
)
def test_no_error_or_log_shows_a_password(client, script):
    with pytest.raises(StatementFailed) as failed:
        client.ksql(script)
    with pytest.raises(TailraceError) as refused:
        client.sql(script)
    logged = client.sql("SELECT query FROM system.query_log")
    assert logged
    assert (
        "hunter2" not in f"{failed.value} {failed.value.statement} {refused.value} {logged}".lower()
    )


def test_no_log_shows_a_variable_or_a_secret_property(client):
    client.sql("DEFINE pw = 'hunter2'; /* a */ define b='hunter2';")
    for refused in ("DEFINE pw 'hunter2';", "SET 'sasl.password' = 'hunter2';"):
        with pytest.raises(TailraceError):
            client.sql(refused)
    logged = str(client.sql("SELECT query FROM system.query_log"))
    assert "DEFINE pw = '[string]';" in logged
    assert "hunter2" not in logged


def test_a_node_with_no_connect_says_how_to_name_one(client):
    with pytest.raises(TailraceError, match=r"ksql\.connect\.url"):
        client.sql("SHOW CONNECTORS;")


@pytest.mark.parametrize("statement", [CREATE, "DROP CONNECTOR c;"])
def test_a_reader_cannot_change_connectors(client, statement):
    with pytest.raises(Denied):
        Client(client.engine, Session(read_only=True)).sql(statement)


def test_secrets_are_found_by_name_and_inside_urls():
    config = {
        "database.password": "one",
        "connection.url": "jdbc:postgresql://db/shop?user=me&password=two&ssl=true",
        "connection.uri": "mongodb://me:three@db/",
        "aws.secret.access.key": "four",
        "key.converter": "five",
    }
    assert _scrubbed("one two three four five", _secrets(config)) == "[hidden] " * 4 + "five"


@pytest.mark.parametrize(
    "text",
    [
        "CREATE SOURCE CONNECTOR IF NOT EXISTS `a-b` WITH (\"tasks.Max\"=1, 'on'=true);",
        "DROP CONNECTOR IF EXISTS c;",
        "DESCRIBE CONNECTOR c;",
        "LIST SINK CONNECTORS;",
        "SHOW CONNECTOR PLUGINS;",
    ],
)
def test_statements_print_as_they_parse(text):
    assert parse(to_sql(parse(text))) == parse(text)
