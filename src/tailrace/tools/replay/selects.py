"""Answers a scenario's SELECTs. Pull queries run as on a node, over embedded topics."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tailrace.config.node import NodeSettings
from tailrace.config.queries import QuerySettings
from tailrace.formats.logical import to_logical
from tailrace.log import Log, open_log
from tailrace.plan.transient import Push, Query
from tailrace.query.cursor import Cursor, Scan, Tombstone, client_rows
from tailrace.query.queries import Queries
from tailrace.schema import Row
from tailrace.tools.replay.sandbox import Sandbox


class _ReplayedPush(Scan):
    limit_message = "Limit Reached"


def answers(selects: Sequence[Query], sandbox: Sandbox) -> list[dict[str, Any]]:
    with ExitStack() as opened:
        queries, cursors = None, list[Cursor]()
        for select in selects:
            if isinstance(select, Push):
                rows = map(client_rows, sandbox.run("push", select.physical))
                cursors.append(_ReplayedPush("push", select.columns, rows, select.limit))
            else:
                queries = queries or opened.enter_context(queries_over(sandbox))
                cursors.append(queries.pull(select))
        return [{"query": _frames(cursor)} for cursor in cursors]


@contextmanager
def queries_over(sandbox: Sandbox) -> Iterator[Queries]:
    with (
        TemporaryDirectory(prefix="tailrace-replay-") as name,
        closing(open_log(NodeSettings(data_dir=Path(name)))) as log,
        closing(
            Queries(QuerySettings(), log, sandbox.schemas, sandbox.functions, Path(name))
        ) as queries,
    ):
        for topic in sandbox.topics.values():
            log.create_topic(topic.name, topic.partitions)
        _copy(sandbox, log)
        yield queries


def _copy(sandbox: Sandbox, log: Log) -> None:
    with closing(log.producer()) as producer:
        for (topic, partition), run in groupby(sandbox.records, key=lambda record: record[:2]):
            *_, timestamps, keys, values, headers = zip(*run, strict=True)
            producer.send(
                topic, values, keys, partition=partition, timestamps=timestamps, headers=headers
            )
        producer.flush()


def _frames(cursor: Cursor) -> list[dict[str, Any]]:
    frames: list[dict[str, Any]] = [{"header": {"schema": ", ".join(map(str, cursor.columns))}}]
    frames += map(_frame, cursor)
    return frames + ([{"finalMessage": cursor.final_message}] if cursor.final_message else [])


def _frame(row: Row) -> dict[str, Any]:
    deleted = {"tombstone": True} if isinstance(row, Tombstone) else {}
    return {"row": {"columns": to_logical(row), **deleted}}
