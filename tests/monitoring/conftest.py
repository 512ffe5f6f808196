from tests.support.engine import client, shared_client  # noqa: F401
