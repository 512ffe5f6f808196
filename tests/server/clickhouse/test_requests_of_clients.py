"""What clickhouse-go, Grafana and the JDBC driver send by themselves."""

import httpx
import pytest

BLOCK_INFO = b"\x01\x00\x02\xff\xff\xff\xff\x00"
GO = {"default_format": "Native", "client_protocol_version": 54460}


@pytest.fixture
def post(node):
    with httpx.Client(base_url=node.clickhouse_url, trust_env=False, timeout=60) as client:
        yield lambda sql, **options: client.post("/", content=sql, params=options)


def test_native_comes_in_the_revision_that_the_client_names(post):
    sql = "SELECT 7 AS n, toDateTime(1, 'Asia/Tokyo') AS at"
    n, at = b"\x01n\x05UInt8", b"\x02at\x16DateTime('Asia/Tokyo')"
    start = BLOCK_INFO + b"\x02\x01"
    assert post(sql, **GO).content == start + n + b"\0\x07" + at + b"\0\x01\0\0\0"
    older = GO | {"client_protocol_version": 54405}
    assert post(sql, **older).content == start + n + b"\x07" + at + b"\x01\0\0\0"
    exists = post("EXISTS system.one", **GO).content
    assert exists == BLOCK_INFO + b"\x01\x01\x06result\x05UInt8\0\x01"
    for revision in (1, 99999, "x"):
        refusal = post(sql, **GO | {"client_protocol_version": revision})
        assert refusal.is_error
        assert "client_protocol_version" in refusal.text


@pytest.mark.parametrize(
    "select",
    [
        "SELECT toLowCardinality(toNullable(toString(number))) AS c FROM numbers(200)",
        "SELECT map('k', [(1, NULL)]) AS c",
        "SELECT CAST((1, 'a'), 'Tuple(n Int8, s String)') AS c",
        "SELECT CAST(number, 'Dynamic') AS c FROM numbers(3)",
        """SELECT CAST('{"a": 1}', 'JSON') AS c""",
        """SELECT CAST('{"a": 1}', 'JSON') AS c SETTINGS output_format_native_write_json_as_string = 1""",
        "SELECT (SELECT max(number) FROM numbers(3)) AS c",
        "SELECT sum(number) AS c FROM numbers(4) GROUP BY number % 2 WITH TOTALS ORDER BY c",
    ],
)
def test_a_later_revision_has_the_same_types_and_values(post, select):
    plain = post(select, default_format="Native").content
    assert post(select, **GO | {"client_protocol_version": 54405}).content == BLOCK_INFO + plain


def test_a_replaced_table_with_an_alias_still_answers_to_its_full_name(post):
    get_tables = """SELECT t.name, system.databases.name FROM system.tables t
        JOIN system.databases d ON system.tables.database = system.databases.name
        WHERE t.database = 'system' AND system.tables.name = 'one'"""
    assert post(get_tables).text == "one\tsystem\n"
    assert post("SELECT system.macros.* FROM system.macros m LIMIT 0").status_code == 200


@pytest.mark.parametrize(("asked", "used"), [(0, 600), (3604, 600), (5, 5)])
def test_a_clients_timeout_is_held_to_the_nodes(post, asked, used):
    sql = "SELECT getSetting('max_execution_time')"
    assert post(sql, max_execution_time=asked, enable_analyzer=1).text == f"{used}\n"
    assert post(f"{sql} SETTINGS max_execution_time = {asked}").text == f"{used}\n"


def test_ad_hoc_filters_see_only_a_unique_tables_current_rows(post, unique):
    table = unique("t")
    post(
        f"CREATE TABLE {table} (id Int8, name String) ENGINE = HaUniqueMergeTree ORDER BY id UNIQUE KEY id"
    )
    post(f"SYSTEM STOP MERGES {table}")
    post(f"INSERT INTO {table} VALUES (1, 'ash'), (2, 'ash')")
    post(f"INSERT INTO {table} VALUES (1, 'elm')")
    select, filters = f"SELECT id FROM {table}", rf"{{'default.{table}' : ' name = \'ash\' '}}"
    assert post(f"{select} settings additional_table_filters={filters}").text == "2\n"
    assert post(select, additional_table_filters=filters).text == "2\n"
    post(f"SET additional_table_filters = {filters}", session_id=table)
    assert post(select, session_id=table).text == "2\n"


@pytest.mark.parametrize(
    ("filters", "cause"),
    [
        ("{'t': 'getMacro(name) = 1'}", "the function getMacro"),
        ("{'t': 'id IN (SELECT 1 FROM system.tables)'}", "does not allow"),
        ("{'t': 'id IN other'}", "reading a table"),
        ("{'system.tables': '1'}", "for the table system.tables"),
        ("{'m': '0'}", "cannot filter system.macros"),
        ("5", "write {'table': 'condition'}"),
    ],
)
def test_a_filter_that_is_unsafe_or_would_be_passed_over_is_refused(post, filters, cause):
    select = "SELECT 1 FROM system.macros m"
    assert cause in post(f"{select} SETTINGS additional_table_filters = {filters}").text
    assert cause in post(select, additional_table_filters=filters).text


def test_the_analyzer_cannot_be_turned_off(post):
    assert post("SELECT 1", enable_analyzer=0).status_code == 403
