import re

import pytest

from tailrace.config import Config
from tailrace.engine.ksql.properties import set_property
from tailrace.engine.session import Session
from tailrace.errors import Rejected
from tailrace.sql.parser import parse


def properties_after_setting(name):
    session = Session()
    set_property(parse(f"SET '{name}' = 'earliest';"), Config(), session)
    return session.properties


@pytest.mark.parametrize(
    ("name", "hint"),
    [
        ("ksql.streams.auto.ofset.reset", "ksql.streams.auto.offset.reset?"),
        ("ksql.auto.offset.reset", "auto.offset.reset?"),
        ("consumer.auto.offset.reset", "auto.offset.reset?"),
        ("ksql.functions.collect_list.limt", "ksql.functions.collect_list.limit?"),
        ("producer.linger", "producer.linger.ms?"),
        ("ksql.schema.registry.url", "the node's configuration"),
    ],
)
def test_an_unknown_name_is_refused_with_the_nearest(name, hint):
    with pytest.raises(Rejected, match=re.escape(hint)):
        properties_after_setting(name)


@pytest.mark.parametrize(
    "name",
    [
        "ksql.streams.auto.offset.reset",
        "ksql.query.pull.table.scan.enabled",
        "ksql.streams.producer.compression.type",
        "consumer.max.poll.records",
        "processing.guarantee",
    ],
)
def test_the_names_that_scripts_for_ksqldb_set_are_accepted(name):
    assert properties_after_setting(name) == {name: "earliest"}
