"""Rights hold where other nodes answer or write, on a cluster whose ZooKeeper has a login."""

import pytest

from tailrace.errors import Denied
from tailrace.server.users import hash_password
from tests.support.console import PASSWORD, Api
from tests.support.replicas import service, together
from tests.support.waiting import eventually_equal

pytestmark = pytest.mark.soak

SETUP = """
    CREATE TABLE part ON CLUSTER default (n Int32) ENGINE = HaMergeTree ORDER BY n;
    CREATE TABLE whole ON CLUSTER default AS part ENGINE = Distributed(default, default, part, n);
    CREATE TABLE pay ON CLUSTER default (n Int32) ENGINE = HaMergeTree ORDER BY n;
    CREATE TABLE all_pay ON CLUSTER default AS pay ENGINE = Distributed(default, default, pay, n);
    CREATE TABLE notes ON CLUSTER default (n Int32) ENGINE = HaUniqueMergeTree ORDER BY n UNIQUE KEY n;
    CREATE TABLE open (id INT PRIMARY KEY, n INT) WITH (KAFKA_TOPIC='{0}', FORMAT='JSON', PARTITIONS=4);
    CREATE TABLE closed (id INT PRIMARY KEY, n INT) WITH (KAFKA_TOPIC='{1}', FORMAT='JSON', PARTITIONS=4);
    INSERT INTO open VALUES {2}; INSERT INTO closed VALUES {2};"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, kafka, zookeeper):
    folder = tmp_path_factory.mktemp("files")
    (folder / "n.csv").write_text("1\n")
    settings = {
        "cluster.zookeeper.login": "tailrace:secret",
        "clickhouse.allow.folders": folder,
        "users.admin.role": "admin",
        "users.clerk.role": "writer",
        "users.clerk.read": "streams.open",
        "users.clerk.write": "default.whole, default.notes",
    }
    settings |= dict.fromkeys(
        ("users.admin.password", "users.clerk.password"), hash_password(PASSWORD)
    )
    with service(tmp_path_factory, kafka, zookeeper) as running:
        nodes = [running.node(name) for name in ("1a", "2a")]
        for node in nodes:
            node.settings |= settings
        together(*(node.start for node in nodes))
        rows = ", ".join(f"({id}, {id})" for id in range(8))
        Api(nodes[0]).sql(SETUP.format(running.unique("open"), running.unique("closed"), rows))
        yield running


@pytest.fixture(params=["1a", "2a"])
def clerk(request, cluster):
    return Api(cluster.nodes[request.param], "clerk")


def test_the_right_to_a_distributed_table_is_enough_to_read_and_write_it(cluster):
    one, two = (Api(node, "clerk") for node in cluster.nodes.values())
    one.sql("INSERT INTO whole VALUES (1), (2), (3)")
    eventually_equal(lambda: two.sql("SELECT sum(n), uniq(_shard_num) FROM whole"), [(6, 2)])
    one.sql("INSERT INTO notes VALUES (1), (2); DELETE FROM notes ON CLUSTER default WHERE n = 1")
    eventually_equal(lambda: one.sql("SELECT n FROM notes"), [(2,)])


def test_a_lookup_is_checked_whichever_node_has_the_key(clerk):
    for id in range(8):
        assert clerk.sql(f"SELECT n FROM open WHERE id = {id};") == [(id,)]
        assert Api(clerk.node).sql(f"SELECT n FROM closed WHERE id = {id};") == [(id,)]
        with pytest.raises(Denied):
            clerk.sql(f"SELECT n FROM closed WHERE id = {id};")


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT * FROM part",
        "SELECT * FROM all_pay",
        "SELECT count() FROM whole WHERE n IN pay",
        "INSERT INTO all_pay VALUES (1)",
        "DELETE FROM pay ON CLUSTER default WHERE 1",
        "DELETE FROM notes ON CLUSTER default WHERE n IN (SELECT n FROM pay)",
        "SELECT * FROM file('n.csv')",
        "SELECT file('n.csv')",
        "INSERT INTO notes FROM INFILE 'n.csv'",
        "INSERT INTO FUNCTION file('out.csv') SELECT 1",
        "SELECT * FROM notes INTO OUTFILE 'out.csv'",
    ],
)
def test_no_other_table_or_file_is_reached(clerk, sql):
    with pytest.raises(Denied, match=r"no right|may read everything|readonly"):
        clerk.sql(sql)


def test_a_new_node_with_the_wrong_login_says_so(cluster):
    stranger = cluster.node("3a")
    stranger.settings["cluster.zookeeper.login"] = "tailrace:guess"
    with pytest.raises(RuntimeError, match=r"ZooKeeper at \S+ refuses the login"):
        stranger.start()
