import json
import re
import socket
import subprocess
from contextlib import ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from tests.support.doors import create_stream, create_table, http
from tests.support.node import TAILRACE, Node, environment, run_tailrace
from tests.support.waiting import eventually_equal

VALUES = r"SELECT 1 AS n, 'a,\"b\x1b[2J' AS text, NULL AS nothing, '' AS empty, [1.5] AS list;"
FREE_PORTS = ("--ksql-port", 0, "--clickhouse-port", 0)


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("json", [r'{"n":1,"text":"a,\"b\u001b[2J","nothing":null,"empty":"","list":[1.5]}']),
        ("csv", ["n,text,nothing,empty,list", '1,"a,""b\x1b[2J",,"",[1.5]']),
        (
            "table",
            [
                "┌───┬───────────────┬─────────┬───────┬───────┐",
                "│ n │ text          │ nothing │ empty │ list  │",
                "├───┼───────────────┼─────────┼───────┼───────┤",
                r'│ 1 │ a,"b\u001b[2J │ NULL    │       │ [1.5] │',
                "└───┴───────────────┴─────────┴───────┴───────┘",
            ],
        ),
    ],
)
def test_sql_shows_rows_in_each_output(node, output, lines):
    finished = run_tailrace("sql", "--url", node.url, "--output", output, "-e", VALUES)
    assert (finished.returncode, finished.stdout.splitlines(), finished.stderr) == (0, lines, "")


def test_a_script_stops_at_its_first_error_with_status_1(node, tmp_path):
    script = tmp_path / "script.sql"
    script.write_text(
        "SELECT 1 AS a;\r\nSET \u2018auto.offset.reset\u2019 = 1;\r\nSELECT 3;", encoding="utf-16"
    )
    finished = run_tailrace("sql", "--url", node.url, "--output", "json", "-f", script)
    assert (finished.returncode, finished.stdout) == (1, '{"a":1}\n')
    assert finished.stderr.startswith("error: line 2, column 5: ")
    assert "curly" in finished.stderr


def test_a_script_in_another_encoding_runs_once_it_is_named(node, tmp_path):
    script = tmp_path / "script.sql"
    script.write_text("SELECT 'Zoë' AS a;", encoding="cp1252")
    command = "sql", "--url", node.url, "--output", "json", "-f", script
    assert "--encoding" in run_tailrace(*command).stderr
    assert run_tailrace(*command, "--encoding", "cp1252").stdout == '{"a":"Zoë"}\n'


def test_a_node_that_is_down_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        finished = run_tailrace("sql", input="SELECT 1;", TAILRACE_URL=url)
    assert finished.returncode == 1
    assert finished.stderr.startswith(f"error: cannot reach {url}")


def test_produce_writes_keys_as_the_table_reads_them(node, unique):
    table = create_table(node, unique())
    lines = '1234|{"name": "Ash"}\n2|{"name": "Elm"}\n2|\n'
    finished = run_tailrace(
        "produce", table, "--url", node.url, "--key-separator", "|", input=lines
    )
    assert (finished.returncode, finished.stderr) == (0, f"Produced 3 messages to {table}.\n")
    assert node.sql(f"SELECT * FROM {table};") == [(1234, "Ash")]


def test_produce_sends_nothing_from_a_file_with_a_fault_at_its_end(node, unique, tmp_path):
    stream, path = create_stream(node, unique()), tmp_path / "messages.jsonl"
    path.write_bytes(b'{"name": "Ash"}\n' * 50_000 + b"\xff\n")
    finished = run_tailrace("produce", stream, path, "--url", node.url)
    assert finished.returncode == 1
    assert finished.stderr.startswith(f"error: line 50001 of {path} is not UTF-8 text")
    assert node.sql(f"SELECT * FROM {stream};") == []


@pytest.mark.parametrize(
    "reader",
    [
        "CREATE STREAM {0} (low INT, high INT) WITH (kafka_topic='{0}', value_format='DELIMITED', partitions=1)",
        "CREATE TABLE {0} (low Int32, high Int32) ENGINE = HaKafka SETTINGS kafka_topic_list = '{0}', kafka_group_name = '{0}', kafka_format = 'CSV'",
    ],
    ids=["stream", "HaKafka"],
)
def test_produce_refuses_csv_whose_columns_are_in_another_order(node, unique, reader):
    node.sql(reader.format(topic := unique()))
    swapped = run_tailrace("produce", topic, "--url", node.url, input="high,low\n9,1\n")
    assert swapped.returncode == 1
    assert "the header has low as field 2" in swapped.stderr.lower()
    in_order = run_tailrace("produce", topic, "--url", node.url, input="Low,High\n1,9\n")
    assert in_order.returncode == 0
    assert node.sql(f"SELECT * FROM {topic} LIMIT 5") == [(1, 9)]


def test_produce_names_the_line_of_a_message_that_is_too_large(node, unique):
    finished = run_tailrace("produce", unique(), "--url", node.url, input="\n" + "x" * 2_000_000)
    assert finished.returncode == 1
    assert finished.stderr.startswith("error: the message at line 2 has 2,000,000 bytes")


def test_produce_sends_a_pipes_lines_as_they_come(node, unique):
    stream = create_stream(node, unique())
    command = [TAILRACE, "produce", stream, "--url", node.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=environment()) as process:
        process.stdin.write(b'{"name": "Ash"}\n')
        process.stdin.flush()
        eventually_equal(lambda: node.sql(f"SELECT name FROM {stream};"), [("Ash",)])
    assert process.returncode == 0


def test_a_taken_port_or_a_locked_directory_gives_one_line(node, tmp_path):
    port = urlsplit(node.url).port
    taken = run_tailrace("serve", "--data-dir", tmp_path, "--ksql-port", port)
    assert (taken.returncode, taken.stderr) == (
        1,
        f"error: port {port} is already in use; choose another with --ksql-port\n",
    )
    locked = run_tailrace("serve", "--data-dir", node.data_dir, *FREE_PORTS)
    assert locked.returncode == 1
    [line] = locked.stderr.splitlines()
    assert str(node.data_dir) in line


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--host", "0.0.0.0"], "would let anyone who can reach it run any statement"),
        (["--set", "users.a.password=plain", "--set", "users.a.role=admin"], "must be a hash"),
        (["--set", "tls.key=key.pem"], "TLS needs both tls.certificate and tls.key"),
    ],
)
def test_serve_refuses_unsafe_settings_before_it_listens(tmp_path, flags, message):
    finished = run_tailrace("serve", "--data-dir", tmp_path / "data", *FREE_PORTS, *flags)
    assert finished.returncode == 1
    assert message in finished.stderr
    assert not (tmp_path / "data").exists()


def test_sigterm_ends_push_queries_and_the_same_ports_serve_again(tmp_path):
    with Node(tmp_path, variables={"KSQL_GC_LOG_OPTS": "-Xlog:gc"}) as node:
        create_stream(node, "s")
        node.sql("INSERT INTO s VALUES (1, 'Ash');")
        with ExitStack() as stack:
            client = stack.enter_context(http(node))
            request = {"ksql": "SELECT * FROM s EMIT CHANGES;"}
            response = stack.enter_context(client.stream("POST", "/query", json=request))
            assert node.stop() == 0
            assert "finalMessage" in json.loads(response.read())[-1]
        assert node.log.count("KSQL_GC_LOG_OPTS") == 1
        assert "Traceback" not in node.log
        node.settings["ksql.port"] = urlsplit(node.url).port
        assert node.start().sql("SELECT * FROM s;") == [(1, "Ash")]


def test_the_demo_checks_out_although_the_default_port_is_taken():
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(socket.create_server(("127.0.0.1", 8088)))
        finished = run_tailrace("demo", "--seconds", 1)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    assert "rows of sales equal a plain recomputation" in finished.stdout
    assert "/ui\n" in finished.stdout


def test_a_spreadsheets_file_is_imported_by_its_header_with_advice_that_works(
    node, unique, tmp_path
):
    topic, file = unique("sales"), tmp_path / "sales.csv"
    file.write_text(
        "Sales;;;;\nid;day;us;paid_at;price\n1;31.01.2025;1/31/2025;45688.5;1.234,5\n"
        "2;01.02.2025;2/1/2025;45689;-3\n"
    )
    assert run_tailrace("produce", topic, file, "--url", node.url).returncode == 0
    notes = run_tailrace("import", topic, "--url", node.url).stderr
    day, us, paid, price = re.findall(r"[Rr]ead it with (.*)", notes)
    days = ", ".join(f"toString(toDate({each}))" for each in (day, us))
    assert node.sql(
        f"SELECT id, {days}, toString({paid}), {price} FROM `{topic}` ORDER BY id;"
    ) == [
        (1, "2025-01-31", "2025-01-31", "2025-01-31 12:00:00", 1234.5),
        (2, "2025-02-01", "2025-02-01", "2025-02-01 00:00:00", -3),
    ]
