"""An engine in the test's own process, with a session."""

from contextlib import contextmanager

import pytest

from tailrace.config.loading import load
from tailrace.engine.core import Engine
from tailrace.engine.session import Session
from tests.support.waiting import eventually


class Client:
    def __init__(self, engine, session=None):
        self.engine = engine
        self.session = session or Session()

    def sql(self, script):
        """The rows of a script's last statement, or its message if it has none."""
        last = None
        for result in self.engine.execute(script, self.session):
            last = list(result.cursor) if result.cursor else result.message
        return last

    def ksql(self, script):
        return self.engine.ksql(script, self.session)

    def open(self, query, **properties):
        session = Session(properties={f"auto.offset.{k}": v for k, v in properties.items()})
        return self.engine.query(query, session)


@contextmanager
def open_client(folder, settings=None):
    config = load({"data.dir": folder, "workers": 1} | (settings or {}), environment={})
    with Engine.open(config) as engine:
        yield Client(engine)


def take(cursor, count):
    """Waits for a push query's next rows."""
    rows = []

    def has_enough():
        while len(rows) < count and (batch := cursor.fetch()):
            rows.extend(batch)
        return len(rows) >= count

    eventually(has_enough)
    return rows


@pytest.fixture(scope="module")
def shared_client(request, tmp_path_factory):
    """One engine for a module, with the module's `SETTINGS`."""
    settings = getattr(request.module, "SETTINGS", None)
    with open_client(tmp_path_factory.mktemp("engine"), settings) as opened:
        yield opened


@pytest.fixture
def client(shared_client):
    """A new session. The streams, tables and topics that a test makes are gone after it."""
    yield Client(shared_client.engine)
    shared_client.sql("TERMINATE ALL;")
    for source in reversed(list(shared_client.engine.catalog.sources.values())):
        shared_client.sql(f"DROP {source.kind} `{source.name}`;")
    for topic in shared_client.engine.log.topics():
        if not topic.name.startswith("_"):
            shared_client.engine.log.delete_topic(topic.name)
