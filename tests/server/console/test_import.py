"""Imports on a real node, through the API and through `tailrace import`."""

import base64
from contextlib import closing

import pytest

from tailrace.log import open_brokers
from tests.support.console import PASSWORD, Api
from tests.support.node import run_tailrace
from tests.support.waiting import eventually_equal


def run_import(api, *arguments):
    options = ("--url", api.node.url, "--user", "admin")
    return run_tailrace("import", *arguments, *options, TAILRACE_PASSWORD=PASSWORD)


def tables(api, prefix):
    return [each["name"] for each in api("catalog") if each["name"].startswith(prefix)]


def test_messy_json_has_landed_when_the_command_ends(api):
    api.produce("shop.orders-v2", [
        '{"id": 1, "price": 3, "at": "2024-01-31T09:30:00+02:00", "user": {"name": "Ash"}}',
        '{"ID": "2", "price": 2.5, "user": {"name": "Elm", "age": 40}, "tags": ["a"]}',
        '{"id": 3,',
        '{"id": 4, "price": null, "at": "2024-02-01 10:00:00.25", "user": null}',
    ])  # fmt: skip
    done = run_import(api, "shop.orders-v2")
    assert done.returncode == 0, done.stderr
    assert "Loaded 3 messages into shop.orders-v2." in done.stdout
    assert "1 message could not be read" in done.stderr
    query = "SELECT id, price, toString(at), user.name, user.age, tags FROM `shop.orders-v2`"
    assert api.sql(f"{query} ORDER BY id") == [
        (1, 3.0, "2024-01-31 07:30:00.000", "Ash", None, []),
        (2, 2.5, None, "Elm", 40, ["a"]),
        (4, None, "2024-02-01 10:00:00.250", None, None, []),
    ]
    again = run_import(api, "shop.orders-v2")
    assert again.returncode == 1
    assert "default.shop.orders-v2 already exists" in again.stderr


def test_a_dry_run_makes_nothing_and_its_sql_keeps_odd_names_as_names(api):
    names = ["a b", "select", "x`); DROP TABLE t; --", "it's", "back\\", "größe", "a.b", "_key"]
    names += ["_timestamp", "_delete_flag_", "{shard}", "${x}", "1"]
    api.produce("odd", [{name: at for at, name in enumerate(names)} | {"n": {"x`y'": 1}}])
    done = run_import(api, "odd", "--dry-run")
    assert (done.returncode, tables(api, "odd")) == (0, [])
    api.sql(done.stdout)
    expected = [(*range(len(names)), 1)]
    eventually_equal(lambda: api.sql("SELECT * EXCEPT n, n.1 FROM odd"), expected)


def test_a_field_that_no_sample_has_gets_a_column(api):
    values = [{"id": n, "user": {"name": "Ash"}} for n in range(10_100)]
    values[5050] |= {"rare": "kept"}
    values[5051] = {"id": 0.5, "user": {"age": 40}}
    api.produce("long", values)
    assert run_import(api, "long").returncode == 0
    query = "SELECT count(), max(rare), max(user.age), countIf(id = 0.5) FROM long"
    assert api.sql(query) == [(10_100, "kept", 40, 1)]


def test_a_field_that_comes_later_is_ignored_unless_it_is_to_be_refused(api):
    api.produce("growing", [{"id": 1}])
    api("import/create", api.spec("growing") | {"table": "lenient"})
    done = run_import(api, "growing", "--refuse-unknown-fields", "--dry-run")
    api.sql(done.stdout)
    api.produce("growing", [{"id": 2, "late": True}, {"id": 3}])
    eventually_equal(lambda: api.sql("SELECT id FROM lenient ORDER BY id"), [(1,), (2,), (3,)])
    eventually_equal(lambda: api.sql("SELECT id FROM growing ORDER BY id"), [(1,), (3,)])
    reasons = api.sql("SELECT reason FROM system.dead_letters WHERE topic = 'growing'")
    assert reasons == [("the table has no column 'late'",)]


def test_a_missing_topic_is_named(api):
    api.produce("payments", ["{}"])
    assert api.request("/api/v1/import/infer", {"topic": "paymnts"}).json() == {
        "type": "error",
        "kind": "not_found",
        "message": "topic paymnts does not exist",
        "hint": "did you mean payments?",
        "position": None,
    }


def test_csv_takes_its_names_from_a_header(api):
    api.produce("sheet", ["id;zip;note", '1;01234;"a;b"', "2;99999;"])
    api("import/create", api.spec("sheet"))
    expected = [(1, "01234", "a;b"), (2, "99999", None)]
    eventually_equal(lambda: api.sql("SELECT id, zip, note FROM sheet ORDER BY id"), expected)


@pytest.mark.parametrize("format", ["AVRO", "PROTOBUF", "JSON_SR"])
def test_columns_come_from_the_registry(api, format):
    topic = f"with_{format.lower()}"
    api.sql(
        f"CREATE STREAM s_{format} (n INT, at TIMESTAMP, cost DECIMAL(5, 2), s STRUCT<w STRING>)"
        f" WITH (KAFKA_TOPIC='{topic}', VALUE_FORMAT='{format}', PARTITIONS=1);"
        f"INSERT INTO s_{format} VALUES (7, '2024-01-31T09:30:00', 1.25, STRUCT(w := 'x'));"
    )
    inference = api("import/infer", {"topic": topic})
    assert inference["basis"] == "registry"
    api("import/create", inference["spec"])
    query = f"SELECT N, toString(AT), toString(COST), S.W FROM {topic}"
    eventually_equal(lambda: api.sql(query), [(7, "2024-01-31 09:30:00.000", "1.25", "x")])


def test_an_upsert_by_the_message_key_follows_updates_and_deletes(api):
    values = [{"v": "old"}, {"v": "gone"}, {"v": "new"}, None]
    api.produce("keyed", values, [1, 2, 1, 2], key_type="int")
    api("import/create", api.spec("keyed", mode="upsert", keys=["message_key"]))
    eventually_equal(lambda: api.sql("SELECT * FROM keyed"), [(1, "new")])


def test_a_table_that_starts_from_now_skips_what_is_there(api):
    api.produce("later", [{"n": 1}])
    api("import/create", api.spec("later", start="latest"))
    api.produce("later", [{"n": 2}])
    eventually_equal(lambda: api.sql("SELECT n FROM later"), [(2,)])


def test_a_named_cluster_is_read_from_its_beginning_each_time(api, kafka, unique):
    topic = unique("outside")
    with closing(open_brokers(kafka, {})) as log, closing(log.producer()) as producer:
        log.create_topic(topic, 2)
        for partition in (0, 1):
            producer.send(topic, [b'{"n": %d}' % partition], partition=partition)
        producer.flush()
        assert {"name": topic, "partitions": 2} in api("import/topics", {"cluster": "outside"})
        spec = api("import/infer", {"cluster": "outside", "topic": topic})["spec"]
        for table in ("far", "far_again"):
            api("import/create", spec | {"table": table})
            eventually_equal(lambda t=table: api.sql(f"SELECT n FROM {t} ORDER BY n"), [(0,), (1,)])
            api.sql(f"DROP VIEW {table}_view; DROP TABLE {table}_kafka;")


def test_the_preview_says_which_samples_would_fail_and_why(api):
    columns = [
        {"name": "n", "field": "N0", "type": "UInt8"},
        {"name": "o", "type": "", "origin": "offset"},
    ]
    spec = {"topic": "t", "format": "JSONEachRow", "table": "t", "columns": columns}
    samples = [
        {"offset": 5, "value": base64.b64encode(b'{"N0": %d}' % n).decode()} for n in (7, 300)
    ]
    good, bad = api("import/preview", {"spec": spec, "samples": samples})["outcomes"]
    assert (good, bad["rows"]) == ({"rows": [[7, 5]], "reason": None}, [])
    assert "the range is 0 to 255" in bad["reason"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"mode": "upsert"}, "an upsert needs a key"),
        ({"keys": ["nope"]}, "the key nope is not one of the columns"),
        ({"table": ""}, "cannot be a name"),
        ({"format": "Nonsense"}, "kafka_format cannot be"),
        ({"columns": [{"name": "a", "type": "Int8) ENGINE = Log --"}]}, "cannot have the type"),
        # The HaKafka table can be made, and the target cannot.
        ({"columns": [{"name": "a", "type": "Dynamic"}], "keys": ["a"]}, "Dynamic"),
    ],
)
def test_a_failed_import_leaves_nothing(api, changes, message):
    api.produce("doomed", [{"a": 1}])
    status, text = api.refusal("import/create", api.spec("doomed", **changes))
    assert (status, tables(api, "doomed")) == (400, [])
    assert message in text


def test_a_read_only_user_may_look_but_not_create(api):
    api.produce("guarded", [{"a": 1}])
    reader = Api(api.node, "reader")
    spec = reader.spec("guarded")
    assert len(reader("import/preview", {"spec": spec})["statements"]) == 3
    assert reader.refusal("import/create", spec) == (403, "a read-only user cannot import")
    assert reader.refusal("import/topics", {"cluster": "outside"})[0] == 403
    assert reader.refusal("dead-letters/replay", {"source": "x"})[0] == 403
