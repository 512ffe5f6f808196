import gzip

import pytest

from tailrace.cli import text
from tailrace.cli.messages import Reading, read_messages
from tailrace.errors import Rejected

CLEAN = ['{"id":1,"name":"Zoë","price":10.10}', '{"id":2,"name":"a\\nb","price":1e3}']
PRETTY = (
    """{
  "id": 1,
  "name": "Zoë",
  "price": 10.10
}""",
    '{ "id": 2,\n  "name": "a\\nb", "price": 1e3 }',
)


@pytest.fixture
def read(tmp_path):
    def read(content, name="messages", remarks=None, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        remark = (remarks if remarks is not None else []).append
        messages = list(read_messages(path, Reading(**options), remark))
        if options.get("key_field") or options.get("key_separator"):
            return [(message.key, message.value) for message in messages]
        return [message.value for message in messages]

    return read


@pytest.mark.parametrize("chunk", [5, 1 << 18])
@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "content",
    [
        "\n".join(CLEAN),
        "\n" + "\n\n".join(CLEAN) + "\n  \n",
        f"[{','.join(CLEAN)}]",
        "[\n" + ",\n".join(PRETTY) + "\n]\n",
        "\n".join(PRETTY),
    ],
    ids=["lines", "blank lines", "array", "pretty array", "pretty values"],
)
def test_json_reads_alike_however_it_was_saved(
    read, monkeypatch, content, encoding, line_break, chunk
):
    monkeypatch.setattr(text, "_CHUNK_BYTES", chunk)
    assert read(content.replace("\n", line_break).encode(encoding)) == CLEAN


@pytest.mark.parametrize(
    "lines",
    [
        ['{"id":1,', '{"id":2}', "not json"],
        ['{"id":1}', '{"id":2,', '"x":3}'],
        ["[1,2]", "[3]"],
        ["plain text", "with \u2028 and \x0b inside"],
        ["1,a", '2,"b', "3,c"],
    ],
)
def test_other_lines_go_as_they_are(read, lines):
    assert read("\n".join(lines)) == lines


def test_joined_files_lose_each_byte_order_mark(read):
    assert read("a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig")) == ["a", "b"]


@pytest.mark.parametrize("name", ["orders.csv", "no extension"])
def test_csv_loses_its_header_and_keeps_quoted_line_breaks(read, name):
    remarks = []
    content = '\ufeffid,note\r\n1,"two\r\nlines"\r\n\r\n2,"say ""hi"""\r\n'
    assert read(content, name, remarks) == ['1,"two\r\nlines"', '2,"say ""hi"""']
    assert remarks == ["left out the header: id,note"]


def test_a_first_row_of_data_is_kept(read):
    assert read("1;a\n2;b\n", "a.csv") == ["1;a", "2;b"]


def test_flags_settle_a_header_that_looks_like_data(read):
    assert read("name,city\nAsh,Oslo\n", "a.csv", header=True) == ["Ash,Oslo"]
    assert read("Elm,Rome\nAsh,Oslo\n", "a.csv", header=False) == ["Elm,Rome", "Ash,Oslo"]


def test_keys_come_from_a_field_a_column_or_a_prefix(read):
    assert read('{"k":"a"}\n{"k":1.50}\n{"k":null}', key_field="k") == [
        ("a", '{"k":"a"}'),
        ("1.50", '{"k":1.50}'),
        (None, '{"k":null}'),
    ]
    assert read('name,id\n"a,b",7\n', "a.csv", key_field="id") == [("7", '"a,b"')]
    assert read("7,a\n", "a.csv", key_field="1") == [("7", "a")]
    assert read('1:{"a":2}\n1:\n', key_separator=":") == [("1", '{"a":2}'), ("1", None)]


@pytest.mark.parametrize("encoding", ["cp1252", "cp850", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line", ["Zoë", "plain and Zoë"])
def test_another_encoding_is_refused_until_it_is_named(read, encoding, line):
    content = f"{line}\n".encode(encoding)
    with pytest.raises(Rejected, match=r"line 1 of .*\nhint: .* --encoding"):
        read(content)
    assert read(content, encoding=encoding) == [line]


def test_a_nul_is_kept_once_the_encoding_is_named(read):
    assert read("a\0\n", encoding="utf-8") == ["a\0"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a\nZoë\n".encode("cp1252"), {}, "line 2 of .* is not UTF-8 text"),
        (gzip.compress(b"a", mtime=0), {}, "line 1 of .* is not UTF-8 text"),
        ("a\nb\n".encode("utf-16-le"), {}, "line 1 of .* has a NUL character"),
        ("a\n".encode("utf-16-le"), {"encoding": "utf-16"}, "line 1 of .*\nhint: .* utf-16-le"),
        (b"a\n\x81", {"encoding": "cp1252"}, "line 2 of .* is not CP1252 text"),
        ("a", {"encoding": "hex"}, "there is no encoding called hex"),
        ("a", {"encoding": "klingon"}, "there is no encoding called klingon"),
        ('[\n {"a": 1},\n {"a": 2,}\n]', {}, "line 3, column .* is not valid JSON"),
        ('{\n "a": 1\n', {}, "is not valid JSON"),
        ("[" * 100_000, {"layout": "json"}, "is not valid JSON"),
        ("name,city\nAsh,Oslo\n", {"layout": "csv"}, "cannot tell whether the first row is a"),
        ('1,a\n2,"b\n3,c\n', {"layout": "csv"}, "record at line 2 has an unclosed quote"),
        ('{"id":1}', {"key_field": "ID"}, "has no field ID\nhint: did you mean id"),
        ("1:a\nb\n", {"key_separator": ":"}, "line 2 has no ':' after its key"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_refused_by_name(read, content, options, message):
    with pytest.raises(Rejected, match=message):
        read(content, **options)


TABLE = "id;item;price\n1;tea;2,5\n2;jam;3\n"


@pytest.mark.parametrize(
    ("content", "left_out"),
    [
        (f"Sales, by item\n\n{TABLE}", ["Sales, by item"]),
        (f"Sales;;\n;;\n{TABLE};;\n;;\n", ["Sales;;"]),
        (f"sep=;\n# Exported: 2025-11-18\n{TABLE}", ["sep=;", "# Exported: 2025-11-18"]),
        (f"Details;;Values\n{TABLE}", ["Details;;Values"]),
        (f"```csv\n{TABLE}```\n", ["```csv", "```"]),
        (TABLE.replace("\n", "\n;;EUR\n", 1), [";;EUR"]),
        (f"{TABLE}Total;;5,5\n", ["Total;;5,5"]),
    ],
)
def test_what_stands_around_a_table_is_left_out_with_a_notice(read, content, left_out):
    remarks = []
    assert read(content, "a.csv", remarks) == ["1;tea;2,5", "2;jam;3"]
    remarks.remove("left out the header: id;item;price")
    assert [remark.split(": ", 1)[1] for remark in remarks] == left_out


def test_rows_that_may_be_data_are_sent(read):
    remarks = []
    rows = ["Total,,1", "Shell,UK,2", "Total,3,4"]
    assert read("\n".join(["firm,land,n", *rows]), "a.csv", remarks) == rows
    assert remarks[1:] == ["line 4 is sent as data, but may be a row of totals: Total,3,4"]
    assert read("a,,\n1,b,2\n2,c,3\n", "a.csv", header=False) == ["a,,", "1,b,2", "2,c,3"]
    assert read("a,,\nx,y,z\nu,v,w\n", "a.csv", header=False) == ["a,,", "x,y,z", "u,v,w"]


def test_a_title_over_text_is_not_offered_as_the_header(read):
    content = "Staff\nname,city\nAsh,Oslo\n"
    with pytest.raises(Rejected, match="the first full row is a header: name,city"):
        read(content, "a.csv")
    assert read(content, "a.csv", header=True) == ["Ash,Oslo"]
