from msgspec.structs import replace

from tailrace.monitoring.dead_letters import DeadLetters
from tailrace.monitoring.metrics import Metrics
from tailrace.monitoring.statuses import across_nodes
from tailrace.status import Status


def test_a_standby_adds_no_lag_to_its_leader_s():
    standby = Status(state="STANDBY", lag_messages=7, lag_seconds=9.0)
    leader = Status(state="RUNNING", lag_messages=5, lag_seconds=2.0)
    assert across_nodes([standby, leader, leader]) == replace(leader, lag_messages=10)
    assert across_nodes([standby, standby]) == standby


def test_a_starting_node_does_not_hide_a_running_one():
    assert across_nodes([Status(state="STARTING"), Status(state="RUNNING")]).state == "RUNNING"
    assert across_nodes([Status(state="STARTING"), Status(state="STANDBY")]).state == "STARTING"


def test_the_watermark_and_its_holder_are_shown_everywhere(client, monkeypatch):
    client.sql(
        "CREATE STREAM orders (n INT) WITH (kafka_topic='orders', value_format='JSON', partitions=3);"
        "CREATE STREAM big AS SELECT n FROM orders WHERE n > 1;"
    )
    engine, services = client.engine, client.engine.services
    [id] = engine.catalog.queries
    status = Status(watermark_ms=1500, watermark_held_by="orders[2]")
    monkeypatch.setattr(services.supervisor, "status", lambda _: status)

    explained, described = engine.execute(f"EXPLAIN {id}; DESCRIBE big EXTENDED;", client.session)
    text = "1970-01-01T00:00:01.500, held back by orders[2]"
    assert f"Watermark: {text}" in explained.message.splitlines()
    assert f"Watermark of {id}: {text}" in described.message.splitlines()
    [writer] = described.entity["sourceDescription"]["writeQueries"]
    for query in (writer, explained.entity["queryDescription"]):
        assert (query["watermarkMs"], query["watermarkHeldBy"]) == (1500, "orders[2]")

    letters = DeadLetters(engine.warehouse, engine.ingestion, lambda: engine.catalog)
    metrics = Metrics(services.statuses, list, letters, services.queries, engine.health)
    lines = metrics.scrape().decode().splitlines()
    assert [line for line in lines if line.startswith("tailrace_query_watermark")] == [
        f'tailrace_query_watermark_seconds{{query="{id}"}} 1.5',
        f'tailrace_query_watermark_held_by{{partition="orders[2]",query="{id}"}} 1.0',
    ]
