import pytest

from tailrace import __version__
from tests.support.doors import http


@pytest.fixture
def client(node):
    with http(node) as client:
        yield client


def test_the_node_describes_itself(node, client):
    info = client.get("/", follow_redirects=True).json()["KsqlServerInfo"]
    assert (info["serverStatus"], info["tailraceVersion"]) == ("RUNNING", __version__)
    clusters = {"kafka-cluster": info["kafkaClusterId"], "ksql-cluster": "default"}
    identity = {"scope": {"path": [], "clusters": clusters}, "id": ""}
    assert client.get("/v1/metadata").json() == {"version": info["version"], "clusterId": identity}
    assert client.get("/v1/metadata/id").json() == identity
    hosts = client.get("/clusterStatus").json()["clusterStatus"]
    assert {host: about["hostAlive"] for host, about in hosts.items()} == {
        node.url.removeprefix("http://"): True
    }
    health = client.get("/healthcheck").json()
    assert (health["isHealthy"], health["details"]["kafka"]) == (True, {"isHealthy": True})


def test_a_command_has_a_status(client, unique):
    name = unique()
    sql = f"CREATE STREAM {name} (a INT) WITH (KAFKA_TOPIC='{name}', FORMAT='JSON', PARTITIONS=1);"
    [entity] = client.post("/ksql", json={"ksql": sql}).json()
    assert (entity["@type"], entity["commandStatus"]["status"]) == ("currentStatus", "SUCCESS")
    assert client.get("/status").json()["commandStatuses"][entity["commandId"]] == "SUCCESS"
    assert client.get(f"/status/stream/{name}/create").json()["status"] == "SUCCESS"


def test_a_failed_script_reports_what_ran_before(client):
    error = client.post("/ksql", json={"ksql": "SHOW STREAMS; DESCRIBE nowhere;"}).json()
    assert error["statementText"] == "DESCRIBE nowhere;"
    assert [entity["@type"] for entity in error["entities"]] == ["streams"]


@pytest.mark.parametrize(("path", "code"), [("/x", 40400), ("/status/x", 40400), ("/query", 40500)])
def test_a_wrong_path_or_method_has_ksqldbs_error_shape(client, path, code):
    response = client.get(path)
    assert (response.status_code, response.json()["error_code"]) == (code // 100, code)


def test_a_property_can_be_checked(client):
    assert client.get("/is_valid_property/auto.offset.reset").json() is True
    refused = client.get("/is_valid_property/auto.ofset.reset")
    assert refused.status_code == 400
    assert "did you mean auto.offset.reset" in refused.json()["message"]


def test_a_request_waits_for_the_command_that_it_names(client, unique):
    name = unique()
    create = (
        f"CREATE STREAM {name} (a INT) WITH (KAFKA_TOPIC='{name}', FORMAT='JSON', PARTITIONS=1);"
    )
    number = client.post("/ksql", json={"ksql": create}).json()[0]["commandSequenceNumber"]
    for path, text in (("/ksql", f"DESCRIBE {name};"), ("/query", f"SELECT * FROM {name};")):
        asked = [{"ksql": text, "commandSequenceNumber": n} for n in (-1, number, number + 1)]
        assert [client.post(path, json=each).status_code for each in asked] == [200, 200, 503]
