"""What a topic's settings say that its brokers will refuse."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from tailrace.log.interface import MAX_RECORD_BYTES

# For the header of a batch, and the framing of its first record.
_FRAMING_BYTES = 200


@dataclass(frozen=True)
class Limits:
    batch_bytes: int = MAX_RECORD_BYTES
    """A batch, or a record alone, is sure to fit up to this size. Compression may fit more."""
    needs_keys: bool = False
    before_ms: float = math.inf
    after_ms: float = math.inf
    """How far a message's time may be from the broker's clock."""

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> Self:
        size = int(settings.get("max.message.bytes", MAX_RECORD_BYTES + _FRAMING_BYTES))
        keeps_times = settings.get("message.timestamp.type") != "LogAppendTime"
        times = [settings.get(f"message.timestamp.{side}.max.ms") for side in ("before", "after")]
        return cls(
            max(size - _FRAMING_BYTES, 1),
            "compact" in settings.get("cleanup.policy", ""),
            *(float(limit) if limit and keeps_times else math.inf for limit in times),
        )

    @property
    def producer_options(self) -> dict[str, str]:
        """`max.message.bytes` limits a whole batch."""
        return {"batch.size": str(min(self.batch_bytes, MAX_RECORD_BYTES))}

    def refusal(self, key: bytes | None, timestamp: int, now: int) -> str | None:
        if key is None and self.needs_keys:
            return "it is compacted, and the key is null"
        if now - timestamp > self.before_ms:
            return f"the time {timestamp} is past its message.timestamp.before.max.ms"
        if timestamp - now > self.after_ms:
            return f"the time {timestamp} is past its message.timestamp.after.max.ms"
        return None
