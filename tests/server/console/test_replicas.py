"""An import on two replicas, as each of them shows it."""

from tests.support.doors import http
from tests.support.node import run_tailrace
from tests.support.replicas import all_show, service
from tests.support.waiting import eventually, eventually_equal


def get(node, path):
    with http(node) as client:
        return client.get(path)


def feed(node):
    return next(n for n in get(node, "/api/v1/pipeline").json()["nodes"] if n["kind"] == "consumer")


def test_both_replicas_get_the_table_and_show_one_leader(tmp_path_factory, kafka, zookeeper):
    with service(tmp_path_factory, kafka, zookeeper, "1a", "1b") as running:
        nodes, topic = list(running.nodes.values()), running.topic(2)
        running.send(topic, range(10))
        done = run_tailrace("import", topic, "--table", "numbers", "--url", nodes[0].url)
        assert "Loaded 10 messages" in done.stdout, done.stderr
        all_show(nodes, "SELECT count(), sum(n) FROM numbers", [(10, 45)])
        delay = 'tailrace_replica_delay_seconds{database="default",table="numbers"} 0.0'
        for node in nodes:
            eventually_equal(
                lambda n=node: sorted(s["leads"] for s in feed(n)["replicas"]), [False, True]
            )
            eventually(lambda n=node: delay in get(n, "/metrics").text)
        nodes[1].sql(feed(nodes[1])["actions"]["stop"])
        eventually_equal(lambda: [s["state"] for s in feed(nodes[0])["replicas"]], ["stopped"] * 2)
