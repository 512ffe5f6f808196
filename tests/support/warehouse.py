"""A warehouse on its own, with a stand-in for ingestion that records what it is asked."""

from contextlib import contextmanager

import pytest

from tailrace.config.loading import load
from tailrace.errors import Rejected
from tailrace.warehouse.execute.results import ROWS, Rows
from tailrace.warehouse.session import Request, Session
from tailrace.warehouse.warehouse import Warehouse


class RecordingConsumption:
    def __init__(self):
        self.calls = []

    def validate_table(self, table):
        if "invalid" in table.settings:
            raise Rejected("invalid is not a setting")

    def validate_view(self, view, catalog):
        assert {view.source, view.table} <= catalog.tables.keys()
        if view.name.name == "unwelcome":
            raise Rejected("this view is unwelcome")

    def masked(self, settings):
        return {name: "[HIDDEN]" if "secret" in name else v for name, v in settings.items()}

    @contextmanager
    def changing(self):
        self.calls.append("hold")
        try:
            yield
        finally:
            self.calls.append("resume")

    def control(self, control):
        self.calls.append(control)

    def peek(self, table, limit, connection, into):
        self.calls.append(("peek", limit))
        data = b"".join(b"%d,topic,%d\n" % (n, n + 10) for n in range(5))
        connection.insert(f"INSERT INTO {into} (id, _topic, _offset)", "CSV", data)


def open_warehouse(folder, settings=None):
    warehouse = Warehouse.open(load({"data.dir": folder, **(settings or {})}, environment={}))
    warehouse.hooks.consumption = RecordingConsumption()
    return warehouse


class Sql:
    """`sql("...", "...")` runs statements in one session, and gives the last one's rows."""

    def __init__(self, warehouse, database="default"):
        self.warehouse = warehouse
        self.database = database
        self.session = Session(database=database)

    def __call__(self, *statements, **options):
        for statement in statements:
            request = Request(default_format=ROWS, **options)
            rows = [tuple(row) for row in Rows(self.execute(statement, request))]
        return rows

    def execute(self, statement, request=None):
        return self.warehouse.execute(statement, self.session, request)

    def text(self, statement):
        return self.execute(statement).read().decode()

    def create_statement(self, name):
        """SHOW CREATE on one line, with `db` for the test's database."""
        [(statement,)] = self(f"SHOW CREATE {name}")
        return " ".join(statement.replace(self.database, "db").split())


@pytest.fixture(scope="module")
def warehouse(tmp_path_factory):
    """One a module, since chDB allows a process one data directory at a time."""
    with open_warehouse(tmp_path_factory.mktemp("warehouse")) as warehouse:
        yield warehouse


@pytest.fixture
def sql(warehouse):
    """Runs statements in a database of the test's own."""
    Sql(warehouse)("CREATE DATABASE test")
    runner = Sql(warehouse, "test")
    warehouse.hooks.consumption.calls.clear()
    yield runner
    runner.session.close()
    Sql(warehouse)("DROP DATABASE IF EXISTS test")
