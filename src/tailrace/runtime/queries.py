"""A persistent query as the engine hands it over."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace

from msgspec import Struct

from tailrace.config import Config
from tailrace.config.node import NodeSettings
from tailrace.config.streaming import StreamingSettings
from tailrace.errors import Rejected
from tailrace.log import Log, Topic
from tailrace.plan.changes import Rebuild
from tailrace.plan.physical.stages import PhysicalPlan
from tailrace.sources.starts import Start

INTERNAL_RECORD_BYTES = 8 << 20
"""The largest record in an internal topic, which is the most that hosted Kafka commonly allows."""
WHOLE_BYTES = INTERNAL_RECORD_BYTES - 1024
"""What fits such a record, with Kafka's framing. More goes in pieces of `PIECE_BYTES`."""
PIECE_BYTES = 1 << 20

_OVERRIDES = {
    "commit.interval.ms": "commit_interval_ms",
    "cache.max.bytes.buffering": "buffering_bytes",
    "statestore.cache.max.bytes": "buffering_bytes",
}
_PLAIN_ID = re.compile(r"[A-Z0-9_]{1,100}")


class Query(Struct, frozen=True, kw_only=True):
    id: str
    plan: PhysicalPlan
    starts: tuple[Start, ...] = ()
    properties: dict[str, str] = {}
    paused: bool = False
    rebuild: Rebuild | None = None


def settings_for(defaults: StreamingSettings, properties: Mapping[str, str]) -> StreamingSettings:
    """The node's settings, with what SET changed for one query. Refuses a value it cannot use."""
    changed = {}
    for key, text in properties.items():
        if field := _OVERRIDES.get(key.lower().removeprefix("ksql.streams.")):
            if not re.fullmatch(r"[0-9]{1,18}", text.strip()):
                raise Rejected(f"{key} must be a whole number, not {text!r}")
            changed[field] = int(text)
    return replace(defaults, **changed)


def safe_name(query_id: str) -> str:
    """The id as it stands in the names of topics and folders. It never holds a '-'."""
    if _PLAIN_ID.fullmatch(query_id):
        return query_id
    digest = hashlib.sha256(query_id.encode(errors="replace")).hexdigest()[:16]
    return f"{re.sub(r'[^A-Za-z0-9]', '_', query_id)[:80]}_h{digest}"


def group_of(node: NodeSettings, query_id: str) -> str:
    """The query's consumer group. Its internal topics have this name and a '-' before theirs."""
    return node.internal(f"query-{safe_name(query_id)}")


def create_dead_letter_topic(log: Log, config: Config) -> Topic:
    return log.create_topic(
        config.node.internal("dead-letters"),
        1,
        replicas=config.streaming.replication_factor or None,
        config={"max.message.bytes": str(INTERNAL_RECORD_BYTES)},
    )
