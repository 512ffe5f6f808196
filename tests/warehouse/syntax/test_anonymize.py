import pytest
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


PLACES_OF_NAMES = [
    "SELECT # FROM t",
    "SELECT a, #, f(#), # + 1, (#), [#], t.# FROM #",
    "SELECT a AS #, b AS # FROM t AS # JOIN # ON # = a WHERE # = 1 AND a < # ORDER BY # DESC, #",
    "SELECT CAST(# AS Date), #::UUID FROM # WHERE # IN (SELECT # FROM #) GROUP BY # LIMIT 1",
    "CREATE TABLE # (# String, a Tuple(# Date, b Array(Int8)), # Date) ENGINE = Kafka ORDER BY #",
    "CREATE MATERIALIZED VIEW # TO # AS SELECT # FROM #",
    "ALTER TABLE # ADD COLUMN # Date, DROP COLUMN #, MODIFY COLUMN IF EXISTS # Nullable(Bool)",
    "INSERT INTO # (#, a) SELECT * FROM #",
    "DROP TABLE IF EXISTS #",
    "USE #",
]
KEYWORD_NAMES = "Date UUID String Map Kafka to set use desc engine when cast materialized limit"


@pytest.mark.parametrize("statement", PLACES_OF_NAMES)
def test_a_name_that_is_spelled_like_a_keyword_or_a_type_is_hidden(statement):
    plain = anonymize_clickhouse(statement.replace("#", "secret"))
    for name in KEYWORD_NAMES.split():
        assert anonymize_clickhouse(statement.replace("#", name)) == plain, name


@pytest.mark.parametrize(
    "name", ["from", "select", "with", "as", "on", "not", "case", "distinct", "settings", "join"]
)
def test_a_name_that_is_spelled_like_a_clause_is_hidden(name):
    for statement in (
        "CREATE TABLE t (# String, a Date) ENGINE = Kafka ORDER BY #",
        "SELECT a AS #, f(#) FROM t WHERE # = 1",
        "ALTER TABLE t RENAME COLUMN # TO a",
    ):
        plain = anonymize_clickhouse(statement.replace("#", "secret"))
        assert anonymize_clickhouse(statement.replace("#", name)) == plain


def test_an_alias_without_as_is_hidden_and_clauses_stay():
    assert anonymize_clickhouse(
        "with 1 as n select distinct a Date, b desc, case when not c then cast(d as Int8) else 0 end"
        " from t to left join u using (id) where e not in (select * from v) order by a desc limit 5"
    ) == (
        "WITH ? AS name1 SELECT DISTINCT name2 name3 , name4 name5 , CASE WHEN NOT name6 THEN"
        " CAST ( name7 AS Int8 ) ELSE ? name8 FROM name9 name10 LEFT JOIN name11 USING ( name12 )"
        " WHERE name13 NOT IN ( SELECT * FROM name14 ) ORDER BY name2 DESC LIMIT ?"
    )
