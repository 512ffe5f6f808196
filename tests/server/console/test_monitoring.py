"""The pipeline, dead letters, metrics and the console's files, on a real node."""

import base64
import re
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.doors import http
from tests.support.waiting import eventually, eventually_equal

DOCS = Path(__file__).parents[3] / "docs"


@pytest.fixture(scope="module")
def query(api):
    """The id of a query between a topic and a table, which has read two clicks and a bad one."""
    api.sql("""
        CREATE STREAM clicks (n INT) WITH (KAFKA_TOPIC='clicks', VALUE_FORMAT='JSON', PARTITIONS=1);
        CREATE STREAM big AS SELECT n FROM clicks WHERE n > 1;
        CREATE TABLE kept (n Int32) ENGINE = HaMergeTree ORDER BY n;
        CREATE MATERIALIZED VIEW keep TO kept AS SELECT n FROM streams.big;""")
    api.produce("clicks", [{"n": 1}, {"n": 2}, "oops"])
    eventually_equal(lambda: api.sql("SELECT n FROM kept"), [(2,)])
    [id] = api.part("source:BIG")["inputs"]
    return id.removeprefix("query:")


def scrape(api):
    families = text_string_to_metric_families(api.request("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}


def test_the_pipeline_runs_from_the_topic_to_the_table(api, query):
    def road():
        nodes = {node["id"]: node for node in api("pipeline")["nodes"]}
        steps = [nodes["table:default.kept"]]
        while steps[0]["inputs"]:
            steps.insert(0, nodes[steps[0]["inputs"][0]])
        return [(n["kind"], n["name"], n.get("state"), n.get("dead_letters")) for n in steps]

    eventually_equal(road, [
        ("topic", "clicks", None, None),
        ("stream", "CLICKS", None, None),
        ("query", query, "running", 1),
        ("stream", "BIG", None, None),
        ("view", "keep", "running", None),
        ("table", "kept", None, None),
    ])  # fmt: skip
    assert [(s["replica"], s["leads"]) for s in api.part("table:default.keep")["replicas"]] == [
        ("r1", True)
    ]


def test_each_part_has_its_definition_and_plan(api, query):
    assert "CLICKS" in api("definition", id=f"query:{query}")["plan"]
    assert api("definition", id="table:default.keep")["plan"] == (
        "Read streams.BIG\n  Select with default.keep\n    Append to default.kept"
    )
    assert "HaMergeTree" in api("definition", id="table:default.kept")["statement"]
    assert api.refusal("definition", id="table:nothing")[0] == 400


def test_a_part_s_own_sql_stops_and_starts_it(api, query):
    for id, stopped in ((f"query:{query}", "paused"), ("table:default.keep", "stopped")):
        for verb, state in (("stop", stopped), ("start", "running"), ("restart", "running")):
            api.sql(api.part(id)["actions"][verb])
            eventually_equal(lambda id=id: api.part(id)["state"], state)


def test_a_query_s_dead_letters_are_shown_but_not_replayed(api, query):
    [letter] = eventually(lambda: api("dead-letters", source=query))
    assert (base64.b64decode(letter["raw"]), letter["topic"], letter["offset"]) == (
        b"oops",
        "clicks",
        2,
    )
    (listed,) = (each for each in api("dead-letters/sources") if each["source"] == query)
    assert (listed["count"], listed["replayable"]) == (1, False)
    assert [count for _, count in listed["causes"]] == [1]
    assert (
        api("dead-letters", source=query, skip=1) == api("dead-letters", source="' OR 1 --") == []
    )
    assert api.refusal("dead-letters", source=query, skip=-1)[0] == 400
    assert api.refusal("dead-letters/replay", {"source": query})[0] == 400


def test_metrics_follow_queries_feeds_and_subscribers(api, query):
    expected = {
        ("tailrace_query_records_out_total", query): 1,
        ("tailrace_query_dead_letters_total", query): 1,
        ("tailrace_query_lag_messages", query): 0,
        ("tailrace_query_state", query, "running"): 1,
        ("tailrace_ingest_messages_total", "default", "keep"): 1,
        ("tailrace_ingest_lag_seconds", "default", "keep"): 0,
        ("tailrace_ingest_leader", "default", "keep"): 1,
        ("tailrace_dead_letters", query): 1,
        ("tailrace_push_subscribers", "scalable"): 1,
        ("tailrace_healthy", "kafka"): 1,
    }
    with api.connect() as connection, connection.subscribe("SELECT * FROM big EMIT CHANGES;"):
        eventually_equal(lambda: {k: v for k, v in scrape(api).items() if k in expected}, expected)
    assert scrape(api)["tailrace_ingest_commit_seconds_sum", "default", "keep"] > 0


def test_the_docs_name_exactly_the_metrics_that_are_served(api):
    served = set(re.findall(r"^# TYPE (tailrace_\w+)", api.request("/metrics").text, re.M))
    named = re.findall(r"tailrace_\w+", (DOCS / "monitoring.md").read_text())
    assert {re.sub("_(sum|count)$", "", name) for name in named} == served


def test_everything_needs_a_login(api):
    with http(api.node) as client:
        paths = ("/ui", "/metrics", "/api/v1/pipeline", "/api/v1/dead-letters/sources")
        assert {client.get(path).status_code for path in paths} == {401}


def test_the_console_may_load_nothing_but_its_own_files(api):
    page = api.request("/ui")
    assert page.headers["content-security-policy"].startswith(
        "default-src 'none'; script-src 'self';"
    )
    assert api.request("/ui/..%2Fapi.py").status_code == 404
