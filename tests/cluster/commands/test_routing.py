"""ON CLUSTER on two shards with no ZooKeeper: one order, once on each node, and no silent failure."""

import httpx
import pytest

from tailrace.errors import TailraceError
from tests.support import traps
from tests.support.replicas import column, rows, service, together
from tests.support.topics import values
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def shards(tmp_path_factory, kafka):
    with service(tmp_path_factory, kafka, "", "1a", "2a") as running:
        yield running


@pytest.fixture
def pair(shards):
    return shards.nodes["1a"], shards.nodes["2a"]


def test_a_statement_on_the_clickhouse_port_runs_everywhere_with_each_nodes_macros(pair):
    create = "CREATE TABLE {name:Identifier} ON CLUSTER default (n UInt8) ENGINE = HaMergeTree('/t/{shard}', '{replica}') ORDER BY n"
    httpx.post(
        pair[0].clickhouse_url, params={"param_name": "spread"}, content=create
    ).raise_for_status()
    for number, node in enumerate(pair, 1):
        assert column(node, "INSERT INTO spread VALUES (1); SELECT count() FROM spread") == [1]
        assert column(node, "SELECT zookeeper_path FROM system.replicas") == [f"/t/{number}"]


def test_conflicting_statements_give_one_winner_and_one_error(pair):
    def create(node, type):
        try:
            node.sql(f"CREATE TABLE contested ON CLUSTER default (n {type}) ENGINE = Log")
        except TailraceError as error:
            return "exists" if "already exists" in str(error) else str(error)
        return type

    outcomes = together(lambda: create(pair[0], "Int8"), lambda: create(pair[1], "String"))
    assert outcomes in (["Int8", "exists"], ["exists", "String"])
    types = [
        column(node, "SELECT type FROM system.columns WHERE table = 'contested'") for node in pair
    ]
    assert types == [[min(outcomes)]] * 2


def test_a_failure_on_one_node_is_reported_and_stays_on_show(pair):
    one, two = pair
    two.sql("CREATE TABLE taken (n Int8) ENGINE = Log")
    create = "CREATE TABLE taken ON CLUSTER default (s String) ENGINE = Log"
    with pytest.raises(TailraceError, match="already exists"):
        two.sql(create)
    with pytest.raises(TailraceError, match=r"failed on replica a of shard 2: .* already exists"):
        one.sql(create)
    queue = "SELECT shard_num, status FROM system.distributed_ddl_queue WHERE query LIKE '%taken%' ORDER BY entry, shard_num"
    assert rows(one, queue) == [(1, "Refused"), (2, "Refused"), (1, "Finished"), (2, "Failed")]


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("kafka_sasl_password = 'hunter2'", "the secret in kafka_sasl_password"),
        (
            """extra_librdkafka_config = '{"sasl.password": "hunter2"}'""",
            "the secret in extra_librdkafka_config",
        ),
        ("kafka_partition_num = '-1'", "cannot share a consumer group"),
    ],
)
def test_secrets_and_groups_that_shards_cannot_share_never_reach_the_command_topic(
    shards, pair, setting, cause
):
    topic = f"_tailrace-{pair[0].settings['ksql.service.id']}-commands"
    before = values(shards.log, topic)
    with pytest.raises(TailraceError, match=cause):
        pair[0].sql(f"""CREATE TABLE private ON CLUSTER default (n Int8) ENGINE = HaKafka
            SETTINGS kafka_topic_list = 't', kafka_group_name = 'g', kafka_format = 'CSV', {setting}""")
    assert values(shards.log, topic) == before


@pytest.mark.parametrize(
    "moment", [pytest.param("before statement", marks=pytest.mark.soak), "after statement"]
)
def test_a_node_that_dies_in_a_command_runs_it_once(pair, moment):
    one, two = pair
    name = moment.split()[0]
    one.sql(
        f"CREATE TABLE {name} ON CLUSTER default (k Int8, n Int8) ENGINE = MergeTree ORDER BY k"
    )
    two.sql(f"INSERT INTO {name} VALUES (0, 0)")
    traps.arm(two, moment)

    def restart():
        eventually(lambda: two.process.poll() is not None)
        two.start()

    add = f"ALTER TABLE {name} ON CLUSTER default UPDATE n = n + 1 WHERE 1 SETTINGS mutations_sync = 1"
    together(lambda: one.sql(add), restart)
    assert column(two, f"SELECT n FROM {name}") == [1]


def test_a_new_node_replays_both_dialects_in_their_order(shards, pair):
    topic = shards.topic()
    stream = f"CREATE STREAM numbers ({{}}) WITH (KAFKA_TOPIC = '{topic}', VALUE_FORMAT = 'JSON')"
    view = "CREATE MATERIALIZED VIEW copying ON CLUSTER default TO copied AS SELECT {} AS n FROM streams.numbers"
    pair[0].sql(f"""
        CREATE TABLE copied ON CLUSTER default (n Int32) ENGINE = MergeTree ORDER BY n;
        {stream.format("old INT")}; {view.format("old")};
        DROP VIEW copying ON CLUSTER default; DROP STREAM numbers;
        {stream.format("n INT")}; {view.format("n")};
        SYSTEM STOP CONSUME ON CLUSTER default copying""")
    shards.send(topic, [7])
    [new] = shards.start("3a")
    assert (
        column(
            new,
            "SELECT entry FROM system.distributed_ddl_queue WHERE shard_num = 3 AND status = 'Failed'",
        )
        == []
    )
    assert column(new, "SELECT consumer_switch FROM system.kafka_tables") == ["OFF"]
    new.sql("SYSTEM START CONSUME copying")
    eventually(lambda: column(new, "SELECT n FROM copied") == [7])
