import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.config import Config
from tailrace.config.language import LanguageSettings
from tailrace.config.node import NodeSettings
from tailrace.errors import ConfigError, Rejected, Unavailable, UnknownVersion
from tailrace.formats import Schema, check_schema, infer_fields, open_registry, register_schema
from tailrace.formats.registry.frames import frame
from tailrace.formats.registry.http import HttpRegistry
from tailrace.formats.schemas.topic_registry import TopicRegistry
from tailrace.log import open_log
from tailrace.schema import BIGINT, DOUBLE, INTEGER, STRING, Format
from tests.support.engine import open_client
from tests.support.formats import codec, fields, read, side
from tests.support.registry import RegistryServer
from tests.support.topics import read as read_all
from tests.support.topics import write

INT, LONG = Schema("AVRO", '"int"'), Schema("AVRO", '"long"')


def assert_keeps_versions(writer, reader):
    assert (reader.latest("a/b c"), reader.by_id(1)) == (None, None)
    ids = [
        writer.register(*entry)
        for entry in [("a/b c", INT), ("other", INT), ("a/b c", LONG), ("a/b c", INT)]
    ]
    assert ids == [1, 1, 2, 1]
    assert (reader.latest("a/b c"), reader.version("a/b c", 1)) == ((2, 2, LONG), (1, 1, INT))
    writer.delete_subject("a/b c")
    writer.delete_subject("a/b c")
    assert (reader.latest("a/b c"), reader.by_id(2)) == (None, LONG)


def test_the_http_registry_keeps_versions(registry_server):
    config = Config(language=LanguageSettings(schema_registry_url=registry_server.url))
    assert_keeps_versions(open_registry(config, None), open_registry(config, None))


def test_nodes_share_the_schemas_in_their_topic(log, node_settings):
    config = Config(node=node_settings)
    assert_keeps_versions(open_registry(config, log), open_registry(config, log))


def test_racing_writers_agree_on_ids(log, unique):
    topic = unique("schemas")
    schemas = [Schema("AVRO", f'{{"type": "int", "doc": "{n}"}}') for n in range(3)]
    with ThreadPoolExecutor(3) as pool:
        ids = list(
            pool.map(lambda schema: TopicRegistry(log, topic).register("s", schema), schemas)
        )
    newcomer = TopicRegistry(log, topic)
    assert sorted(ids) == [1, 2, 3]
    assert [newcomer.by_id(schema_id) for schema_id in ids] == schemas


@pytest.fixture
def own(tmp_path):
    log = open_log(NodeSettings(data_dir=tmp_path))
    yield TopicRegistry(log, "schemas"), log
    log.close()


def test_an_entry_of_an_unknown_version_is_refused(own):
    registry, log = own
    log.create_topic("schemas", 1)
    write(log, "schemas", [b'{"version": 2}'])
    with pytest.raises(UnknownVersion):
        registry.latest("s")


@pytest.mark.parametrize("name", ["AVRO", "JSON_SR", "PROTOBUF"])
def test_a_sink_may_gain_and_widen_columns_but_not_change_them(own, name):
    registry, _ = own
    register_schema(side(name, ID=INTEGER), registry)
    register_schema(side(name, ID=BIGINT, NOTE=STRING), registry)
    for attempt in (check_schema, register_schema):
        with pytest.raises(Rejected, match=r"incompatible with orders-value: .*NOTE"):
            attempt(side(name, ID=BIGINT, NOTE=DOUBLE), registry)
    assert infer_fields("orders", Format(name), registry, is_key=False) == fields(
        ID=BIGINT, NOTE=STRING
    )


def test_rows_for_someone_elses_topic_are_written_with_their_schema(own):
    registry, _ = own
    theirs = '{"type": "record", "name": "Order", "fields": [{"name": "id", "type": "int"}]}'
    registry.register("orders-value", Schema("AVRO", theirs))
    assert codec("AVRO", registry, ID=INTEGER).encode((1,)) == b"\0\0\0\0\1\2"


def test_the_http_registrys_objections_are_passed_on(registry_server):
    registry = HttpRegistry(registry_server.url)
    register_schema(side("AVRO", ID=INTEGER), registry)
    registry_server.objections = ["ID changed"]
    check_schema(side("AVRO", ID=INTEGER), registry)
    for attempt in (check_schema, register_schema):
        with pytest.raises(Rejected, match="ID changed"):
            attempt(side("AVRO", ID=STRING), registry)


@pytest.mark.parametrize("status", [401, 404, 500])
def test_an_outage_is_never_a_bad_record(registry_server, status):
    data = codec("AVRO", registry_server.schemas, ID=INTEGER).encode((1,))
    subject = codec("AVRO", HttpRegistry(registry_server.url), ID=INTEGER)
    registry_server.failing_with = status
    with pytest.raises(Unavailable, match=f"status {status}"):
        subject.decode_batch([data])
    with pytest.raises(Unavailable):
        subject.encode_batch([(1,)])
    registry_server.failing_with = None
    before = registry_server.requests
    assert read(subject, data) == (1,)
    assert registry_server.requests == before + 2  # The schema, and the subject's latest.


def test_the_next_url_is_tried(registry_server):
    with RegistryServer() as broken:
        broken.failing_with = 503
        assert HttpRegistry(f"{broken.url}, {registry_server.url}").register("s", INT) == 1


def test_passwords_are_sent_and_never_shown():
    with RegistryServer(user_info="ada:p@ss") as server:
        assert HttpRegistry(server.url, "ada:p@ss").register("s", INT) == 1
        assert HttpRegistry(server.url.replace("//", "//ada:p%40ss@")).by_id(1) == INT
        with pytest.raises(Unavailable, match="401") as refusal:
            HttpRegistry(server.url.replace("//", "//ada:wrong@")).latest("s")
    assert "wrong" not in str(refusal.value)


def test_certificates_are_verified(tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*command.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with RegistryServer(tls=tls) as server:
        with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
            HttpRegistry(server.url).latest("s")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        assert HttpRegistry(server.url).register("s", INT) == 1


def test_a_url_with_no_scheme_is_refused():
    with pytest.raises(ConfigError, match="must look like"):
        HttpRegistry("registry:8081")


def test_a_busy_registry_is_asked_again(registry_server):
    registry_server.failing_next = [429, 503]
    assert HttpRegistry(registry_server.url).register("s", INT) == 1


def test_a_message_is_read_where_its_subject_is_forbidden(registry_server):
    data = codec("PROTOBUF", registry_server.schemas, ID=INTEGER).encode((1,))
    registry_server.failing_next = [403]
    assert read(codec("PROTOBUF", HttpRegistry(registry_server.url), ID=INTEGER), data) == (1,)


def test_statements_against_someone_elses_subjects(registry_server, tmp_path):
    schemas = registry_server.schemas
    theirs = '{"type": "record", "name": "K", "fields": [{"name": "id", "type": "int"}]}'
    key_id = schemas.register("t-key", Schema("AVRO", theirs))
    with open_client(tmp_path, {"ksql.schema.registry.url": registry_server.url}) as client:
        options = "WITH (KAFKA_TOPIC='t', FORMAT='AVRO', PARTITIONS=1)"
        client.sql(f"CREATE TABLE t (moment TIMESTAMP) {options};")
        client.sql("INSERT INTO t (rowkey) VALUES (STRUCT(id := 1));")
        assert [record.key for record in read_all(client.engine.log, "t")] == [
            frame(key_id) + b"\2"
        ]

        client.sql(f"CREATE TABLE other (name STRING PRIMARY KEY, moment TIMESTAMP) {options};")
        with pytest.raises(Rejected, match="t-key cannot be written"):
            client.sql("INSERT INTO other (name) VALUES ('a');")
        assert schemas.latest("t-key").version == 1
        late = "FROM_UNIXTIME(1704164645000000)"
        with pytest.raises(Rejected, match="likely microseconds"):
            client.sql(f"INSERT INTO t VALUES (STRUCT(id := 1), {late});")

        client.sql("DROP TABLE other;")
        registry_server.referenced.add("t-key")
        assert "t-key was not deleted" in client.sql("DROP TABLE t DELETE TOPIC;")
        assert (client.engine.log.topic("t"), schemas.latest("t-value")) == (None, None)
