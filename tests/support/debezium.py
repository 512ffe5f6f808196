"""Real PostgreSQL, and Kafka Connect with Debezium, of a test's own."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from decimal import Decimal

import httpx

from tests.support.servers import Server
from tests.support.waiting import eventually

PASSWORD = "pw-0f-the-reader"


class Postgres(Server):
    def sql(self, script):
        """What `psql` prints. Each statement is a transaction, unless the script says otherwise."""
        command = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-U", "postgres"]
        done = subprocess.run(
            [*command, "-p", str(self.port)],
            input=script,
            env=os.environ | {"PGPASSWORD": "postgres"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, query):
        found = self.sql(f"SELECT row_to_json(r) FROM ({query}) r").splitlines()
        return [tuple(json.loads(line, parse_float=Decimal).values()) for line in found]


class Connect(Server):
    @property
    def url(self):
        return f"http://{self.address}"

    def is_past_snapshot(self, name):
        """Whether the connector would go on from the database's log if it were killed now."""
        stored = httpx.get(f"{self.url}/connectors/{name}/offsets", timeout=60).json()["offsets"]
        return bool(stored) and "snapshot" not in stored[0]["offset"]

    def forget_offsets(self, name):
        """The connector is left stopped."""
        path = f"{self.url}/connectors/{name}"
        httpx.put(f"{path}/stop", timeout=60).raise_for_status()
        eventually(lambda: httpx.delete(f"{path}/offsets", timeout=60).is_success)

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        eventually(lambda: not self.is_running)


@contextmanager
def running_connect(folder, kafka, group):
    variables = {"LOCAL_CONNECT_KAFKA": kafka, "LOCAL_CONNECT_GROUP": group}
    connect = Connect("connect", folder, variables).start()
    try:
        yield connect
    finally:
        if connect.is_running:
            connect.kill()


def create_connector(name, postgres, prefix, **more):
    config = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": "127.0.0.1",
        "database.port": postgres.port,
        "database.user": "reader",
        "database.password": PASSWORD,
        "database.dbname": "postgres",
        "plugin.name": "pgoutput",
        "slot.name": name,
        "topic.prefix": prefix,
        "skipped.operations": "none",
        "topic.creation.default.partitions": 3,
        "topic.creation.default.replication.factor": 1,
    } | {key.replace("_", "."): value for key, value in more.items()}
    settings = ", ".join(f"'{key}' = '{value}'" for key, value in config.items())
    return f"CREATE SOURCE CONNECTOR {name} WITH ({settings});"
