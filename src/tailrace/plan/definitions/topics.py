"""Decides whether a source's topic must be created, and how."""

from tailrace.log.interface import Topic
from tailrace.log.names import MAX_PARTITIONS, is_legal
from tailrace.plan.context import Context
from tailrace.plan.definitions.options import Options
from tailrace.plan.outcome import NewTopic
from tailrace.schema import KeyWindow


def topic_for(
    name: str,
    options: Options,
    context: Context,
    *,
    is_table: bool,
    window: KeyWindow | None,
    like: Topic | None = None,
) -> tuple[int, tuple[NewTopic, ...]]:
    """Its number of partitions, and itself if it is new. `like` gives the defaults."""
    if not is_legal(name):
        raise options.error(
            "KAFKA_TOPIC",
            f"'{name}' cannot be a topic's name",
            "set KAFKA_TOPIC to at most 249 letters, digits, dots, dashes and underscores",
        )
    partitions = options.number("PARTITIONS", 1, MAX_PARTITIONS)
    replicas = options.number("REPLICAS", -1, 2**15 - 1)
    policy = _policy(options, is_table, window)
    retention = options.number("RETENTION_MS", -1, 2**63 - 1)
    if existing := context.topics.topic(name):
        if partitions not in (None, existing.partitions):
            raise options.error(
                "PARTITIONS",
                f"the topic {name} exists, with {existing.partitions} partitions",
                "leave PARTITIONS out",
            )
        return existing.partitions, ()
    if like:
        partitions = partitions or like.partitions
        if retention is None and policy != "compact":
            retention = context.topics.retention_ms(like.name)
    if partitions is None:
        raise options.error(
            "KAFKA_TOPIC", f"there is no topic {name}", "to create it, add PARTITIONS=1 to WITH"
        )
    wanted = replicas if replicas and replicas > 0 else None
    return partitions, (NewTopic(name, partitions, wanted, _config(policy, retention, window)),)


def _policy(options: Options, is_table: bool, window: KeyWindow | None) -> str:
    policy = ("compact,delete" if window else "compact") if is_table else "delete"
    # ksqlDB writes the policy into the statements that it shows, and people run those again.
    if (options.text("CLEANUP_POLICY") or policy).lower().replace(" ", "") != policy:
        raise options.error("CLEANUP_POLICY", f"this topic's cleanup policy is always {policy}")
    if "RETENTION_MS" in options and policy == "compact":
        raise options.error("RETENTION_MS", "a table that is not windowed keeps every key")
    return policy


def _config(policy: str, retention: int | None, window: KeyWindow | None) -> dict[str, str]:
    if window and window.retention_ms and retention != -1:
        retention = max(retention or 0, window.retention_ms)
    kept = {} if retention is None else {"retention.ms": str(retention)}
    return {"cleanup.policy": policy, **kept}
