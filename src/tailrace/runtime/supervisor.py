"""Runs a node's persistent queries in worker processes.

It only says which workers take part in a query. The consumer group shares the partitions out among
them, and among the workers of other nodes.
"""

import logging
import os
import shutil
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from tailrace.config import Config
from tailrace.errors import NotFound, TailraceError, Unavailable
from tailrace.log import Log, OffsetOutOfRange
from tailrace.runtime.queries import Query, group_of
from tailrace.runtime.tasks.backlog import Backlog
from tailrace.runtime.tasks.budget import create_usage_file
from tailrace.runtime.tasks.layout import state_folder
from tailrace.runtime.workers.handle import WorkerHandle
from tailrace.runtime.workers.messages import Run
from tailrace.status import NOT_READING, Status, combine

logger = logging.getLogger(__name__)

_ANSWER_SECONDS = 6
# Each worker's part in a query costs a consumer, with its threads, even when idle. So once every
# worker has this many queries, a new one gets a single worker until it falls this far behind.
_CROWDED = 4
_BEHIND_MESSAGES = 10_000


class Supervisor:
    """It is safe to share between threads, and starts a worker only when a query needs it."""

    def __init__(self, config: Config, log: Log) -> None:
        self._config = config
        self._log = log
        count = config.streaming.workers or _cores()
        self._usage = os.fdopen(create_usage_file(count), "rb")
        self._workers = [WorkerHandle(config, self._usage.fileno(), n) for n in range(count)]
        self._queries: dict[str, tuple[Query, list[WorkerHandle]]] = {}
        self._backlogs: dict[str, Backlog] = {}
        """Of the queries that have failed or are paused, whose workers cannot tell."""
        self._lock = threading.RLock()
        self._closing = threading.Event()
        self._watcher = threading.Thread(target=self._watch_lag, name="query-lag", daemon=True)

    def run(self, query: Query) -> None:
        """Starts a query without waiting, or replaces the one with its id.

        After a replacement, the old plan reads no more records on this node.
        """
        with self._lock:
            known = self._queries.get(query.id)
            workers = known[1] if known else self._first_workers(query)
            self._place(query, workers)
            if not self._watcher.ident:
                self._watcher.start()
        if known:
            _wait(workers, query.id, lambda status: True)

    def _place(self, query: Query, workers: list[WorkerHandle]) -> None:
        self._queries[query.id] = query, workers
        for slot, worker in enumerate(workers):
            worker.run(Run(query, slot))

    def _first_workers(self, query: Query) -> list[WorkerHandle]:
        freest = min(self._workers, key=_load)
        if _load(freest) < _CROWDED or self._spread_mark(query).exists():
            return self._spread(query, [freest])
        return [freest]

    def _spread(self, query: Query, workers: list[WorkerHandle]) -> list[WorkerHandle]:
        """Adds as many workers as the query's partitions can keep busy."""
        widest = max(stage.partitions for stage in query.plan.stages)
        others = sorted((worker for worker in self._workers if worker not in workers), key=_load)
        # After a crash the same members must return, or the group would wait for them.
        with suppress(OSError):
            self._spread_mark(query).mkdir(parents=True, exist_ok=True)
        return (workers + others)[: max(widest, len(workers))]

    def _spread_mark(self, query: Query) -> Path:
        return state_folder(self._config, query.id) / "spread"

    def _watch_lag(self) -> None:
        while not self._closing.wait(1):
            with self._lock:
                for query, workers in list(self._queries.values()):
                    status = workers[0].status(query.id)
                    behind = status.state == "RUNNING" and status.lag_messages > _BEHIND_MESSAGES
                    is_alone = len(workers) < len(self._workers)
                    if (
                        behind
                        and is_alone
                        and len(more := self._spread(query, workers)) > len(workers)
                    ):
                        self._place(query, more)
            self._measure_backlogs()

    def _measure_backlogs(self) -> None:
        known, queries = self._backlogs, dict(self._queries)
        self._backlogs = {
            id: known.get(id) or Backlog(self._log, group_of(self._config.node, id), queries[id][0])
            for id, status in self.statuses().items()
            if status.state in NOT_READING and id in queries
        }
        for backlog in self._backlogs.values():
            # While the brokers are away, the last measure stands.
            with suppress(TailraceError, OffsetOutOfRange):
                if not self._closing.is_set():
                    backlog.measure()

    def pause(self, query_id: str) -> None:
        """Returns once this node has committed and stopped reading, or after a few seconds."""
        workers = self._set_paused(query_id, True)
        _wait(workers, query_id, lambda status: not status or status.state != "RUNNING")

    def resume(self, query_id: str) -> None:
        workers = self._set_paused(query_id, False)
        _wait(workers, query_id, lambda status: not status or status.state != "PAUSED")

    def _set_paused(self, query_id: str, paused: bool) -> list[WorkerHandle]:
        with self._lock:
            if query_id not in self._queries:
                raise NotFound(f"query {query_id} is not running")
            query, workers = self._queries[query_id]
            self.run(replace(query, paused=paused))
            return workers

    def stop(self, query_id: str) -> None:
        """Commits and stops, keeping the state. It waits a few seconds at most."""
        with self._lock:
            _, workers = self._queries.pop(query_id, (None, []))
            for worker in workers:
                worker.stop(query_id)
        _wait(workers, query_id, lambda status: status is None)

    def drop(self, query_id: str) -> None:
        """Stops a query, and deletes its state, internal topics and group. Safe to repeat."""
        known = query_id in self._queries
        self.stop(query_id)
        # The folder goes last, so without it there is nothing left to do.
        folder = state_folder(self._config, query_id)
        if not known and not folder.exists():
            return
        group = group_of(self._config.node, query_id)
        for topic in self._log.topics():
            if topic.name.startswith(f"{group}-"):
                self._log.delete_topic(topic.name)
        try:
            self._log.delete_group(group)
        except Unavailable as error:
            # Another node is still in it, and the last one to leave will succeed.
            logger.info("%s", error)
        shutil.rmtree(folder, ignore_errors=True)

    def status(self, query_id: str) -> Status | None:
        if not (known := self._queries.get(query_id)):
            return None
        query, workers = known
        status = combine([worker.status(query_id) for worker in workers])
        if query.paused and status.state != "RUNNING":
            status.state = "PAUSED"
        backlog = self._backlogs.get(query_id)
        if status.state in NOT_READING and backlog and (lag := backlog.lag):
            status.lag_messages, status.lag_seconds = lag.messages, lag.seconds
        return status

    def statuses(self) -> dict[str, Status]:
        found = {query_id: self.status(query_id) for query_id in list(self._queries)}
        return {query_id: status for query_id, status in found.items() if status}

    def close(self) -> None:
        """Lets every query commit, and ends the workers."""
        self._closing.set()
        for worker in self._workers:
            worker.begin_closing()
        for worker in self._workers:
            worker.close()
        self._usage.close()
        if self._watcher.ident:
            self._watcher.join(1)


def _load(worker: WorkerHandle) -> int:
    return len(worker.wanted)


def _wait(
    workers: list[WorkerHandle], query_id: str, reached: Callable[[Status | None], bool]
) -> None:
    deadline = time.monotonic() + _ANSWER_SECONDS
    for worker in workers:
        worker.wait_until(query_id, reached, deadline)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
