"""Tables, a join and its columnar copy equal a real PostgreSQL's, through real Debezium."""

import shutil
import tempfile
from hashlib import sha256
from pathlib import Path
from random import Random

import httpx
import pytest

from tailrace.errors import TailraceError
from tests.support.debezium import PASSWORD, Postgres, create_connector, running_connect
from tests.support.node import Node, run_tailrace
from tests.support.waiting import eventually, eventually_equal

SCHEMA = f"""
CREATE ROLE reader SUPERUSER LOGIN PASSWORD '{PASSWORD}';
CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL);
CREATE TABLE orders (id bigint PRIMARY KEY, user_id int, total numeric(10, 2), note text);
ALTER TABLE orders ALTER note SET STORAGE EXTERNAL;
CREATE TABLE kinds (
  a int, b text, fixed numeric(12, 3), free numeric, day date, t3 time(3), t6 time,
  s3 timestamp(3), s6 timestamp, zoned timestamptz, u uuid, j jsonb, ns int[], ds numeric(5, 1)[],
  f float8, ok bool, raw bytea, words text[], PRIMARY KEY (a, b));
ALTER TABLE kinds ALTER j SET STORAGE EXTERNAL, ALTER ns SET STORAGE EXTERNAL,
  ALTER raw SET STORAGE EXTERNAL, ALTER words SET STORAGE EXTERNAL;
INSERT INTO kinds VALUES (1, 'x', -12.345, 0.00001234, '1969-12-31', '01:02:03.456',
  '01:02:03.456789', '2026-01-31 09:30:00.123', '2026-01-31 09:30:00.123456',
  '2026-01-31 10:30:00.123456+01', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', to_jsonb(repeat('j', 9000)),
  array_fill(7, ARRAY[3000]), '{{1.5,NULL}}', 0.25, true, repeat('r', 9000)::bytea,
  ARRAY[repeat('w', 9000)]);
INSERT INTO kinds (a, b) VALUES (2, 'nulls');
INSERT INTO users SELECT n, 'user ' || n FROM generate_series(0, 7) n;
INSERT INTO orders SELECT n, n % 9, n * 1.25, repeat('n', 4000) FROM generate_series(1, 20) n;
"""
DECLARED_KINDS = """(
  a INT PRIMARY KEY, b STRING PRIMARY KEY, fixed DECIMAL(12, 3), free DECIMAL(76, 38), day DATE,
  t3 TIME, t6 TIME, s3 TIMESTAMP, s6 TIMESTAMP, zoned TIMESTAMP, u STRING, j STRING, ns ARRAY<INT>,
  ds ARRAY<DECIMAL(5, 1)>, f DOUBLE, ok BOOLEAN, raw BYTES, words ARRAY<STRING>)"""
KINDS = """SELECT a, b, CAST(fixed AS STRING), CAST(free AS DOUBLE), CAST(day AS STRING),
  FORMAT_TIME(t3, 'HH:mm:ss.SSS'), FORMAT_TIME(t6, 'HH:mm:ss.SSS'), CAST(s3 AS STRING),
  CAST(s6 AS STRING), CAST(zoned AS STRING), u, LEN(j), ARRAY_LENGTH(ns), CAST(ds AS STRING), f, ok,
  LEN(raw), LEN(words[1]) FROM {};"""
MOMENT = "2026-01-31T09:30:00.123"
EXPECTED_KINDS = [
    (2, "nulls", *[None] * 16),
    (
        *(3, "x", "-12.345", 0.00001234, "1969-12-31", "01:02:03.456", "01:02:03.456"),
        *(MOMENT, MOMENT, MOMENT, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", 9002, 3000),
        *("[1.5, null]", 0.5, True, 9000, 9000),
    ),
]
JOIN = "SELECT o.id AS id, o.total AS total, u.name AS name FROM orders o JOIN users u ON o.user_id = u.id"


@pytest.fixture
def postgres():
    # PostgreSQL's own user must be able to enter its folder, which pytest's are closed to.
    folder = Path(tempfile.mkdtemp(prefix="tailrace-postgres-"))
    try:
        with Postgres("postgres", folder) as server:
            server.sql(SCHEMA)
            yield server
    finally:
        shutil.rmtree(folder)


def random_writes(random, count):
    def one():
        id, other, user = random.randrange(40), random.randrange(40), random.randrange(10)
        total = random.randrange(-9999, 9999) / 100
        note = random.choice(["NULL", "'short'", f"repeat('{random.random()}', 300)"])
        free = f"NOT EXISTS (SELECT FROM orders WHERE id = {other})"
        choices = {
            f"INSERT INTO orders VALUES ({id}, {user}, {total}, {note}) ON CONFLICT DO NOTHING": 40,
            f"UPDATE orders SET total = {total}, user_id = {user} WHERE id = {id}": 30,
            f"UPDATE orders SET note = {note} WHERE id = {id}": 10,
            f"UPDATE orders SET id = {other} WHERE id = {id} AND {free}": 40,
            f"DELETE FROM orders WHERE id = {id}": 10,
            f"INSERT INTO users VALUES ({user}, 'u{id}') ON CONFLICT (id) DO UPDATE SET name = 'u{id}'": 10,
            f"DELETE FROM users WHERE id = {user}": 2,
        }
        return random.choices(list(choices), list(choices.values()))[0]

    statements = [one() for _ in range(count)]
    if random.random() < 0.6:
        statements[random.randrange(count // 2)] = "TRUNCATE orders"
    return "SET synchronous_commit = off;" + ";\n".join(statements) + ";"


def comparable(rows):
    def cell(value):
        text = str(value)
        return sha256(text.encode()).hexdigest()[:8] if len(text) > 50 else text

    return sorted(tuple(map(cell, row)) for row in rows)


def settings_for(kafka, service, connect):
    return {
        "bootstrap.servers": kafka,
        "ksql.service.id": service,
        "ksql.output.topic.name.prefix": f"{service}-",
        "ksql.connect.url": connect.url,
    }


@pytest.mark.parametrize("rounds", [1, pytest.param(3, marks=pytest.mark.soak)])
def test_copies_equal_the_database_through_kills(rounds, postgres, kafka, unique, tmp_path):
    wrapped, bare, service, random = unique("db"), unique("bare"), unique("service"), Random(rounds)
    with running_connect(tmp_path / "connect", kafka, unique("connect")) as connect:
        settings = settings_for(kafka, service, connect)
        with Node(tmp_path / "node", settings) as node:
            define(node, postgres, wrapped, bare)
            check_connector_statements(node, postgres, wrapped)
            postgres.sql("UPDATE kinds SET f = 0.5 WHERE a = 1; UPDATE kinds SET a = 3 WHERE a = 1")
            for table in ("kinds", "bare_kinds"):
                eventually_equal(
                    lambda t=table: sorted(map(tuple, node.sql(KINDS.format(t)))), EXPECTED_KINDS
                )
            if rounds > 1:
                snapshot_again(node, postgres, connect)
            else:
                eventually(lambda: all(map(connect.is_past_snapshot, ("WRAPPED", "BARE"))))
            for _ in range(rounds):
                postgres.sql(random_writes(random, 300))
                node.kill()
                postgres.sql(random_writes(random, 300))
                # Connect sends again what followed its last saved offsets.
                connect.kill()
                postgres.sql(random_writes(random, 300))
                node.start()
                connect.start()
                postgres.sql(random_writes(random, 300))
                check_copies(node, postgres)
            postgres.sql("ALTER TABLE users ADD age int; UPDATE users SET age = id, name = 'aged'")
            check_copies(node, postgres)
            node.sql("ALTER TABLE USERS ADD COLUMN age INT;")
            expected = comparable(postgres.rows("SELECT * FROM users"))
            eventually_equal(lambda: comparable(node.sql("SELECT * FROM USERS;")), expected)
            if rounds > 1:
                check_sink(node, tmp_path, unique("out"))
            node.sql("DROP CONNECTOR bare;")
            assert [row[0] for row in node.sql("SHOW CONNECTORS;")] == ["WRAPPED"]
            assert PASSWORD not in node.log


@pytest.mark.soak
def test_a_second_snapshot_of_one_row_or_none(postgres, kafka, unique, tmp_path):
    """Debezium marks the one row of its first table as the first, and another's as the last."""
    prefix, service, tables = unique("db"), unique("service"), ("few_a", "few_b", "few_c", "few_d")
    for table in tables:
        postgres.sql(f"""CREATE TABLE {table} (id int PRIMARY KEY, n int);
            INSERT INTO {table} VALUES (1, 1), (2, 2);""")
    with running_connect(tmp_path / "connect", kafka, unique("connect")) as connect:
        settings = settings_for(kafka, service, connect)
        with Node(tmp_path / "node", settings) as node:

            def sizes():
                return [len(node.sql(f"SELECT * FROM {table};")) for table in tables]

            listed = ",".join(f"public.{table}" for table in tables)
            node.sql(create_connector("few", postgres, prefix, table_include_list=listed))
            for table in tables:
                topic = f"{prefix}.public.{table}"
                node.sql(f"""ASSERT TOPIC '{topic}' TIMEOUT 60 SECONDS;
                    CREATE TABLE {table} (id INT PRIMARY KEY, n INT)
                    WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON', ENVELOPE='DEBEZIUM');""")
            eventually_equal(sizes, [2, 2, 2, 2])
            connect.forget_offsets("FEW")
            eventually(lambda: not postgres.rows("SELECT 1 FROM pg_replication_slots WHERE active"))
            postgres.sql("""SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots;
                DELETE FROM few_a WHERE id = 1; DELETE FROM few_b WHERE id = 1;
                DELETE FROM few_c; DELETE FROM few_d WHERE id = 1;""")
            httpx.put(f"{connect.url}/connectors/FEW/resume", timeout=60).raise_for_status()
            eventually_equal(sizes, [1, 1, 2, 1], timeout=90)
            postgres.sql("TRUNCATE few_c")
            eventually_equal(sizes, [1, 1, 0, 1])


def snapshot_again(node, postgres, connect):
    """As when Connect is killed before it has saved its first offsets."""
    for name in ("WRAPPED", "BARE"):
        connect.forget_offsets(name)
    # With no slot, nothing can tell of these deletes.
    eventually(lambda: not postgres.rows("SELECT 1 FROM pg_replication_slots WHERE active"))
    postgres.sql("""SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots;
        DELETE FROM orders WHERE id % 3 = 0; DELETE FROM users WHERE id = 1;""")
    for name in ("WRAPPED", "BARE"):
        httpx.put(f"{connect.url}/connectors/{name}/resume", timeout=60).raise_for_status()
    check_copies(node, postgres)


def check_sink(node, folder, topic):
    """A file of definitions starts a sink connector, and then gives it another setting."""
    definitions = folder / "sink.sql"
    node.sql(
        f"CREATE STREAM out (v STRING) WITH (KAFKA_TOPIC='{topic}', FORMAT='KAFKA', PARTITIONS=1);"
    )
    for name, action in (("first", "create"), ("second", "replace")):
        definitions.write_text(f"""DEFINE file = '{folder / name}';
            CREATE SINK CONNECTOR lines WITH (
              'connector.class' = 'org.apache.kafka.connect.file.FileStreamSinkConnector',
              'topics' = '{topic}', 'file' = '${{file}}',
              'value.converter' = 'org.apache.kafka.connect.storage.StringConverter');""")
        done = run_tailrace("apply", definitions, "--replace", TAILRACE_URL=node.url)
        assert done.stdout.split()[:3] == [action, "connector", "LINES"], done.stderr
        eventually((folder / name).exists)
        node.sql(f"INSERT INTO out VALUES ('{name}');")
        eventually(lambda name=name: name in (folder / name).read_text())
    assert [row[:2] for row in node.sql("SHOW SINK CONNECTORS;")] == [("LINES", "sink")]
    node.sql("DROP CONNECTOR lines;")


def define(node, postgres, wrapped, bare):
    converter = "org.apache.kafka.connect.json.JsonConverter"
    node.sql(create_connector("wrapped", postgres, wrapped))
    eventually(lambda: postgres.rows("SELECT pubname FROM pg_publication"))
    schemaless = {"converter": converter, "converter_schemas_enable": "false"}
    sides = {f"{side}_{key}": v for side in ("key", "value") for key, v in schemaless.items()}
    node.sql(create_connector("bare", postgres, bare, tombstones_on_delete="false", **sides))

    def over(prefix, table, more=""):
        topic = f"{prefix}.public.{table}"
        node.sql(f"ASSERT TOPIC '{topic}' TIMEOUT 60 SECONDS;")
        return f"WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON', ENVELOPE='DEBEZIUM'{more});"

    for table in ("users", "orders", "kinds"):
        node.sql(f"CREATE TABLE {table} {over(wrapped, table)}")
    units = ", ENCODINGS='t3=MILLIS, s3=MILLIS'"
    node.sql(f"""
        CREATE TABLE bare_kinds {DECLARED_KINDS} {over(bare, "kinds", units)}
        CREATE TABLE bare_orders (id BIGINT PRIMARY KEY, user_id INT, total DECIMAL(10, 2), note STRING)
          {over(bare, "orders")}
        CREATE TABLE joined AS {JOIN};
        CREATE TABLE sales (id Int64, total Decimal(10, 2), name String)
          ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id;
        CREATE MATERIALIZED VIEW load TO sales AS SELECT id, total, name FROM streams.joined;""")
    topic = f"{wrapped}.public.orders"
    with pytest.raises(TailraceError, match="ENVELOPE='DEBEZIUM'"):
        node.sql(
            f"CREATE TABLE t (id INT PRIMARY KEY, n INT) WITH (KAFKA_TOPIC='{topic}', FORMAT='JSON');"
        )
    done = run_tailrace("import", topic, "--table", "imported", TAILRACE_URL=node.url)
    assert done.returncode == 0, done.stderr


def check_connector_statements(node, postgres, prefix):
    plugin = "io.debezium.connector.postgresql.PostgresConnector"
    listed = [
        (name, "source", plugin, "RUNNING (1/1 tasks RUNNING)") for name in ("BARE", "WRAPPED")
    ]
    eventually_equal(lambda: list(map(tuple, node.sql("SHOW SOURCE CONNECTORS;"))), listed)
    assert node.sql("SHOW SINK CONNECTORS;") == []
    assert plugin in [row[0] for row in node.sql("SHOW CONNECTOR PLUGINS;")]
    wanted = {("Task 0", "RUNNING"), ("Topic", f"{prefix}.public.users"), ("Table", "USERS")}
    eventually(lambda: wanted <= set(map(tuple, node.sql("DESCRIBE CONNECTOR wrapped;"))))

    def drawn():
        parts = {
            part["id"]: part for part in httpx.get(f"{node.url}/api/v1/pipeline").json()["nodes"]
        }
        state = parts.get("connector:WRAPPED", {}).get("state")
        return state, parts[f"topic::{prefix}.public.users"]["inputs"]

    eventually_equal(drawn, ("running", ["connector:WRAPPED"]))
    # Connect's own refusal repeats the value that it cannot use.
    with pytest.raises(TailraceError, match=r"Invalid value \[hidden\]") as refusal:
        node.sql(create_connector("bad", postgres, prefix, tasks_max=PASSWORD))
    assert PASSWORD not in str(refusal.value)
    with pytest.raises(TailraceError, match="not found"):
        node.sql("DROP CONNECTOR bad;")
    node.sql("DROP CONNECTOR IF EXISTS bad;")


def check_copies(node, postgres):
    orders = "SELECT id, user_id, total::text, note FROM orders"
    joined = f"SELECT id, total::text, name FROM ({JOIN}) j"
    text = "CAST(total AS STRING)"
    pairs = {
        "SELECT id, name FROM USERS;": "SELECT id, name FROM users",
        f"SELECT id, user_id, {text}, note FROM ORDERS;": orders,
        f"SELECT id, user_id, {text}, note FROM bare_orders;": orders,
        f"SELECT id, {text}, name FROM joined;": joined,
        "SELECT id, toDecimalString(total, 2), name FROM sales;": joined,
        "SELECT id, user_id, toDecimalString(total, 2), note FROM imported;": orders,
    }
    for ours, theirs in pairs.items():
        expected = comparable(postgres.rows(theirs))
        assert expected, theirs
        eventually_equal(lambda q=ours: (q, comparable(node.sql(q))), (ours, expected))
    assert node.sql("SELECT reason FROM system.dead_letters;") == []
