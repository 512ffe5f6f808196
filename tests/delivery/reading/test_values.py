"""A value lands exactly, or is refused by name. It is never wrapped or adjusted."""

import pytest

from tailrace.delivery.preview import preview

T = "2023-11-14 22:13:20"
REFUSED = object()

# For each type: JSON text, and what it reads as.
CASES = {
    "UInt16": {
        "65535": 65535, '"65535"': 65535, '" 12 "': 12, "1.0": 1, "1e2": 100, '"007"': 7, "true": 1,
        "null": 0, "70000": REFUSED, '"70000"': REFUSED, "-1": REFUSED, "1.5": REFUSED,
        '""': REFUSED, '"1,234"': REFUSED, "1e999999": REFUSED, "[1]": REFUSED, "NaN": REFUSED,
    },
    "Int64": {
        "-9223372036854775808": -(2**63), '"9223372036854775807"': 2**63 - 1,
        "9223372036854775808": REFUSED, "9" * 5000: REFUSED,
    },
    "UInt64": {"18446744073709551615": 2**64 - 1, "18446744073709551616": REFUSED},
    "Nullable(Float64)": {'""': None, "0.5": 0.5},
    "Array(Nullable(Decimal(5, 2)))": {'["",1]': [None, 1]},
    "Nullable(Int8)": {"null": None, '""': None, "-128": -128, '"-128"': -128, "128": REFUSED},
    "Float32": {"0.5": 0.5, '"1e3"': 1000, "NaN": "nan", '"-Infinity"': "-inf", "1e50": REFUSED},
    "Float64": {'".5"': 0.5, "1e400": REFUSED, '"1,5"': REFUSED},
    "Decimal(5, 2)": {
        "1.2": 1.2, '"-999.99"': -999.99, "1.2000": 1.2, "1e1": 10, "1.234": REFUSED,
        "1000": REFUSED, "1.2300000000000000000001": REFUSED,
    },
    "Bool": {"true": True, "0": False, '"TRUE"': True, '"no"': False, "2": REFUSED},
    "String": {'"é"': "é", "1.50": "1.50", "1e-9": "1e-9", "[0.10]": "[0.10]", '{"a":1}': '{"a":1}', "null": "", r'"\ud800"': REFUSED},
    "FixedString(2)": {'"ab"': "ab", '"é"': "é", '"abc"': REFUSED, '"éa"': REFUSED},
    "Enum8('a' = 1, 'b c' = -2)": {'"b c"': "b c", "-2": "b c", "null": "b c", '"z"': REFUSED},
    "Array(Enum8('a' = 1))": {'["a",null]': ["a", "a"], '["b"]': REFUSED},
    "Tuple(e Enum8('a' = 1), n Int8)": {'{"n":1}': {"e": "a", "n": 1}},
    "LowCardinality(Nullable(String))": {"null": None, '"a"': "a"},
    "UUID": {f'"{"A" * 32}"': "aaaaaaaa-aaaa-aaaa-aaaa-aaaaaaaaaaaa", '"z"': REFUSED},
    "IPv4": {'"10.0.0.255"': "10.0.0.255", '"10.0.0.256"': REFUSED},
    "IPv6": {'"::1"': "::1", '"10.0.0.1"': "::ffff:10.0.0.1", '"::g"': REFUSED},
    "Date": {
        '"2024-02-29"': "2024-02-29", '"2024/1/2"': "2024-01-02", '"20240102"': "2024-01-02",
        '"2024-01-02T00:00:00Z"': "2024-01-02", '"45322"': REFUSED, '"2023-02-29"': REFUSED,
        '"1969-12-31"': REFUSED, '"2200-01-01"': REFUSED, '"01/02/2024"': REFUSED,
        '"2024-01-02T10:00:00"': REFUSED, "70000": REFUSED,
    },
    "Date32": {'"1960-01-01"': "1960-01-01", r'"2024\u002d01-02"': "2024-01-02"},
    "DateTime('UTC')": {
        "1700000000": T, '"1700000000"': T, "1700000000.75": T, '"1700000000.75"': T,
        f'"{T}"': T, '"2023-11-14T22:13:20.5Z"': T, '"2023-11-15T00:13:20+02:00"': T,
        r'"2023-11-15T00:13:20\u002B02:00"': T, '"2023-11-14t20:43:20-0130"': T,
        '"20231114T221320Z"': T, f'"{T} UTC"': T, f'"{T} +00:00"': T, '"20231114221320"': T,
        '"2023-11-14"': "2023-11-14 00:00:00", '"5"': "1970-01-01 00:00:05",
        "1700000000123": REFUSED, "-5": REFUSED, '"45322.39"': REFUSED, '"1960-01-01 00:00:00"': REFUSED,
        '"2200-01-01 00:00:00"': REFUSED, '"2024-01-01 25:00:00"': REFUSED,
        '"2024-02-30 10:00:00"': REFUSED, '"01/02/2024 10:00"': REFUSED, "true": REFUSED,
        '"2023-11-14+02:00"': REFUSED, '"2023-11-14T23:13:20+01:00[Europe/Paris]"': T,
    },
    "DateTime('Asia/Tokyo')": {
        f'"{T}"': T, '"2023/11/14 22:13:20"': T, '"2023-11-14T13:13:20Z"': T,
        '"1970-01-01 08:00:00"': REFUSED,
    },
    "DateTime64(3, 'UTC')": {
        "1700000000": f"{T}.000", "1700000000.125": f"{T}.125", "1700000000123": f"{T}.123",
        '"1700000000123"': f"{T}.123", '"2023-11-14T22:13:20,123456Z"': f"{T}.123",
        "-0.5": "1969-12-31 23:59:59.500", "1700000000123456": REFUSED,
    },
    "DateTime64(9, 'UTC')": {
        "1700000000.123456789": f"{T}.123456789", "1700000000123456789": f"{T}.123456789",
        "1700000000123": REFUSED, '"2300-01-01 00:00:00"': REFUSED,
    },
    "Array(Nullable(UInt8))": {'[1,"2",null]': [1, 2, None], "[1,256]": REFUSED, "1": REFUSED},
    "Map(UInt8, Date)": {
        '{"1":"2024/1/2"}': {"1": "2024-01-02"}, '{"300":"2024-01-02"}': REFUSED,
    },
    "Tuple(a Int8, `b c` String)": {
        '{"a":1,"b c":"x"}': {"a": 1, "b c": "x"}, '{"A":1,"z":2}': {"a": 1, "b c": ""},
        '[1,"x"]': {"a": 1, "b c": "x"}, '{"A":300}': REFUSED,
    },
    "Tuple(`größe` Nullable(Int8), `a/b` Nullable(Int8))": {
        r'{"gr\u00f6\u00dfe":5}': {"größe": 5, "a/b": None}, r'{"a\/b" :5}': {"größe": None, "a/b": 5},
    },
    "Array(Tuple(`é` Int8))": {r'[{"\u00e9":5}]': [{"é": 5}]},
    "Map(String, Tuple(`é` Int8))": {r'{"\u00e9":{"\u00e9":5}}': {"é": {"é": 5}}},
    "Tuple(Int8, Int8)": {"[1,2]": [1, 2], "[1,200]": REFUSED, "[1]": REFUSED},
}  # fmt: skip


def outcomes(plant, kind, format, messages):
    columns = [("x", kind), ("id", "UInt8")]
    results = preview(plant.warehouse, plant.registry, columns, format, messages)
    return [REFUSED if result.reason else result.rows[0]["x"] for result in results]


@pytest.mark.parametrize("kind", CASES)
def test_a_json_value_is_exact_or_refused(plant, kind):
    messages = [f'{{"x":{text}}}'.encode() for text in CASES[kind]]
    assert (
        dict(zip(CASES[kind], outcomes(plant, kind, "JSONEachRow", messages), strict=True))
        == CASES[kind]
    )


@pytest.mark.parametrize("format", ["CSV", "TSV"])
def test_a_delimited_value_reads_as_the_same_json_string_does(plant, format):
    for kind, cases in CASES.items():
        texts = {t[1:-1]: value for t, value in cases.items() if t[0] == '"' and "\\" not in t}
        texts |= {
            t: value for t, value in cases.items() if t[0] in "-0123456789[{" and "\\" not in t
        }
        texts.pop("", None)
        fields = [f'"{t.replace(chr(34), chr(34) * 2)}"' if "," in t else t for t in texts]
        messages = [f"{f},1" for f in fields] if format == "CSV" else [f"{t}\t1" for t in texts]
        found = outcomes(plant, kind, format, [message.encode() for message in messages])
        assert (kind, dict(zip(texts, found, strict=True))) == (kind, texts)


def test_a_json_number_is_a_count_of_days_to_a_date(plant):
    assert outcomes(plant, "Date", "JSONEachRow", [b'{"x":19000}']) == ["2022-01-08"]


def test_a_refusal_names_the_column_the_value_and_the_type(plant):
    columns = [("sizes", "Array(UInt8)")]
    [result] = preview(
        plant.warehouse, plant.registry, columns, "JSONEachRow", [b'{"sizes":[1,300]}']
    )
    assert result == ([], "column sizes->2: 300 does not fit UInt8: the range is 0 to 255")


@pytest.mark.parametrize("kind", ["DateTime64(3)", "DateTime", "Date32"])
def test_a_count_in_another_unit_is_refused_with_that_unit(plant, kind):
    message = b'{"at":1704164645000000}'
    [result] = preview(plant.warehouse, plant.registry, [("at", kind)], "JSONEachRow", [message])
    assert result.reason.endswith("it is likely microseconds since 1970 (2024-01-02)")
