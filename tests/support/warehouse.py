"""A warehouse on its own, with a stand-in for ingestion that records what it is asked."""

from contextlib import closing, contextmanager

import pytest

from tailrace.config.loading import load
from tailrace.errors import Rejected, Unavailable
from tailrace.warehouse.execute.results import ROWS, Rows
from tailrace.warehouse.executor import Executor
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


class FixedStreams(dict):
    """The database `streams`, from name to `Stream`."""

    def find(self, name):
        return self.get(name.upper())

    def names(self):
        return list(self)


class Rebuilding(list):
    """The `Readiness` of replicas with these ids."""

    def behind(self):
        return list(self)

    def lacks_rows(self, id):
        return id in self

    def wait_for(self, id):
        raise Unavailable("it is being rebuilt")


def no_shards(read, check):
    raise AssertionError("this warehouse has no cluster")


@contextmanager
def open_executor(folder, settings=None, consumption=None, streams=None, system_tables=None):
    config = load({"data.dir": folder, **(settings or {})}, environment={})
    consumption = consumption or RecordingConsumption()
    streams = FixedStreams() if streams is None else streams
    with Warehouse.open(config) as warehouse:
        executor = Executor(warehouse, consumption, streams, system_tables or {}, no_shards)
        with closing(executor):
            yield executor


class Sql:
    """`sql("...", "...")` runs statements in one session, and gives the last one's rows."""

    def __init__(self, executor, database="default"):
        self.executor = executor
        self.database = database
        self.session = Session(database=database)

    def __call__(self, *statements, **options):
        for statement in statements:
            request = Request(default_format=ROWS, **options)
            rows = [tuple(row) for row in Rows(self.execute(statement, request))]
        return rows

    def execute(self, statement, request=None):
        return self.executor.execute(statement, self.session, request)

    def text(self, statement):
        return self.execute(statement).read().decode()

    def create_statement(self, name):
        """SHOW CREATE on one line, with `db` for the test's database."""
        [(statement,)] = self(f"SHOW CREATE {name}")
        return " ".join(statement.replace(self.database, "db").split())


@pytest.fixture(scope="module")
def consumption():
    return RecordingConsumption()


@pytest.fixture(scope="module")
def executor(request, tmp_path_factory, consumption):
    """With the module's `STREAMS` and `SYSTEM_TABLES`. chDB allows a process one at a time."""
    streams, tables = (getattr(request.module, name, None) for name in ("STREAMS", "SYSTEM_TABLES"))
    folder = tmp_path_factory.mktemp("warehouse")
    with open_executor(folder, None, consumption, streams, tables) as opened:
        yield opened


@pytest.fixture
def warehouse(executor):
    return executor.warehouse


@pytest.fixture
def sql(executor, consumption):
    """Runs statements in a database of the test's own."""
    Sql(executor)("CREATE DATABASE test")
    runner = Sql(executor, "test")
    consumption.calls.clear()
    yield runner
    runner.session.close()
    Sql(executor)("DROP DATABASE IF EXISTS test")
