from dataclasses import fields
from pathlib import Path

import pytest

from tailrace.config import Config
from tailrace.config.declared import as_text, declared
from tailrace.config.loading import assignments, listing, load
from tailrace.errors import ConfigError


@pytest.fixture
def toml(tmp_path):
    def write(text, encoding="utf-8"):
        path = tmp_path / "tailrace.toml"
        path.write_text(text, encoding=encoding)
        return path

    return write


def test_nothing_given_means_the_defaults():
    assert load() == Config()


def test_no_two_settings_share_a_key():
    config = Config()
    count = sum(len(fields(getattr(config, section.name))) for section in fields(config))
    assert len(declared()) == count


@pytest.mark.parametrize("prefix", ["TAILRACE_", "KSQL_"])
def test_every_setting_reads_its_default_back_from_the_environment(prefix, caplog):
    variables = {
        prefix + key.upper().replace(".", "_").replace("-", "_"): as_text(setting.default)
        for key, setting in declared().items()
        if not setting.is_family
    }
    assert load(environment=variables) == Config()
    assert caplog.messages == []


def test_flags_override_the_environment_which_overrides_the_file(toml):
    file = toml("workers = 1\nshard = 1\nreplica = 'file'\nzookeeper = 'file'")
    variables = {"KSQL_WORKERS": "2", "KSQL_SHARD": "2", "KSQL_REPLICA": "ksql"}
    variables |= {"TAILRACE_WORKERS": "3", "TAILRACE_SHARD": "3"}
    config = load({"workers": "4"}, file=file, environment=variables)
    node = config.node
    assert (config.streaming.workers, node.shard) == (4, 3)
    assert (node.replica, node.zookeeper) == ("ksql", "file")


def test_a_file_may_use_tables_dotted_keys_arrays_and_a_byte_order_mark(toml):
    text = """
        data.dir = "/srv/data"
        "bootstrap.servers" = ["a:9092", "b:9092"]
        [allow]
        hosts = ["one", "two"]
        anonymous = true
        [kafka]
        security.protocol = "SSL"
        enable.idempotence = true
    """
    config = load(file=toml(text, "utf-8-sig"))
    assert config.node.data_dir == Path("/srv/data")
    assert config.node.bootstrap_servers == "a:9092,b:9092"
    assert (config.server.allowed_hosts, config.server.allow_anonymous) == (("one", "two"), True)
    assert config.node.kafka == {"security.protocol": "SSL", "enable.idempotence": "true"}


def test_a_ksqldb_containers_environment_carries_over(caplog):
    config = load(
        environment={
            "KSQL_LISTENERS": "http://127.0.0.1:9088",
            "KSQL_BOOTSTRAP_SERVERS": "broker:9092",
            "KSQL_KSQL_SERVICE_ID": "shop",
            "KSQL_SECURITY_PROTOCOL": "SASL_SSL",
            "KSQL_SASL_JAAS_CONFIG": 'PlainLoginModule required username="u" password="p\'s";',
            "KSQL_GC_LOG_OPTS": "-Xlog:gc",
            "KSQL_HEAP_OPTS": "-Xmx1g",
            "TAILRACE_MACROS_DATA__CENTRE": "west",
            "TAILRACE_URL": "for the shell",
        }
    )
    assert (config.server.host, config.server.ksql_port) == ("127.0.0.1", 9088)
    assert (config.node.bootstrap_servers, config.node.service_id) == ("broker:9092", "shop")
    assert config.node.kafka == {
        "security.protocol": "SASL_SSL",
        "sasl.username": "u",
        "sasl.password": "p's",
    }
    assert config.node.macros == {"data_centre": "west"}
    assert caplog.messages == ["ignoring KSQL_GC_LOG_OPTS, KSQL_HEAP_OPTS: Tailrace runs no JVM"]


def test_an_unknown_variable_gets_a_notice_with_the_nearest_name(caplog):
    assert load(environment={"TAILRACE_WORKRS": "2"}) == Config()
    assert "TAILRACE_WORKRS (did you mean TAILRACE_WORKERS?)" in caplog.text


@pytest.mark.parametrize(
    ("pair", "message"),
    [
        ("workrs=2", "there is no setting workrs\nhint: did you mean workers?"),
        ("kafka=x", "there is no setting kafka\nhint: its members are called kafka.<name>"),
        ("workers=two", "workers must be a whole number, not 'two'"),
        ("workers=1.5", "workers must be a whole number, not '1.5'"),
        ("workers=-1", "workers must be at least 0, not '-1'"),
        ("allow.anonymous=maybe", "allow.anonymous must be true or false, not 'maybe'"),
        ("log.level=loud", "log.level must be one of debug, info, warning, error, not 'loud'"),
        ("data.dir=", "data.dir must be a path, not ''"),
        ("workers", "--set takes KEY=VALUE, not 'workers'"),
    ],
)
def test_a_bad_setting_is_named(pair, message):
    with pytest.raises(ConfigError) as raised:
        load(assignments([pair]))
    assert str(raised.value) == message


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("workers = ", "utf-8", "tailrace.toml is not valid TOML"),
        ("workers = 1", "utf-16", "tailrace.toml is not UTF-8 text"),
        ("workers = true", "utf-8", r"workers \(in .*tailrace.toml\) must be a whole number"),
    ],
)
def test_a_bad_file_is_named(toml, text, encoding, message):
    with pytest.raises(ConfigError, match=message):
        load(file=toml(text, encoding))


def test_a_listing_masks_secrets():
    listed = listing(load({"kafka.sasl.password": "s3cret", "ksql.schema.registry.url": "s3cret"}))
    assert (listed["kafka.sasl.password"], listed["ksql.schema.registry.url"]) == (
        "[hidden]",
        "[hidden]",
    )
    assert listed["ksql.port"] == "8088"
    assert "s3cret" not in str(listed)
