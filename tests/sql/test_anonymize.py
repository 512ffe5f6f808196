from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as s

from tailrace.sql import anonymize as anonymizing
from tailrace.sql.parser import parse
from tailrace.sql.printer import to_sql
from tests.support.trees import Trees

# No keyword or placeholder holds these marks, and every name and literal does.
SECRETS = Trees(
    s.sampled_from(["QZX", "qzx_1", "a qzx"]),
    s.sampled_from(["qzx", "'qzx\n"]),
    s.sampled_from([777, 7771, 777_000]),
)
seeded = settings(
    derandomize=True, deadline=None, max_examples=250, suppress_health_check=list(HealthCheck)
)


def anonymize(text, variables=None):
    return anonymizing.anonymize(parse(text, variables))


def leaks(text):
    return [mark for mark in ("QZX", "77", "TRUE", "FALSE", "'") if mark in text.upper()]


@seeded
@given(SECRETS.statements)
def test_no_name_or_literal_survives(statement):
    text = to_sql(statement)
    assert leaks(anonymize(f"/* qzx */ {text} -- qzx")) == []


def test_keywords_and_types_stay_and_a_name_keeps_its_placeholder():
    assert anonymize(
        "create table big with (kafka_topic='t', partitions=3) as "
        "select o.id, sum(cast(cost as decimal(9, 2))) from orders o join users u on o.id = u.id "
        "window tumbling (size 5 minutes) where vip = true group by o.id"
    ) == (
        "CREATE TABLE source1 WITH (KAFKA_TOPIC=[string], PARTITIONS=[number]) AS "
        "SELECT source2.column1, function1(CAST(column2 AS DECIMAL(9, 2))) "
        "FROM source3 AS source2 INNER JOIN source4 AS source5 "
        "ON source2.column1 = source5.column1 WINDOW TUMBLING (SIZE [duration]) "
        "WHERE column3 = [boolean] GROUP BY source2.column1;"
    )


def test_statements_of_one_shape_give_the_same_text():
    first = anonymize("SELECT name FROM users WHERE id = 1;")
    assert anonymize("select `x`\nfrom ${t} where k = -2.5", {"t": "other"}) == first
    assert anonymize("SELECT name FROM users WHERE id > 1;") != first
