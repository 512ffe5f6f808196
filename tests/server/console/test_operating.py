"""The pipeline and the dead letters show what is so, in real Chromium."""

import json
import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import press
from tests.support.debezium import running_connect
from tests.support.node import Node
from tests.support.servers import Server
from tests.support.waiting import eventually, eventually_equal


def test_the_pipeline_shows_a_missing_view_and_a_querys_progress(api, page):
    api.sql("""SET 'auto.offset.reset' = 'earliest';
        CREATE STREAM ticks (n INT, at BIGINT)
          WITH (KAFKA_TOPIC='ticks', FORMAT='JSON', PARTITIONS=1, TIMESTAMP='at');
        CREATE TABLE tocks AS SELECT SUM(1 / n) FROM ticks WINDOW TUMBLING (SIZE 1 SECOND) EMIT FINAL;
        INSERT INTO ticks VALUES (0, 9000), (1, 1);
        CREATE TABLE unread (n Int8) ENGINE = HaKafka
          SETTINGS kafka_topic_list = 'ticks', kafka_group_name = 'g', kafka_format = 'JSONEachRow';""")
    page.goto(f"{api.node.url}/ui")
    expect(page.locator(".node", has_text="unread")).to_contain_text("no view")
    page.get_by_label("Filter the pipeline").fill("nothing of the kind")
    expect(page.locator(".node")).to_have_count(0)
    page.get_by_label("Filter the pipeline").fill("tocks")
    page.locator(".node", has_text="CTAS_TOCKS").press("Enter")
    details = page.get_by_role("region", name="Details")
    expect(details.locator("dt")).to_contain_text(["Watermark", "Late records", "Failed 1 time"])
    api.sql("DROP TABLE tocks; DROP TABLE unread;")
    expect(details).to_be_hidden()


def test_a_querys_plan_is_drawn_with_each_stages_rows_and_state(api, page):
    api.sql("""SET 'auto.offset.reset' = 'earliest';
        CREATE STREAM taps (k INT, n INT) WITH (KAFKA_TOPIC='taps', FORMAT='JSON', PARTITIONS=2);
        CREATE TABLE tapped AS SELECT k, COUNT(*) FROM taps WHERE n < 10 GROUP BY k;""")
    [id] = api.part("source:TAPPED")["inputs"]
    eventually(lambda: api.part(id).get("stages"))
    # The page takes a rate from two readings, so these are held to a known ten seconds apart.
    readings = [api("pipeline") | {"time": 0}]
    api.produce("taps", [{"k": n, "n": n} for n in range(40)])

    def counts():
        return [(stage["read"], stage["rows"]) for stage in api.part(id)["stages"].values()]

    eventually_equal(counts, [(40, 10), (0, 10)])
    last = api("pipeline") | {"time": 10}
    page.route(
        "**/pipeline?*", lambda route: route.fulfill(json=readings.pop() if readings else last)
    )
    page.goto(f"{api.node.url}/ui#pipeline?id={id}")
    source, aggregate = (page.get_by_label(f"Stage {id}") for id in ("0-source", "1-aggregate"))
    expect(source).to_contain_text("source2 tasksread TAPS filter (N < 10)")
    expect(source).to_contain_text("4 → 1 rows/s")
    expect(aggregate).to_contain_text("aggregate COUNT(1) by K write TAPPED1 rows/s")
    expect(aggregate).to_contain_text(re.compile(r"state [1-9][\d.]* k?B"))
    expect(page.get_by_role("region", name="Stages").locator("path.flowing")).to_have_count(1)
    api.sql("DROP TABLE tapped; DROP STREAM taps;")


def test_among_twenty_pipelines_the_failing_one_is_first_and_an_outage_stays_in_view(api, page):
    healthy = (
        "CREATE STREAM calm{0} (n INT) WITH (KAFKA_TOPIC='calm{0}', FORMAT='JSON', PARTITIONS=1);"
    )
    api.sql("".join(map(healthy.format, range(20))))
    # This one is the longest, which would otherwise put it first.
    api.sql(
        "CREATE STREAM calmer AS SELECT * FROM calm0; CREATE STREAM calmest AS SELECT * FROM calmer;"
    )
    api.produce("zigzag", [{"at": "no time"}])
    api.sql("""SET 'auto.offset.reset' = 'earliest'; SET 'ksql.timestamp.throw.on.invalid' = 'true';
        CREATE STREAM zigzag (at STRING)
          WITH (KAFKA_TOPIC='zigzag', FORMAT='JSON', TIMESTAMP='at', TIMESTAMP_FORMAT='yyyy');
        CREATE STREAM zagged AS SELECT * FROM zigzag;""")
    page.set_viewport_size({"width": 400, "height": 500})
    page.goto(f"{api.node.url}/ui")
    names = page.get_by_role("group", name="Pipeline graph").locator("strong")
    failing = ["zigzag", "ZIGZAG", re.compile("CSAS_ZAGGED"), "ZAGGED"]
    expect(names).to_contain_text([*failing, "calm0"])
    expect(page.locator(".totals")).to_contain_text("Needs attention")
    page.get_by_label("Filter the pipeline").fill("calm19")
    expect(names).to_have_text(["calm19", "CALM19"])
    page.get_by_label("Filter the pipeline").fill("error")
    expect(names).to_contain_text(failing)
    expect(names.filter(has_text="calm")).to_have_count(0)
    page.locator(".node", has_text="CSAS_ZAGGED").first.press("Enter")
    api.sql("CREATE STREAM zagged_too AS SELECT * FROM zagged;")
    expect(names).to_contain_text(["ZAGGED_TOO"])
    expect(page.locator(".node[aria-current]")).to_be_focused()
    page.get_by_role("region", name="Plan").scroll_into_view_if_needed()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400

    page.route("**/pipeline?*", lambda route: route.abort())
    expect(page.get_by_role("navigation", name="Pages")).not_to_be_in_viewport()
    expect(page.locator("#outage .notice")).to_be_in_viewport(ratio=1)
    page.unroute("**/pipeline?*")
    expect(page.locator("#outage")).to_be_empty()
    # The chart of the lag does not draw across the outage.
    expect(page.locator(".figures path.line").last).to_have_attribute("d", re.compile("M.*M"))
    made = ["zagged_too", "zagged", "calmest", "calmer", *(f"calm{n}" for n in range(20))]
    api.sql("".join(f"DROP STREAM {name};" for name in made))


def test_dead_letters_are_shown_replayed_and_discarded_by_cause(api, page):
    api.produce("mixed", [{"n": 1}])
    columns = [{"name": "n", "type": "UInt8"}]
    api("import/create", api.spec("mixed", columns=columns))
    api.produce("mixed", [{"n": 300}, {"n": 400}, {"n": 500}, "{", "{", {"n": "it's"}])
    letters = "SELECT raw, attempts FROM system.dead_letters WHERE topic = 'mixed' ORDER BY offset"
    eventually(lambda: len(api.sql(letters)) == 6)
    page.goto(f"{api.node.url}/ui#dead-letters?source=default.mixed_kafka")
    causes = page.get_by_role("list", name="Causes").get_by_role("listitem")
    expect(causes.locator("b")).to_have_text(["3", "2", "1"])
    causes.nth(1).get_by_role("button").first.press("Enter")
    expect(page.locator(".letter .raw")).to_have_text(["{", "{"])
    causes.nth(1).get_by_role("button", name="Discard").press("Enter")
    press(page, "Discard")
    expect(causes.locator("b")).to_have_text(["3", "1"])
    expect(page.locator(".letter")).to_have_count(4)
    expect(page.get_by_label("Sources").locator("[aria-current]")).to_contain_text("mixed_kafka")
    api.sql(
        "ALTER TABLE mixed MODIFY COLUMN n UInt16; ALTER TABLE mixed_kafka MODIFY COLUMN n UInt16"
    )
    causes.first.get_by_role("button", name="Replay").press("Enter")
    expect(page.get_by_text("3 landed, 0 failed again")).to_be_visible()
    assert api.sql("SELECT n FROM mixed ORDER BY n") == [(1,), (300,), (400,), (500,)]
    assert [(json.loads(raw), attempts) for raw, attempts in api.sql(letters)] == [
        ({"n": "it's"}, 1)
    ]


@pytest.mark.soak
def test_connectors_are_drawn_with_their_state_and_last_error(page, kafka, unique, tmp_path):
    topic, lines = unique("lines"), tmp_path / "lines.txt"
    lines.write_text("one\n")
    plugin = "'connector.class' = 'org.apache.kafka.connect.file.FileStream{}Connector'"
    with running_connect(tmp_path / "connect", kafka, unique("connect")) as connect:
        settings = {"bootstrap.servers": kafka, "ksql.service.id": unique("service")}
        with Node(tmp_path / "node", settings | {"ksql.connect.url": connect.url}) as node:
            node.sql(f"""
                CREATE SOURCE CONNECTOR reads WITH ({plugin.format("Source")},
                  'file' = '{lines}', 'topic' = '{topic}');
                CREATE SINK CONNECTOR writes WITH ({plugin.format("Sink")},
                  'file' = '{tmp_path}/no/such/folder', 'topics' = '{topic}');""")
            page.goto(f"{node.url}/ui")
            source, sink = (page.locator(".node", has_text=name) for name in ("READS", "WRITES"))
            expect(source).to_contain_text("Connectorrunning")
            expect(page.locator(".node", has_text=topic)).to_be_visible()
            expect(sink).to_contain_text("Connectorerror")
            expect(page.locator(".totals")).to_contain_text("1 error")
            sink.press("Enter")
            details = page.get_by_role("region", name="Details")
            expect(details.get_by_role("alert")).to_contain_text("no/such/folder")


@pytest.mark.soak
def test_an_outage_of_kafka_is_announced_until_it_is_over(page, tmp_path):
    with (
        Server("kafka", tmp_path / "kafka") as broker,
        Node(tmp_path / "node", {"bootstrap.servers": broker.address}) as node,
    ):
        page.goto(f"{node.url}/ui")
        expect(page.get_by_text("Nothing is flowing yet")).to_be_visible()
        expect(page.locator("#outage")).to_be_empty()
        broker.stop()
        expect(page.locator("#outage")).to_contain_text("cannot reach Kafka")
        broker.start()
        expect(page.locator("#outage")).to_be_empty()
