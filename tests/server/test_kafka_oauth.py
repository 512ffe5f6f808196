"""A node on a real broker that takes only OAuth's signed tokens."""

import time

import pytest

from tailrace.errors import Denied
from tests.support.node import Node
from tests.support.oauth import AUDIENCE, CLIENT, SECRET, Issuer
from tests.support.servers import Server
from tests.support.waiting import eventually, eventually_equal

pytestmark = pytest.mark.soak

OAUTH = "org.apache.kafka.common.security.oauthbearer"


@pytest.fixture(scope="module")
def issuer():
    with Issuer(seconds=10) as issuer:
        yield issuer


@pytest.fixture(scope="module")
def broker(tmp_path_factory, issuer):
    allowed = f"-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={issuer.keys_url}"
    server = Server("kafka", tmp_path_factory.mktemp("oauth"), {"JAVA_TOOL_OPTIONS": allowed})
    address = f"127.0.0.1:{server.port + 2}"
    listeners = f"PLAINTEXT://{server.address},SASL_PLAINTEXT://{address}"
    own = "listener.name.sasl_plaintext.oauthbearer.sasl"
    (server.folder / "extra.properties").write_text(f"""
        listeners={listeners},CONTROLLER://127.0.0.1:{server.port + 1}
        advertised.listeners={listeners}
        listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT
        sasl.enabled.mechanisms=OAUTHBEARER
        connections.max.reauth.ms=10000
        sasl.oauthbearer.jwks.endpoint.url={issuer.keys_url}
        sasl.oauthbearer.expected.audience={AUDIENCE}
        {own}.jaas.config={OAUTH}.OAuthBearerLoginModule required;
        {own}.server.callback.handler.class={OAUTH}.OAuthBearerValidatorCallbackHandler""")
    with server:
        yield address


def ksqldb_variables(issuer, secret=SECRET):
    login = f'{OAUTH}.OAuthBearerLoginModule required clientId="{CLIENT}" clientSecret="{secret}";'
    return {
        "KSQL_SECURITY_PROTOCOL": "SASL_PLAINTEXT",
        "KSQL_SASL_MECHANISM": "OAUTHBEARER",
        "KSQL_SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL": issuer.url,
        "KSQL_SASL_JAAS_CONFIG": login,
    }


def test_queries_and_tables_go_on_as_tokens_expire(tmp_path, issuer, broker):
    named = {
        "bootstrap.servers": broker,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "OAUTHBEARER",
        "sasl.oauthbearer.method": "oidc",
        "sasl.oauthbearer.token.endpoint.url": issuer.url,
        "sasl.oauthbearer.client.id": CLIENT,
        "sasl.oauthbearer.client.secret": SECRET,
    }
    settings = {f"kafka_cluster.east.{key}": value for key, value in named.items()}
    settings["bootstrap.servers"] = broker
    table = """(N Int64) ENGINE = HaKafka SETTINGS kafka_cluster = 'east', kafka_topic_list = 'DOUBLED',
        kafka_group_name = 'g', kafka_format = 'JSONEachRow', kafka_flush_interval_ms = 200"""
    with Node(tmp_path, settings, variables=ksqldb_variables(issuer)) as node:
        node.sql(f"""
            CREATE STREAM s (n INT) WITH (KAFKA_TOPIC='s', VALUE_FORMAT='JSON', PARTITIONS=1);
            CREATE STREAM doubled AS SELECT n * 2 AS n FROM s;
            CREATE TABLE feed {table};
            CREATE TABLE kept (N Int64) ENGINE = MergeTree ORDER BY N;
            CREATE MATERIALIZED VIEW keep TO kept AS SELECT N FROM feed;""")
        node.sql("INSERT INTO s VALUES (1);")
        eventually_equal(lambda: node.sql("SELECT * FROM kept"), [(2,)])
        # Every token so far has expired by then, and the broker has asked for new logins.
        expired = time.time() + issuer.seconds + 1
        eventually(lambda: time.time() > expired)
        node.sql("INSERT INTO s VALUES (2);")
        eventually_equal(lambda: node.sql("SELECT * FROM kept ORDER BY 1"), [(2,), (4,)])
        elsewhere = f'{{"sasl.oauthbearer.token.endpoint.url": "{issuer.keys_url}"}}'
        with pytest.raises(Denied, match="has set up OAuth"):
            node.sql(f"CREATE TABLE other {table}, extra_librdkafka_config = '{elsewhere}'")
    assert SECRET not in node.log
    assert not any(token in node.log for token in issuer.tokens)


def test_a_wrong_secret_is_reported_as_such(tmp_path, issuer, broker):
    node = Node(
        tmp_path, {"bootstrap.servers": broker}, variables=ksqldb_variables(issuer, "guess")
    )
    with pytest.raises(RuntimeError, match="invalid_client") as failure:
        node.start()
    assert "guess" not in str(failure.value)
