"""`system.expression_failures`: why the expressions of persistent queries have given NULL."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime

from tailrace.status import Status

FAILURE_COLUMNS = {
    "query_id": "String",
    "expression": "String",
    "failures": "UInt64",
    "last_time": "DateTime64(3)",
    "last_reason": "String",
}


def failure_rows(statuses: Mapping[str, Status]) -> Iterator[Sequence[object]]:
    for id, status in statuses.items():
        for each in status.failed_expressions:
            moment = datetime.fromtimestamp(each.time_ms / 1000, UTC)
            yield id, each.expression, each.count, moment, each.reason
