from hypothesis import given, settings
from hypothesis import strategies as st

from tailrace.warehouse.names import literal, quote
from tailrace.warehouse.syntax.anonymize import anonymize_clickhouse

TEMPLATES = [
    "SELECT {name}, {name}({text}) FROM {name}.{name} WHERE {name} = {text} -- {bare}",
    "CREATE TABLE {name} ({name} String DEFAULT {text}) ENGINE = HaKafka SETTINGS a = {text}",
    "INSERT INTO {name} FORMAT CSV {bare},SELECT {bare}",
    "SELECT $${bare}$$, {bare} /* {bare} */ FROM '{bare}",
]


def test_keywords_and_types_stay():
    text = "create table shop.key (date Date, n UInt8) engine = HaMergeTree order by toYear(date)"
    assert anonymize_clickhouse(text) == (
        "CREATE TABLE name1 . name2 ( name3 Date , name4 UInt8 ) "
        "ENGINE = HaMergeTree ORDER BY name5 ( name3 )"
    )


def test_strings_are_hidden_even_when_names_are_kept():
    masked = anonymize_clickhouse("ALTER TABLE t MODIFY SETTING a = 'secret'", keep_names=True)
    assert masked == "ALTER TABLE t MODIFY SETTING a = ?"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.sampled_from(TEMPLATES), st.text(max_size=12), st.text(max_size=12))
def test_no_name_or_literal_survives(template, before, after):
    secret = f"{before} Zq7 {after}"
    text = template.format(name=quote(secret), text=literal(secret), bare="Zq7")
    plain = template.format(name="`a`", text="'b'", bare="c")
    assert anonymize_clickhouse(text) == anonymize_clickhouse(plain)
    assert "Zq7" not in anonymize_clickhouse(text)
