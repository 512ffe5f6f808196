"""One node for the console's tests, with a user of each kind, and calls to its API."""

import pytest

from tailrace.server.users import hash_password
from tests.support.doors import http
from tests.support.node import Node

PASSWORD = "correct horse"


class Api:
    def __init__(self, node, user="admin"):
        self.node = node
        self.user = user

    def request(self, path, body=None, **parameters):
        with http(self.node, auth=(self.user, PASSWORD)) as client:
            if body is None:
                return client.get(path, params=parameters)
            return client.post(path, json=body)

    def __call__(self, route, body=None, **parameters):
        response = self.request(f"/api/v1/{route}", body, **parameters)
        assert response.status_code == 200, response.text
        return response.json()

    def refusal(self, route, body=None, **parameters):
        response = self.request(f"/api/v1/{route}", body, **parameters)
        return response.status_code, response.json()["message"]

    def connect(self):
        return self.node.connect(user=self.user, password=PASSWORD)

    def sql(self, text):
        with self.connect() as connection:
            return connection.query(text).rows

    def produce(self, topic, values, keys=None, **options):
        with self.connect() as connection:
            connection.produce(topic, values, keys, **options)

    def spec(self, topic, **changes):
        return self("import/infer", {"topic": topic})["spec"] | changes

    def part(self, id):
        return next((node for node in self("pipeline")["nodes"] if node["id"] == id), {})


@pytest.fixture(scope="session")
def api(tmp_path_factory, kafka):
    hashed = hash_password(PASSWORD)
    settings = {"kafka_cluster.outside.bootstrap.servers": kafka}
    settings |= {
        "users.analyst.read": "shop.*, lab.open, lab.names, streams.sold, streams.prices_view",
        "users.loader.read": "shop.*",
        "users.loader.write": "shop.inbox, streams.sold",
    }
    roles = {"admin": "admin", "reader": "read-only", "analyst": "read-only", "loader": "writer"}
    for name, role in roles.items():
        settings |= {f"users.{name}.password": hashed, f"users.{name}.role": role}
    with Node(tmp_path_factory.mktemp("console"), settings) as node:
        yield Api(node)
