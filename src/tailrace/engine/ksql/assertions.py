"""ASSERT TOPIC and ASSERT SCHEMA, with which a script waits for what it needs."""

import time
from collections.abc import Callable

from tailrace.engine.results import Answer
from tailrace.errors import LimitExceeded, Rejected
from tailrace.formats import Registry
from tailrace.log import Log
from tailrace.sql.statements import AssertSchema, AssertTopic

_DEFAULT_TIMEOUT_MS = 1000
_MAX_TIMEOUT_MS = 10 * 60 * 1000


def assert_topic(wanted: AssertTopic, log: Log) -> Answer:
    sizes = {each.name: str(each.value.value) for each in wanted.properties}
    if unknown := sizes.keys() - {"PARTITIONS", "REPLICAS"}:
        raise Rejected(f"ASSERT TOPIC checks PARTITIONS and REPLICAS, not {min(unknown)}")

    def fault() -> str | None:
        topic = log.topic(wanted.topic)
        if topic is None or not wanted.exists:
            return _existence(f"the topic '{wanted.topic}'", topic is not None, wanted.exists)
        for name, actual in (("PARTITIONS", topic.partitions), ("REPLICAS", topic.replicas)):
            if sizes.get(name, str(actual)) != str(actual):
                return f"the topic '{topic.name}' has {actual} {name.lower()}, not {sizes[name]}"
        return None

    _wait(fault, wanted.timeout_ms)
    fields = {"topicName": wanted.topic, "exists": wanted.exists}
    return Answer("assert_topic", fields, "The assertion holds.")


def assert_schema(wanted: AssertSchema, registry: Registry) -> Answer:
    def exists() -> bool:
        if wanted.subject is None:
            return wanted.id is not None and registry.by_id(wanted.id) is not None
        latest = registry.latest(wanted.subject)
        if latest is None or wanted.id is None:
            return latest is not None
        versions = (registry.version(wanted.subject, n) for n in range(latest.version, 0, -1))
        return any(version and version.id == wanted.id for version in versions)

    _wait(lambda: _existence("the schema", exists(), wanted.exists), wanted.timeout_ms)
    fields = {"subject": wanted.subject, "id": wanted.id, "exists": wanted.exists}
    return Answer("assert_schema", fields, "The assertion holds.")


def _existence(what: str, exists: bool, wanted: bool) -> str | None:
    return None if exists == wanted else f"{what} {'exists' if exists else 'does not exist'}"


def _wait(fault: Callable[[], str | None], timeout_ms: int | None) -> None:
    timeout_ms = _DEFAULT_TIMEOUT_MS if timeout_ms is None else timeout_ms
    if timeout_ms > _MAX_TIMEOUT_MS:
        raise LimitExceeded("an ASSERT may wait for 10 minutes at most")
    deadline = time.monotonic() + timeout_ms / 1000
    while (message := fault()) is not None:
        if time.monotonic() >= deadline:
            raise Rejected(message)
        time.sleep(0.1)
