"""The status of anything that runs: a persistent query, a feed into tables, or a table's replica.

Each worker or node reports its own part, and `combine` adds parts up.
"""

from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from msgspec import Struct
from msgspec.structs import replace

State = Literal["STANDBY", "STOPPED", "PAUSED", "RUNNING", "RESTORING", "STARTING", "ERROR"]
"""Of several parts, the one whose state comes last here speaks for the whole."""

NOT_READING: tuple[State, ...] = ("PAUSED", "ERROR")
"""In these states, a node gives the lag of a whole query and not of its own part."""
MAX_FAILED_EXPRESSIONS = 20


class FailedExpression(Struct, frozen=True):
    """An expression that has failed, and so given NULL. The reason and the time are the latest."""

    expression: str
    count: int
    reason: str
    time_ms: int


class StageStatus(Struct, frozen=True):
    """One stage of a query's physical plan."""

    read: int = 0
    """Messages, if it reads a source."""
    rows: int = 0
    """Those that it has passed to the next stage, or to the result."""
    state_bytes: int = 0


class Status(Struct, kw_only=True):
    """Counts are of committed work, since the process that does it started."""

    state: State = "STARTING"
    error: str | None = None
    """The last one. A query keeps it after it has recovered."""
    error_time_ms: int = 0
    failures: int = 0
    tasks: int = 0
    records_in: int = 0
    records_out: int = 0
    dead_letters: int = 0
    late_records: int = 0
    expression_failures: int = 0
    failed_expressions: tuple[FailedExpression, ...] = ()
    """A sample of those failures."""
    lag_messages: int = 0
    lag_seconds: float = 0.0
    commits: int = 0
    commit_seconds: float = 0.0
    last_commit_ms: int = 0
    state_bytes: int = 0
    stages: dict[str, StageStatus] = {}
    """By their ids."""
    watermark_ms: int | None = None
    """None in a part that has no watermark, such as one that reads only tables."""
    watermark_held_by: str = ""
    """The partition that holds the watermark back, as `orders[2]`. Empty if none does."""


def combine(parts: Sequence[Status]) -> Status:
    """The status of the whole, from those of its parts."""
    if not parts:
        return Status()
    latest = max(parts, key=lambda part: (part.error_time_ms, part.error is not None))
    slowest = min(
        (part for part in parts if part.watermark_ms is not None),
        key=lambda part: (part.watermark_ms, not part.watermark_held_by),
        default=None,
    )
    return Status(
        state=max((part.state for part in parts), key=get_args(State).index),
        error=latest.error,
        error_time_ms=latest.error_time_ms,
        failures=sum(part.failures for part in parts),
        tasks=sum(part.tasks for part in parts),
        records_in=sum(part.records_in for part in parts),
        records_out=sum(part.records_out for part in parts),
        dead_letters=sum(part.dead_letters for part in parts),
        late_records=sum(part.late_records for part in parts),
        expression_failures=sum(part.expression_failures for part in parts),
        failed_expressions=sample(each for part in parts for each in part.failed_expressions),
        lag_messages=sum(part.lag_messages for part in parts),
        lag_seconds=max(part.lag_seconds for part in parts),
        commits=sum(part.commits for part in parts),
        commit_seconds=sum(part.commit_seconds for part in parts),
        last_commit_ms=max(part.last_commit_ms for part in parts),
        state_bytes=sum(part.state_bytes for part in parts),
        stages=by_stage(each for part in parts for each in part.stages.items()),
        watermark_ms=slowest.watermark_ms if slowest else None,
        watermark_held_by=slowest.watermark_held_by if slowest else "",
    )


def by_stage(parts: Iterable[tuple[str, StageStatus]]) -> dict[str, StageStatus]:
    """Adds up the parts of each stage."""
    totals: dict[str, StageStatus] = {}
    for id, part in parts:
        total = totals.get(id, StageStatus())
        totals[id] = StageStatus(
            total.read + part.read, total.rows + part.rows, total.state_bytes + part.state_bytes
        )
    return totals


def sample(failures: Iterable[FailedExpression]) -> tuple[FailedExpression, ...]:
    """One for each of the expressions that failed last, with its counts added up."""
    latest: dict[str, FailedExpression] = {}
    for each in sorted(failures, key=lambda each: each.time_ms):
        earlier = latest.pop(each.expression, None)
        latest[each.expression] = replace(
            each, count=each.count + (earlier.count if earlier else 0)
        )
    return tuple(latest.values())[-MAX_FAILED_EXPRESSIONS:]
