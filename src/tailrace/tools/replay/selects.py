"""Answers a scenario's SELECTs with the cursors that serve HTTP, over embedded topics."""

from collections.abc import Sequence
from contextlib import closing
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

from tailrace.config.node import NodeSettings
from tailrace.config.queries import QuerySettings
from tailrace.formats.logical import to_logical
from tailrace.log import Log, open_log
from tailrace.plan.transient import Pull, Push
from tailrace.query.cursor import Cursor, Tombstone
from tailrace.query.queries import Queries
from tailrace.schema import Row
from tailrace.sources.starts import offset_reset
from tailrace.tools.replay.sandbox import Sandbox

_QUIET_SECONDS = 2.0
"""A push query that has not reached its limit ends after this long without a row."""


def answers(selects: Sequence[Push | Pull], sandbox: Sandbox) -> list[dict[str, Any]]:
    if not selects:
        return []
    with (
        TemporaryDirectory(prefix="tailrace-replay-") as name,
        closing(open_log(NodeSettings(data_dir=Path(name)))) as log,
        closing(
            Queries(QuerySettings(), log, sandbox.schemas, sandbox.functions, Path(name) / "views")
        ) as queries,
    ):
        for topic in sandbox.topics.values():
            log.create_topic(topic.name, topic.partitions)
        reset = offset_reset(sandbox.properties) or "earliest"
        early = {
            number: queries.push(select, reset)
            for number, select in enumerate(selects)
            if isinstance(select, Push) and reset == "latest"
        }
        _copy(sandbox, log)
        cursors = (
            early.get(number) or _opened(select, queries) for number, select in enumerate(selects)
        )
        return [{"query": _frames(cursor)} for cursor in cursors]


def _opened(select: Push | Pull, queries: Queries) -> Cursor:
    return queries.push(select, "earliest") if isinstance(select, Push) else queries.pull(select)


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
    ready = Event()
    cursor.watch(ready.set)
    with closing(cursor):
        while (rows := cursor.fetch()) is not None:
            frames += map(_frame, rows)
            if not rows and not ready.wait(_QUIET_SECONDS if cursor.endless else None):
                break
            if not rows:
                ready.clear()
    return frames + ([{"finalMessage": cursor.final_message}] if cursor.final_message else [])


def _frame(row: Row) -> dict[str, Any]:
    deleted = {"tombstone": True} if isinstance(row, Tombstone) else {}
    return {"row": {"columns": to_logical(row), **deleted}}
