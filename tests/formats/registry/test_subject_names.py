"""Subjects that are named after records, beside Confluent's own serializers."""

import json

import pytest
from confluent_kafka.schema_registry import (
    SchemaRegistryClient,
    record_subject_name_strategy,
    topic_record_subject_name_strategy,
)
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from tailrace.errors import Rejected
from tests.support.engine import open_client
from tests.support.registry import RegistryServer


@pytest.fixture(scope="module")
def server():
    with RegistryServer() as server:
        yield server


@pytest.fixture(scope="module")
def client(server, tmp_path_factory):
    settings = {"ksql.schema.registry.url": server.url}
    with open_client(tmp_path_factory.mktemp("subjects"), settings) as client:
        yield client


@pytest.mark.parametrize(
    ("topic", "strategy", "theirs", "subject", "outlives"),
    [
        ("a", "RecordNameStrategy", record_subject_name_strategy, "shop.Order", True),
        ("b", "TopicRecordNameStrategy", topic_record_subject_name_strategy, "b-shop.Order", False),
    ],
)
def test_a_source_is_inferred_read_and_written(
    server, client, topic, strategy, theirs, subject, outlives
):
    fields = [{"name": "id", "type": "int"}]
    schema = json.dumps({"type": "record", "name": "Order", "namespace": "shop", "fields": fields})
    registry = SchemaRegistryClient({"url": server.url})
    context = SerializationContext(topic, MessageField.VALUE)
    write = AvroSerializer(registry, schema, conf={"subject.name.strategy": theirs})
    client.engine.produce(topic, [write({"id": 1}, context)], None, client.session)
    client.sql(f"""
        CREATE STREAM {topic} WITH (KAFKA_TOPIC='{topic}', VALUE_FORMAT='AVRO',
            VALUE_SUBJECT_NAME_STRATEGY='{strategy}', VALUE_SCHEMA_FULL_NAME='shop.Order');
        INSERT INTO {topic} VALUES (2);""")
    assert client.sql(f"SELECT id FROM {topic};") == [(1,), (2,)]
    assert server.schemas.latest(f"{topic}-value") is None
    client.sql(f"DROP STREAM {topic} DELETE TOPIC;")
    assert bool(server.schemas.latest(subject)) == outlives


@pytest.mark.parametrize("format", ["AVRO", "PROTOBUF", "JSON_SR"])
def test_a_result_registers_under_its_record_and_passes_that_on_to_no_other(server, client, format):
    client.sql(f"""
        CREATE STREAM in_{format} (n INT) WITH (KAFKA_TOPIC='in_{format}', VALUE_FORMAT='JSON', PARTITIONS=1);
        CREATE STREAM out_{format} WITH (VALUE_FORMAT='{format}', VALUE_SCHEMA_FULL_NAME='shop.{format}',
            VALUE_SUBJECT_NAME_STRATEGY='io.confluent.kafka.serializers.subject.RecordNameStrategy')
            AS SELECT n FROM in_{format};
        CREATE STREAM next_{format} AS SELECT 'a' AS n FROM out_{format};""")
    subjects = f"shop.{format}", f"OUT_{format}-value", f"NEXT_{format}-value"
    assert [bool(server.schemas.latest(subject)) for subject in subjects] == [True, False, True]


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        (
            "VALUE_FORMAT='AVRO', VALUE_SUBJECT_NAME_STRATEGY='RecordNameStrategy'",
            "give VALUE_SCHEMA_FULL",
        ),
        ("FORMAT='AVRO', KEY_SUBJECT_NAME_STRATEGY='Other'", "or TopicRecordNameStrategy"),
        ("FORMAT='JSON', VALUE_SUBJECT_NAME_STRATEGY='RecordNameStrategy'", "has no property"),
    ],
)
def test_a_strategy_that_cannot_work_is_refused(client, properties, message):
    with pytest.raises(Rejected, match=message):
        client.sql(f"CREATE STREAM s (n INT) WITH (KAFKA_TOPIC='s', PARTITIONS=1, {properties});")
