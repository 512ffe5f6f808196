"""Every file here is the test's own, and every address is a server that the test has started."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tailrace.errors import Denied, NotFound, Rejected, Unsupported
from tailrace.warehouse.session import Request
from tests.support.warehouse import Sql, open_executor


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        redirects = self.path == "/away.csv"
        self.send_response(302 if redirects else 200)
        self.send_header("Location", f"http://{self.server.other}/rows.csv")
        self.send_header("Content-Length", "4")
        self.end_headers()
        self.wfile.write(b"1,2\n" if self.command == "GET" else b"")

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """An open folder and host, and beside them a closed folder and host."""
    root = tmp_path_factory.mktemp("guard")
    for folder in ("open", "closed"):
        (root / folder).mkdir()
        (root / folder / "rows.csv").write_text("1,2\n")
    (root / "open/link.txt").symlink_to(root / "closed/rows.csv")
    servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
    open_host, host = (f"127.0.0.1:{server.server_port}" for server in servers)
    for server in servers:
        server.requests, server.other = [], host
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield SimpleNamespace(root=root, open_host=open_host, host=host, unwanted=servers[1].requests)
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module")
def guarded(world):
    settings = {
        "clickhouse.allow.folders": str(world.root / "open"),
        "clickhouse.allow.hosts": world.open_host,
    }
    with open_executor(world.root / "open/data", settings) as executor:
        Sql(executor)(
            "CREATE TABLE t (s String) ENGINE = MergeTree ORDER BY s",
            "CREATE FUNCTION apply_to AS (f, x) -> arrayMap(f, [x])",
        )
        yield executor


def filled(statement, world):
    closed = world.root / "closed"
    names = {
        "$FILE": closed / "rows.csv",
        "$NEW": closed / "new",
        "$DIR": closed,
        "$HOST": world.host,
    }
    for name, value in (names | {"$OPEN": world.open_host}).items():
        statement = statement.replace(name, str(value))
    return statement


REFUSED = """
SELECT file('$FILE')
SELECT * FROM file('$FILE')
SELECT * FROM file('../closed/rows.csv')
SELECT * FROM file('link.txt', CSV)
SELECT * FROM file('*.txt', CSV)
SELECT * FROM file('{..,x}/closed/rows.csv')
SELECT file('data/warehouse/definitions.json')
SELECT file(concat('$DIR', '/rows.csv'))
SELECT file({path:String})
SELECT * FROM file('rows.csv', 'Values')
SELECT * FROM file('rows.csv', CSV, 'a String DEFAULT file(''$FILE'')')
SELECT arrayMap(file, ['$FILE'])
SELECT apply_to(file, '$FILE')
WITH file AS f SELECT arrayMap(f, ['$FILE'])
SELECT * APPLY file FROM (SELECT '$FILE')
SELECT * APPLY (x -> file(x)) FROM (SELECT '$FILE')
SELECT 1 FROM t ORDER BY (SELECT file('$FILE'))
SELECT * FROM view(SELECT file('$FILE'))
SELECT * FROM (EXPLAIN SELECT file('$FILE'))
SELECT * FROM values('a String DEFAULT file(''$FILE'')', 'x')
SELECT * FROM format(Values, 'a String', '(file(''$FILE''))')
SELECT * FROM format(JSONEachRow, 'a String DEFAULT file(''$FILE'')', '{}')
SELECT * FROM eval('SELECT file(''$FILE'')')
SELECT * FROM filesystem('$DIR')
SELECT * FROM sqlite('$NEW', 't')
SELECT * FROM executable('touch $NEW', CSV, 'a String')
SELECT * FROM python(world)
SELECT * FROM url('http://$HOST/rows.csv')
SELECT * FROM url('http://$OPEN@$HOST/rows.csv')
SELECT * FROM url('http://{$OPEN,$HOST}/rows.csv')
SELECT * FROM url('file://$FILE', CSV)
SELECT * FROM s3('http://$HOST/bucket/rows.csv', NOSIGN)
SELECT * FROM remote('$HOST', system.one)
SELECT hasColumnInTable('$HOST', 'default', 't', 's')
SELECT getServerSetting('path')
SELECT 1 INTO OUTFILE '$NEW'
SELECT 1 FORMAT `CSV SETTINGS max_execution_time = 0`
SELECT 1 SETTINGS additional_result_filter = 'file(''$FILE'') != '''''
SELECT 1 SETTINGS additional_table_filters = {'one': 'file(''$FILE'')'}
SELECT 1 FORMAT Template SETTINGS format_template_row = '$FILE'
SELECT 1 FORMAT Protobuf SETTINGS format_schema = '$FILE:Row'
SELECT 1 FORMAT Protobuf SETTINGS output_format_schema = '$NEW'
SELECT 1 SETTINGS max_execution_time = DEFAULT
SELECT * FROM system.disks
SELECT * FROM system.server_settings
SELECT 1 IN system.disks
SELECT * FROM merge('system', 'disks')
SELECT * FROM merge(REGEXP('.*'), 'disks')
SELECT * FROM _tailrace.anything
SELECT * FROM {hidden:Identifier}.anything
EXPLAIN PLAN INSERT INTO FUNCTION file('$NEW', CSV) SELECT 1
DESCRIBE file('$FILE')
DESCRIBE (SELECT * FROM url('http://$HOST/rows.csv'))
SHOW TABLES FROM _tailrace
SHOW TABLES WHERE file('$FILE') != ''
SHOW CREATE DATABASE _tailrace
SHOW CREATE TABLE system.disks
SET format_avro_schema_registry_url = 'http://$HOST'
SET input_format_record_errors_file_path = '$NEW'
SET input_format_values_interpret_expressions = 1
SET dialect = 'prql'
SET max_http_get_redirects = 1
SET ast_fuzzer_runs = 1
USE _tailrace
INSERT INTO t VALUES (file('$FILE'))
INSERT INTO t VALUES ('a' -- '\\n) (file('$FILE'))
INSERT INTO t VALUES ((SELECT c1 FROM file('$FILE')))
INSERT INTO t FROM INFILE '$FILE' FORMAT RawBLOB
INSERT INTO FUNCTION file('$NEW', CSV) SELECT 1
INSERT INTO FUNCTION url('http://$HOST/', CSV) SELECT 1
INSERT INTO _tailrace.anything VALUES (1)
CREATE TABLE u (s String) ENGINE = File(CSV, '$FILE')
CREATE TABLE u (s String) ENGINE = URL('http://$HOST/', CSV)
CREATE TABLE u (s String) ENGINE = Executable('touch $NEW', CSV)
CREATE TABLE u (s String) ENGINE = Merge('_tailrace', '.*')
CREATE TABLE u (s String DEFAULT file('$FILE')) ENGINE = Memory
CREATE TABLE u (s String DEFAULT file('$FILE')) ENGINE = HaKafka
CREATE TABLE u (s String) ORDER BY s SETTINGS disk = disk(type = local, path = '$DIR/')
CREATE TABLE u (s String) ORDER BY s SETTINGS format_template_row = '$FILE'
CREATE TABLE u (s String, INDEX i file('$FILE') TYPE minmax) ORDER BY s
CREATE TABLE u AS file('$FILE')
CREATE TABLE u AS system.disks
CREATE TABLE system.u (s String) ENGINE = Memory
CREATE VIEW v AS SELECT file('$FILE')
CREATE MATERIALIZED VIEW v ENGINE = File(CSV, '$NEW') AS SELECT * FROM t
CREATE MATERIALIZED VIEW v TO _tailrace.anything AS SELECT * FROM t
CREATE FUNCTION f AS x -> file(x)
CREATE DATABASE d ENGINE = Filesystem('$DIR')
CREATE DATABASE _tailrace_mine
CREATE DATABASE streams
CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(FILE(PATH '$FILE' FORMAT CSV)) LAYOUT(FLAT()) LIFETIME(0)
CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(CLICKHOUSE(QUERY 'SELECT file(''$FILE'')')) LAYOUT(DIRECT())
CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(CLICKHOUSE(TABLE t WHERE 'file(''$FILE'')')) LAYOUT(DIRECT())
CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(CLICKHOUSE(DB system TABLE disks)) LAYOUT(DIRECT())
CREATE DICTIONARY d (k UInt64, s String EXPRESSION 'file(''$FILE'')') PRIMARY KEY k SOURCE(CLICKHOUSE(TABLE t)) LAYOUT(DIRECT())
CREATE DICTIONARY d (k UInt64) PRIMARY KEY k SOURCE(NULL()) LAYOUT(SSD_CACHE(PATH '$NEW')) LIFETIME(0)
CREATE DICTIONARY d (k String) PRIMARY KEY k SOURCE(CLICKHOUSE(QUERY 'SELECT ''{condition}''')) LAYOUT(COMPLEX_KEY_DIRECT())
SELECT * FROM url(c, url = 'http://$HOST/')
CREATE MATERIALIZED VIEW r REFRESH EVERY 1 HOUR ENGINE = Memory AS SELECT * FROM url('http://$HOST/')
CREATE USER u
ATTACH TABLE u FROM '$DIR' (s String) ENGINE = File(CSV)
ALTER TABLE t ADD COLUMN f String DEFAULT file('$FILE')
ALTER TABLE t DELETE WHERE file('$FILE') != ''
ALTER TABLE t FREEZE WITH NAME 'x'
ALTER TABLE t MOVE PARTITION ALL TO TABLE _tailrace.anything
RENAME TABLE t TO _tailrace.t
DROP DATABASE _tailrace
BACKUP TABLE t TO File('$NEW')
SYSTEM START MERGES
SYSTEM RELOAD CONFIG
SELECT 1 PARALLEL WITH SELECT file('$FILE')
""".strip().split("\n")


@pytest.mark.parametrize("statement", REFUSED)
def test_the_guard_refuses(guarded, world, statement):
    sql = Sql(guarded)
    parameters = {"path": filled("$FILE", world), "hidden": "_tailrace"}
    with pytest.raises((Denied, Unsupported, NotFound), match=r"SQL guard|_tailrace"):
        sql(filled(statement.replace("\\n", "\n"), world), parameters=parameters)
    assert [path.name for path in (world.root / "closed").iterdir()] == ["rows.csv"]
    assert world.unwanted == []
    assert list(map(str, guarded.warehouse.catalog.tables)) == ["default.t"]


def test_a_tables_name_is_never_a_file(guarded, world):
    for name in ("'$FILE'", "`$FILE`", "default.`$FILE`"):
        with pytest.raises(NotFound):
            Sql(guarded)(filled(f"SELECT * FROM {name}", world))


def test_a_bare_name_does_not_reach_a_closed_system_table(guarded):
    with pytest.raises(Denied):
        Sql(guarded, "system")("SELECT * FROM disks")
    with pytest.raises(NotFound):
        Sql(guarded, "system")("SELECT 1 IN disks")


def test_a_requests_settings_and_data_are_guarded_too(guarded, world):
    sql = Sql(guarded)
    with pytest.raises(Denied, match="format_template_row"):
        sql("SELECT 1", settings={"format_template_row": filled("$FILE", world)})
    call = filled("(file('$FILE'))", world).encode()
    with pytest.raises(Denied):
        sql.execute("INSERT INTO t VALUES", Request(data=[b"('a'), ", call]))
    sql.execute("INSERT INTO t VALUES", Request(data=[b"/* /* */ ", call, b" */"]))
    past_what_is_held = [b"('" + b"x" * (16 << 20) + b"'), ", call]
    with pytest.raises(Rejected, match="expressions is disabled"):
        sql.execute("INSERT INTO t VALUES", Request(data=past_what_is_held))
    assert sql("SELECT count() FROM t") == [(0,)]


def test_an_allowed_folder_is_read_and_written(guarded, world):
    sql = Sql(guarded)
    assert sql("SELECT *, file('rows.csv') FROM file('r*.csv')") == [(1, 2, "1,2\n")]
    sql("SELECT 'a' INTO OUTFILE 'out.csv'", "INSERT INTO FUNCTION file('more.tsv') SELECT 'b'")
    assert (world.root / "open/more.tsv").read_text() == "b\n"
    sql("CREATE TEMPORARY TABLE u (s String)", "INSERT INTO u FROM INFILE 'out.csv'")
    assert sql("SELECT * FROM u") == [("a",)]


def test_an_allowed_host_is_read_but_cannot_redirect(guarded, world):
    sql = Sql(guarded)
    assert sql(f"SELECT * FROM url('http://{world.open_host}/rows.csv')") == [(1, 2)]
    with pytest.raises(Rejected, match="redirects"):
        sql(f"SELECT * FROM url('http://{world.open_host}/away.csv') SETTINGS http_max_tries = 1")
    assert world.unwanted == []
