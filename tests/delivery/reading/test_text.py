"""JSON, CSV and TSV as people write them read like clean data, or are refused by name."""

import pytest

from tailrace.delivery.preview import preview

COLUMNS = [("id", "Int32"), ("name", "String")]
ADA, BOB = (1, "Ada"), (2, "Bob")
BOM = b"\xef\xbb\xbf"


@pytest.fixture
def read(plant):
    def read(format, message, columns=COLUMNS, **settings):
        [result] = preview(plant.warehouse, plant.registry, columns, format, [message], settings)
        return result.reason or [tuple(row.values()) for row in result.rows]

    return read


READABLE = [
    ("JSONEachRow", BOM + b'{"id":1,"name":"Ada"}\r\n', [ADA]),
    ("JSONEachRow", b'{\r\n  "id": "1",\r\n  "name": "Ada",\r\n  "more": [1]\r\n}', [ADA]),
    ("JSONEachRow", b'{"ID":1,"Name":"Ada"}', [ADA]),
    ("JSONEachRow", b'{"id":1}', [(1, "")]),
    ("JSONEachRow", b'{"id":1,"name":"Ada"},\n{"id":2,"name":"Bob"},', [ADA, BOB]),
    ("JSONEachRow", b'[{"id":1,"name":"Ada"},{"id":2,"name":"Bob"}]', [ADA, BOB]),
    ("JSONEachRow", b'\0\0\0\0\xff{"id":1,"name":"Ada"}', [ADA]),
    ("JSONCompactEachRow", b'[1,"Ada"]\n["2","Bob"]', [ADA, BOB]),
    ("CSV", BOM + b"1,Ada\r\n2,Bob\r\n\r\n", [ADA, BOB]),
    ("CSV", b"1,Ada\r2,Bob\r", [ADA, BOB]),
    ("CSV", b' "1" , Ada ,', [ADA]),
    ("CSV", b'1,"A ""d"",\na"', [(1, 'A "d",\na')]),
    ("CSV", b"1,'Ada", [(1, "'Ada")]),
    ("CSV", b"ID,Name\n1,Ada", [ADA]),
    ("CSV", b"\\N,Ada", [(0, "Ada")]),
    ("CSVWithNames", b"name,more,id\nAda,x,1\nBob,y,2", [ADA, BOB]),
    ("TSV", BOM + b"1\tAda\r\n2\tBob\r\n", [ADA, BOB]),
    ("TSV", b'1\t"a\\tb\\\\\\n', [(1, '"a\tb\\\n')]),
    ("TabSeparatedWithNamesAndTypes", b"name\tid\nString\tInt32\nAda\t1", [ADA]),
    ("TSKV", b"name=Ada\tid=1\n", [ADA]),
]
UNREADABLE = [
    ("JSONEachRow", b'{"id":1,', "not JSON: Expecting property name"),
    ("JSONEachRow", b'"name":"x"}', "a row must be an object"),
    ("JSONEachRow", b'{"id":1}\n{"id":', "at line 2, column 7"),
    ("JSONEachRow", b'{"ID":3000000000}', "column id: 3000000000 does not fit Int32"),
    ("JSONEachRow", b'{"id":3000000000,"id":1}', "appears twice"),
    ("JSONEachRow", b'{"id":1,"name":"caf\xe9"}', "not UTF-8 text: it has 0xE9 at byte 19"),
    ("JSONEachRow", b'{"name":' + b"[" * 100_000, "nested too deeply"),
    ("JSONEachRow", b" \r\n", "the message is empty"),
    ("CSV", b'1,"Ada', "the quotes of field 2 do not close"),
    ("CSV", b'1,"Ada"x', "the quotes of field 2 do not close"),
    ("CSV", b"1;Ada", "if semicolons separate them, use CSV with format_csv_delimiter = ';'"),
    ("CSV", b"1,Ada,x", "a row has 3 fields, not 2"),
    ("CSV", b"name,id", "the header has the columns in another order"),
    ("CSV", b",", "every field of a row is empty"),
    ("JSONEachRow", '{"id":1}'.encode("utf-16"), "not UTF-8 text: it has 0xFF at byte 0"),
    ("CSV", "1,Ada".encode("utf-16"), "not UTF-8 text: it has 0xFF at byte 0"),
    ("CSV", b"1,caf\xe9", "not UTF-8"),
    ("CSVWithNames", b"1,Ada", "does not start with a row of column names"),
    ("TSV", b"1\tAda\\", "in the middle of an escape"),
    ("TSV", b"1,Ada", "if commas separate them"),
]


def test_messy_messages_read_like_clean_ones(read):
    assert [(format, text, read(format, text)) for format, text, _ in READABLE] == READABLE


def test_a_damaged_message_is_refused_with_its_cause(read):
    for format, text, cause in UNREADABLE:
        assert cause in read(format, text)


def test_format_settings_apply(read):
    assert read("CSV", b"1;A,da", format_csv_delimiter=";") == [(1, "A,da")]
    assert read("CSV", b"1 'A da'", format_csv_delimiter=" ", format_csv_allow_single_quotes=1) == [
        (1, "A da")
    ]
    assert read("CSV", b"1, Ada ", input_format_csv_trim_whitespaces=0) == [(1, " Ada ")]
    assert read("CSV", b"title\n1,Ada", input_format_csv_skip_first_lines=1) == [ADA]
    assert read("CSV", b"1", input_format_csv_allow_variable_number_of_columns=1) == [(1, "")]
    nullable = [("id", "Int32"), ("name", "Nullable(String)")]
    assert read("CSV", b"1,NULL", nullable, format_csv_null_representation="NULL") == [(1, None)]
    assert read("TSV", b"1\t-", nullable, format_tsv_null_representation="-") == [(1, None)]
    assert read("JSONEachRow", b'{"id":""}', input_format_json_empty_as_default=1) == [(0, "")]
    assert "no column 'x'" in read("JSONEachRow", b'{"x":1}', input_format_skip_unknown_fields=0)
    assert "null does not fit" in read(
        "JSONEachRow", b'{"id":null}', input_format_null_as_default=0
    )


def test_nested_values_fill_dotted_columns_and_clickhouse_literals_read(read):
    nested = [("n.a", "Array(Int8)"), ("n.b", "Array(String)")]
    assert read("JSONEachRow", b'{"n":[{"a":1,"b":"x"},{"a":2,"b":"y"}]}', nested) == [
        ([1, 2], ["x", "y"])
    ]
    columns = [("m", "Map(Int8, Array(Nullable(String)))"), ("t", "Tuple(Int8, Float64)")]
    assert read("TSV", b"{1:['it\\'s',NULL]}\t(1,-2.5)", columns) == [
        ({"1": ["it's", None]}, [1, -2.5])
    ]


def test_what_a_reader_learns_from_earlier_messages_changes_no_result(own_line):
    own_line.create("id UInt8, at DateTime64(3, 'UTC')", kafka_max_block_size=1)
    times = [1700000000123, 1700000000124, 1700000000, 1700000000.5, 1700000000125]
    own_line.send(*({"ID": id, "at": at, "x": 1} for id, at in enumerate(times)), {"ID": 300})
    fractions = enumerate(["123", "124", "000", "500", "125"])
    own_line.expect([(id, f"2023-11-14 22:13:20.{fraction}") for id, fraction in fractions])
    own_line.expect_letters([(5,)], "offset")


@pytest.mark.parametrize(("format", "gap"), [("CSV", b","), ("TSV", b"\t")])
def test_a_null_enum_is_its_first_name_and_an_empty_string_stays_empty(read, format, gap):
    columns = [("e", "Enum8('a' = 1)"), ("s", "Nullable(String)")]
    assert read(format, b"\\N" + gap + b'""' * (format == "CSV"), columns) == [("a", "")]
    assert read(format, b"\\N", columns[:1]) == [("a",)]


def test_a_missing_enum_takes_its_columns_default(own_line):
    enum = "Enum8('a' = 1, 'b' = 2)"
    own_line.create_source(f"id Int8, plain {enum}, given {enum} DEFAULT 'b'", kafka_format="CSV")
    own_line.create_target("id Int8, plain String, given String")
    own_line.send(b"1,,", b"2,a,")
    own_line.expect([(1, "a", "b"), (2, "a", "b")])


def test_a_header_is_not_taken_for_a_row_of_strings(read):
    columns = [("city", "String"), ("name", "String")]
    assert read("CSV", b"city,name", columns) == []
    assert read("CSV", b"city,Ada", columns) == [("city", "Ada")]
    assert read("CSV", b"city", columns[:1]) == [("city",)]
