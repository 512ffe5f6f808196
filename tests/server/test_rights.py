"""Rights by database, table and stream, on both ports and in the console's routes.

The word "hush" is in everything that the analyst and the loader must not see.
"""

import json
from base64 import b64encode

import pytest

from tailrace.errors import ConfigError, Denied
from tailrace.server.users import Users
from tests.support.console import PASSWORD, Api
from tests.support.doors import http, websocket
from tests.support.waiting import eventually, eventually_equal

JSON = "VALUE_FORMAT='JSON', PARTITIONS=1"


@pytest.fixture(scope="module")
def analyst(api):
    api.sql(f"""
        CREATE DATABASE shop; CREATE DATABASE lab;
        CREATE TABLE shop.items (n Int32) ENGINE = MergeTree ORDER BY n;
        CREATE TABLE shop.inbox (s String) ENGINE = MergeTree ORDER BY s;
        CREATE TABLE lab.open (n Int32) ENGINE = Memory;
        CREATE TABLE lab.pay (n UInt64, s String) ENGINE = MergeTree ORDER BY n;
        CREATE TABLE lab.ids (n UInt8) ENGINE = Set;
        CREATE TABLE default.ids (n UInt8) ENGINE = Memory;
        CREATE TABLE lab.joined (n UInt64, s String) ENGINE = Join(ANY, LEFT, n);
        INSERT INTO shop.items VALUES (1); INSERT INTO lab.pay VALUES (1, 'hush');
        CREATE DICTIONARY lab.words (n UInt64, s String) PRIMARY KEY n
            SOURCE(CLICKHOUSE(DB 'lab' TABLE 'pay')) LAYOUT(FLAT()) LIFETIME(0);
        CREATE DICTIONARY lab.names (n UInt64, s String) PRIMARY KEY n
            SOURCE(CLICKHOUSE(QUERY 'SELECT 1 AS n, \\'one\\' AS s')) LAYOUT(FLAT()) LIFETIME(0);
        CREATE VIEW shop.paid AS SELECT n FROM lab.pay AS paid;
        CREATE VIEW lab.one AS SELECT s FROM lab.pay WHERE n = {{n:UInt8}};
        CREATE FUNCTION among AS (x, t) -> x IN t;
        CREATE STREAM sold (n INT) WITH (KAFKA_TOPIC='sold', {JSON});
        CREATE STREAM wages (n INT, s STRING) WITH (KAFKA_TOPIC='wages', {JSON});
        CREATE TABLE prices (id INT PRIMARY KEY, s STRING) WITH (KAFKA_TOPIC='prices', {JSON});
        CREATE VIEW prices_view AS SELECT id FROM prices;
        CREATE STREAM hushed AS SELECT CAST(s AS INT) AS hush FROM wages;
        CREATE MATERIALIZED VIEW shop.fed TO shop.items AS SELECT n FROM streams.wages WHERE n > 5;
        INSERT INTO prices VALUES (1, 'hush');""")
    api.produce("wages", [{"n": 1, "s": "hush"}, "hush"])
    api.produce("sold", [{"n": 1}, "torn"])
    api.sql("SELECT * FROM SOLD;")
    sources = "SELECT uniq(source) FROM system.dead_letters WHERE topic IN ('sold', 'wages')"
    eventually_equal(lambda: api.sql(sources), [(3,)])
    eventually(
        lambda: api.sql("SELECT 1 FROM system.expression_failures WHERE query_id LIKE '%HUSH%'")
    )
    yield Api(api.node, "analyst")
    api.sql("DROP VIEW shop.fed; DROP STREAM hushed;")


@pytest.fixture(scope="module")
def loader(analyst):
    return Api(analyst.node, "loader")


@pytest.fixture(scope="module")
def client(api):
    with http(api.node) as client:
        yield client


@pytest.fixture(scope="module")
def clickhouse(client):
    def run(who, sql, files=None, **parameters):
        url, auth = who.node.clickhouse_url, (who.user, PASSWORD)
        return client.post(url, params={"query": sql, **parameters}, auth=auth, files=files)

    return run


@pytest.fixture(scope="module")
def ksql(client):
    def run(who, sql, path="/ksql"):
        return client.post(path, json={"ksql": sql}, auth=(who.user, PASSWORD))

    return run


@pytest.mark.parametrize(
    ("sql", "answer"),
    [
        ("SELECT * FROM shop.items", "1\n"),
        ("SELECT count() FROM lab.open", "0\n"),
        ("WITH t AS (SELECT 2) SELECT * FROM t", "2\n"),
        ("SELECT * FROM shop.paid", "1\n"),
        ("SELECT 1 IN shop.items", "1\n"),
        ("SELECT * FROM merge('shop', '^items$')", "1\n"),
        ("SELECT dictGet('lab.names', 's', 1), dictHas(lab.names, 2)", "one\t0\n"),
        ("SELECT min(n) FROM streams.Sold", "1\n"),
        ("SELECT count() FROM numbers(3) AS a, system.one", "3\n"),
        ("SELECT * FROM shop.items SETTINGS additional_table_filters = {'shop.items': 'n = 2'}", ""),
        ("SHOW TABLES FROM lab", "names\nopen\n"),
        ("SHOW TABLES FROM streams", "SOLD\n"),
        ("SHOW DATABASES", "INFORMATION_SCHEMA\ninformation_schema\nlab\nshop\nsystem\n"),
        ("EXISTS DATABASE lab", "1\n"),
        ("USE lab", ""),
        ("SELECT table, column FROM system.columns WHERE database = 'lab' AND name = 'n' ORDER BY 1",
         "names\tn\nopen\tn\n"),
        ("SELECT DISTINCT table FROM system.parts WHERE table != 'inbox'", "items\n"),
        ("SELECT table_name FROM information_schema.tables WHERE table_schema = 'lab' ORDER BY 1",
         "names\nopen\n"),
        ("SELECT source, raw FROM system.dead_letters", "SOLD\ttorn\n"),
        ("SELECT DISTINCT user FROM system.query_log", "analyst\n"),
        ("SELECT DISTINCT user FROM system.processes", "analyst\n"),
        ("SELECT count() FROM system.expression_failures", "0\n"),
        ("SELECT count() FROM system.kafka_log", "0\n"),
        # The user's own expressions neither see a hidden row nor change the condition.
        ("SELECT count() FROM system.dead_letters WHERE NOT throwIf(raw = 'hush')"
         " SETTINGS short_circuit_function_evaluation = 'disable'", "1\n"),
        ("WITH (a, b) -> 1 AS has, 'SOLD' AS source SELECT raw FROM system.dead_letters", "torn\n"),
    ],
)  # fmt: skip
def test_a_user_reads_what_the_rights_name(analyst, clickhouse, sql, answer):
    assert clickhouse(analyst, sql).text == answer


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM lab.pay",
        "SELECT * FROM pay",
        "SELECT * FROM lab.no_such_table",
        "SELECT (SELECT s FROM pay)",
        "WITH pay AS (SELECT * FROM pay) SELECT * FROM pay",
        "SELECT * FROM open JOIN pay USING n",
        "SELECT * FROM {table:Identifier}",
        "SELECT 1 IN ids",
        "SELECT globalNotIn(1, lab.ids)",
        "WITH ids AS a SELECT 1 IN a",
        "WITH ids AS a, a AS b SELECT 1 IN b",
        "WITH system.tables AS a SELECT 1 IN a",
        "SELECT among(1, ids)",
        "SELECT * FROM view(SELECT * FROM pay)",
        "SELECT * FROM lab.one(n = 1)",
        "SELECT * FROM one(n = 1)",
        "SELECT * FROM merge('lab', 'pay')",
        "SELECT * FROM merge('^p')",
        "SELECT * FROM merge(currentDatabase(), 'pay')",
        "WITH 'lab' AS shop SELECT * FROM merge(concat(shop), 'pay')",
        "SELECT * FROM dictionary('lab.words')",
        "SELECT * FROM words",
        "SELECT dictGet('words', 's', 1)",
        "SELECT dictGetStringOrDefault(lab.words, 's', 1, '')",
        "SELECT dictGet(concat('lab.', 'words'), 's', 1)",
        "SELECT arrayMap(dictHas, ['words'], [1])",
        "SELECT joinGet('lab.joined', 's', toUInt64(1))",
        "SELECT * FROM format(JSONEachRow, 's String DEFAULT dictGet(''words'', ''s'', 1)', '{}')",
        "SELECT * FROM values('n UInt8, a UInt8 ALIAS 1 IN ids', 1)",
        "SELECT * FROM shop.paid SETTINGS additional_table_filters = {'lab.pay': 's = ''a'''}",
        "SELECT 1 FROM open SETTINGS additional_table_filters = {'open': 'dictHas(words, 1)'}",
        "SELECT * FROM streams.wages",
        "SELECT 1 IN streams.WAGES",
        "EXPLAIN SELECT * FROM pay",
        "SELECT * FROM (EXPLAIN ESTIMATE SELECT * FROM pay)",
        "DESCRIBE pay",
        "DESCRIBE streams.wages",
        "SHOW CREATE TABLE pay",
        "SHOW CREATE DATABASE default",
        "SHOW COLUMNS FROM pay",
        "SHOW COLUMNS FROM pay FROM lab",
        "SHOW INDEXES FROM lab.pay",
        "SHOW DICTIONARIES",
        "CHECK TABLE pay",
    ],
)
def test_no_statement_reads_another_table(analyst, clickhouse, sql):
    response = clickhouse(analyst, sql, database="lab", param_table="pay")
    assert response.headers.get("x-clickhouse-exception-code") == "497", response.text


def test_no_system_table_shows_a_hidden_value(analyst, api, clickhouse):
    names = [name for (name,) in analyst.sql("SHOW TABLES FROM system")]
    assert {"tables", "dictionaries"} <= set(names)
    names += [
        "dead_letters",
        "kafka_tables",
        "kafka_consumers",
        "replicas",
        "distributed_ddl_queue",
    ]
    for name in set(names) - {"numbers", "numbers_mt", "zeros", "zeros_mt", "primes"}:
        response = clickhouse(analyst, f"SELECT * FROM system.{name} FORMAT JSONCompactEachRow")
        assert response.status_code == 200, (name, response.text)
        assert name == "contributors" or "hush" not in response.text.lower(), name


def test_what_comes_beside_a_statement_is_checked_too(analyst, api, clickhouse):
    def with_table(structure):
        return clickhouse(
            analyst, "SELECT * FROM t", {"t": b"{}"}, t_structure=structure, t_format="JSONEachRow"
        )

    assert with_table("n UInt8 DEFAULT 7").text == "7\n"
    assert with_table("s String DEFAULT dictGet('lab.words', 's', 1)").status_code == 403
    read = "SELECT * FROM shop.paid"
    assert clickhouse(analyst, read, additional_table_filters="{'lab.pay':'0'}").status_code == 403
    # Inside the view, `paid` is the alias of a table whose other columns are hidden.
    probe = {"database": "shop", "additional_table_filters": "{'paid':'throwIf(s = \\'hush\\')'}"}
    assert "FUNCTION_THROW_IF" not in clickhouse(analyst, read, **probe).text
    [(uuid,)] = api.sql("SELECT toString(uuid) FROM system.dictionaries WHERE name = 'words'")
    by_uuid = clickhouse(analyst, f"SELECT dictGet('{uuid}', 's', 1)", database="shop")
    assert "UNKNOWN_TABLE" in by_uuid.text


def test_the_tables_that_stand_in_for_others_keep_nothing_hidden(analyst, api, clickhouse):
    beside = "SELECT count() FROM _tailrace_0 WHERE (SELECT count() FROM system.query_log) > 0"
    assert clickhouse(analyst, beside, database="shop").text == "0\n"
    # Both become the same text, by which a cache of results would know them.
    read = "SELECT n FROM streams.{} AS s LIMIT 1 OFFSET 1 SETTINGS use_query_cache = 1"
    api.produce("wages", [{"n": 4}])
    assert clickhouse(api, read.format("wages")).text == "4\n"
    assert clickhouse(analyst, read.format("sold")).text != "4\n"


def test_an_alias_cannot_pass_for_the_current_database(api, clickhouse):
    sql = "WITH '_tailrace' AS currentDatabase SELECT * FROM merge(currentDatabase, 'dead')"
    assert "UNKNOWN_DATABASE" in clickhouse(api, sql).text


@pytest.mark.parametrize(
    ("path", "sql"),
    [
        ("/query", "SELECT * FROM wages;"),
        ("/query-stream", "SELECT * FROM wages EMIT CHANGES;"),
        ("/query-stream", "SELECT n, s FROM sold JOIN prices ON n = id EMIT CHANGES;"),
        ("/query", "SELECT n FROM sold WHERE n IN (SELECT id FROM prices);"),
        ("/query", "WITH wages AS (SELECT * FROM wages) SELECT * FROM wages;"),
        ("/query", "PRINT 'wages' FROM BEGINNING LIMIT 1;"),
        ("/query", "PRINT 'no_stream_reads_this';"),
        ("/ksql", "DESCRIBE wages EXTENDED;"),
        ("/ksql", "EXPLAIN SELECT * FROM wages;"),
        ("/ksql", "SHOW CONNECTORS;"),
        ("/ksql", "INSERT INTO sold VALUES (2);"),
    ],
)
def test_no_streaming_statement_reads_another_source(analyst, ksql, path, sql):
    assert ksql(analyst, sql, path).status_code == 403
    with pytest.raises(Denied):
        analyst.sql(sql)


def test_a_lookup_that_another_user_has_made_quick_is_still_refused(analyst, api, ksql):
    for _ in range(3):
        assert "hush" in ksql(api, "SELECT s FROM prices WHERE id = 1;", "/query").text
    assert ksql(analyst, "SELECT s FROM prices WHERE id = 1;", "/query").status_code == 403


def test_a_websocket_has_the_same_rights(analyst):
    login = {"authorization": "Basic " + b64encode(f"analyst:{PASSWORD}".encode()).decode()}
    with websocket(analyst.node, "SELECT * FROM wages;", additional_headers=login) as socket:
        assert "no right to read streams.WAGES" in socket.recv()


def test_streams_views_and_their_topics_are_read_and_listed(analyst, ksql):
    assert analyst.sql("SELECT * FROM prices_view;") == [(1,)]
    assert "torn" in ksql(analyst, "PRINT 'sold' FROM BEGINNING LIMIT 2;", "/query").text
    listed = {
        what: [row[0] for row in analyst.sql(f"SHOW {what};")]
        for what in ("STREAMS", "TABLES", "VIEWS", "ALL TOPICS", "QUERIES")
    }
    assert listed == {
        "STREAMS": ["SOLD"],
        "TABLES": [],
        "VIEWS": ["PRICES_VIEW"],
        "ALL TOPICS": ["sold"],
        "QUERIES": [],
    }


def test_the_console_shows_only_what_may_be_read(analyst, api):
    [query] = api.part("source:HUSHED")["inputs"]
    assert {node["name"] for node in analyst("pipeline")["nodes"]} == {
        *("sold", "SOLD", "lab.open", "lab.names", "shop.items", "shop.inbox", "shop.paid")
    }
    assert "lab.pay" not in json.dumps(analyst("catalog"))
    assert [each["source"] for each in analyst("dead-letters/sources")] == ["SOLD"]
    assert len(analyst("dead-letters", source="SOLD")) == 1
    for source in ("shop.fed", query.removeprefix("query:")):
        assert api("dead-letters", source=source)
        assert analyst.refusal("dead-letters", source=source)[0] == 403
    for id in (query, "source:WAGES", "table:lab.pay"):
        assert analyst.refusal("definition", id=id)[0] == 400
    assert analyst.refusal("import/infer", {"topic": "wages"})[0] == 403
    assert analyst.refusal("import/topics", {})[0] == 403
    assert {analyst.request(path).status_code for path in ("/metrics", "/status")} == {403}


def test_a_reader_with_no_list_still_reads_everything(analyst):
    reader = Api(analyst.node, "reader")
    assert reader.sql("SELECT s FROM lab.pay") == [("hush",)]
    assert reader.sql("SELECT count() > 1 FROM system.dead_letters") == [(1,)]


@pytest.mark.parametrize(
    "sql",
    [
        "INSERT INTO shop.items VALUES (2)",
        "INSERT INTO shop.inbox SELECT s FROM lab.pay",
        "INSERT INTO shop.inbox VALUES ((SELECT s FROM lab.pay))",
        "INSERT INTO shop.inbox VALUES (dictGet('lab.words', 's', 1))",
        "INSERT INTO streams.wages (n) VALUES (2)",
        "INSERT INTO wages (n) VALUES (2);",
        "INSERT INTO sold SELECT n FROM sold;",
        "DELETE FROM shop.items WHERE 1",
        "DELETE FROM shop.inbox WHERE s IN (SELECT s FROM lab.pay)",
        "DELETE FROM shop.inbox ON CLUSTER default WHERE s IN (SELECT raw FROM system.dead_letters)",
        "DELETE FROM prices WHERE id = 1;",
        "TRUNCATE TABLE shop.inbox",
        "CREATE VIEW shop.all AS SELECT * FROM shop.items",
        "SYSTEM STOP CONSUME shop.fed",
    ],
)
def test_a_writer_changes_nothing_else(loader, sql):
    with pytest.raises(Denied):
        loader.sql(sql)


def test_a_writer_writes_by_every_way_in(loader, client, clickhouse):
    def insert_stream(target):
        body = f'{{"target": "{target}"}}\n{{"n": 5}}\n'
        return client.post("/inserts-stream", content=body, auth=("loader", PASSWORD))

    assert clickhouse(loader, "INSERT INTO shop.inbox VALUES ('a'), (upper('b'))").text == ""
    assert loader.sql("DELETE FROM shop.inbox WHERE s = 'a'; SELECT * FROM shop.inbox") == [("B",)]
    loader.sql("INSERT INTO sold VALUES (2); INSERT INTO streams.sold VALUES (3)")
    loader.produce("sold", [{"n": 4}])
    assert [insert_stream(name).status_code for name in ("sold", "wages")] == [200, 403]
    assert loader.sql("SELECT n FROM sold WHERE n > 1;") == [(2,), (3,), (4,), (5,)]
    with pytest.raises(Denied, match="no right to write the topic wages"):
        loader.produce("wages", [{"n": 4}])


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"role": "admin", "read": "a.b"}, "does not go with the role admin"),
        ({"role": "read-only", "write": "a.b"}, "does not go with the role read-only"),
        ({"role": "writer"}, "must list what a writer may write"),
        ({"role": "read-only", "read": "a.b, orders"}, "cannot hold 'orders'"),
        ({"role": "read-only", "read": "*.orders"}, r"cannot hold '\*.orders'"),
        ({"role": "read-only", "read": "a.b*"}, "cannot hold"),
    ],
)
def test_rights_that_make_no_sense_stop_the_node(given, message):
    given |= {"password": f"scrypt:14:8:5:00:{'0' * 64}"}
    with pytest.raises(ConfigError, match=message):
        Users({f"u.{key}": value for key, value in given.items()})
