"""The console in real Chromium."""

from playwright.sync_api import expect

from tests.support.browser import cells, expect_rows, press, run
from tests.support.node import Node

HTML = "<img src=x onerror=alert(1)><b>bold</b>"


def test_from_a_raw_topic_to_a_table_that_is_stopped_started_and_repaired(api, page):
    api.produce("visits", [{"id": 1, "note": HTML, "ms": 20}, {"id": 2, "note": HTML, "ms": 300}])
    page.goto(f"{api.node.url}/ui#import")
    press(page, "visits 1 partition")
    expect(page.get_by_role("region", name="Sample messages")).to_contain_text(HTML)
    press(page, "Continue")
    expect(page.get_by_text("2 samples, none would fail")).to_be_visible()
    page.get_by_label("Type of ms").fill("UInt8")
    expect(page.get_by_text("1 of 2 samples would fail")).to_be_visible()
    expect(page.get_by_role("region", name="Preview")).to_contain_text("the range is 0 to 255")
    press(page, "Continue")
    page.get_by_label("Upsert").press("Space")
    page.get_by_label("id", exact=True).press("Space")
    expect(page.get_by_role("region", name="Statements").locator("pre")).to_contain_text(
        ["HaKafka", "UNIQUE KEY (`id`)", "MATERIALIZED VIEW"]
    )
    press(page, "Create import")
    press(page, "Query the table", "link")
    expect(page.get_by_label("SQL")).to_have_value("SELECT * FROM `default`.`visits` LIMIT 100;")
    expect_rows(page, "SELECT * FROM visits", ["1", HTML, "20"])

    press(page, "Pipeline", "link")
    card = page.locator(".node", has_text="visits_kafka")
    card.press("Enter")
    expect(page.get_by_role("region", name="Definition")).to_contain_text("visits_kafka")
    expect(page.get_by_role("cell", name="Leader")).to_be_visible()
    press(page, "Stop")
    expect(card).to_contain_text("stopped")
    api.produce("visits", [{"id": 3, "ms": 5}])
    expect(card).to_contain_text("lag 1")
    assert api.sql("SELECT id FROM visits") == [(1,)]
    press(page, "Start")
    expect(card).to_contain_text("lag 0")

    press(page, "1 dead letter", "link")
    expect(page.get_by_role("region", name="Raw message")).to_contain_text(HTML)
    expect(page.locator(".letter")).to_contain_text("the range is 0 to 255")
    assert page.locator("main img, main pre b, main td b").count() == 0
    api.sql(
        "ALTER TABLE visits MODIFY COLUMN ms UInt16; ALTER TABLE visits_kafka MODIFY COLUMN ms UInt16;"
    )
    press(page, "Replay all")
    expect(page.get_by_text("1 landed, 0 failed again")).to_be_visible()
    expect_rows(page, "SELECT ms FROM visits ORDER BY id", ["20", "300", "5"])


def test_a_removed_field_is_ignored_and_a_late_answer_does_not_turn_the_wizard_back(api, page):
    api.produce("pairs", [{"a": 1, HTML: 2}])
    page.goto(f"{api.node.url}/ui#import?topic=pairs")
    press(page, "Continue")
    press(page, f"Remove {HTML}")
    expect(page.get_by_label("Ignore other fields")).to_be_checked()
    page.get_by_label("Ignore other fields").press("Space")
    expect(page.get_by_text("1 of 1 sample would fail")).to_be_visible()

    held = []
    page.route("**/import/infer", lambda route: held.append(route))
    page.get_by_label("Format").select_option("RawBLOB")
    press(page, "Continue")
    expect(page.get_by_role("region", name="Statements")).to_contain_text("JSONEachRow")
    with page.expect_request_finished(lambda request: request.url.endswith("/infer")):
        held[0].continue_()
    page.get_by_label("Table name").fill("still_here")
    expect(page.get_by_role("region", name="Statements")).to_contain_text("still_here")


def test_a_push_query_updates_until_it_is_stopped(api, page):
    api.sql(
        "CREATE STREAM said (word STRING) WITH (KAFKA_TOPIC='said', VALUE_FORMAT='JSON', PARTITIONS=1);"
    )
    page.goto(f"{api.node.url}/ui#editor")
    page.locator("summary", has_text="SAID").press("Enter")
    press(page, "Watch")
    press(page, "Run")
    expect(page.get_by_text("Waiting for rows")).to_be_visible()
    api.produce("said", [{"word": "first"}])
    expect(cells(page)).to_have_text(["first"])
    api.produce("said", [{"word": HTML}])
    expect(cells(page)).to_have_text([HTML, "first"])
    press(page, "Stop")
    expect(page.get_by_role("region", name="Result")).to_contain_text("stopped")


def test_the_editor_marks_errors_charts_downloads_and_remembers(api, page):
    page.goto(f"{api.node.url}/ui#editor")
    run(page, "SELECT '😀';\nSELECT '😀'; SHOW STREMS;")
    expect(page.locator("mark")).to_have_text("STREMS")
    sql = """SELECT '=1+1' AS `@a`, 'say "x", y' AS b, NULL AS c, 9007199254740993 AS d, -2 AS e"""
    run(page, sql)
    expect(cells(page)).to_have_text(["=1+1", 'say "x", y', "NULL", "9007199254740993", "-2"])
    with page.expect_download() as download:
        press(page, "Download CSV")
    assert download.value.path().read_bytes().decode("utf-8-sig") == (
        '"\'@a","b","c","d","e"\r\n"\'=1+1","say ""x"", y",,9007199254740993,-2\r\n'
    )
    press(page, "Chart")
    expect(page.get_by_role("list", name="e by @a")).to_have_text("=1+1-2")
    page.reload()
    press(page, "History")
    expect(page.locator(".script").first).to_contain_text(sql)


def test_it_says_what_to_do_when_the_node_is_empty_or_down(page, tmp_path):
    with Node(tmp_path) as node:
        page.goto(f"{node.url}/ui")
        expect(page.get_by_role("link", name="Import a topic")).to_be_visible()
        press(page, "Import", "link")
        expect(page.get_by_text("tailrace produce")).to_be_visible()
        press(page, "Dark theme")
        expect(page.locator("body")).to_have_css("background-color", "rgb(13, 19, 24)")
    expect(page.locator("#outage")).to_contain_text("tailrace serve")
