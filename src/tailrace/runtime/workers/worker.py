"""A worker process: one thread for each query, and the main thread to take the node's orders."""

import gc
import logging
import os
import signal
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from msgspec.structs import replace

from tailrace.log import open_log
from tailrace.runtime.tasks.budget import open_budgets
from tailrace.runtime.tasks.resources import Resources
from tailrace.runtime.tasks.runner import Runner
from tailrace.runtime.workers import messages
from tailrace.runtime.workers.messages import Run, Statuses, Stop

logger = logging.getLogger(__name__)

_REPORT_SECONDS = 1.0
_EXIT_SECONDS = 6
_STUCK_SECONDS = 60


class Worker:
    def __init__(self, connection: Connection, resources: Resources) -> None:
        self._connection = connection
        self._resources = resources
        self._runners: dict[str, Runner] = {}
        self._stopping: list[Runner] = []
        self._orders = 0
        self._lock = threading.RLock()

    def serve(self) -> None:
        """Returns when the node is gone, or when a query that was told to stop will not."""
        with suppress(EOFError, ConnectionError):
            while not self._is_stuck():
                if self._connection.poll(_REPORT_SECONDS):
                    self._obey(messages.decode_order(self._connection.recv_bytes()))
                if not self._connection.poll(0):
                    self._announce()

    def _obey(self, order: Run | Stop) -> None:
        with self._lock:
            match order:
                case Run():
                    self._run(order)
                case Stop():
                    self._stop(order.query_id)
            self._orders += 1

    def _run(self, order: Run) -> None:
        query = order.query
        last = self._runners.get(query.id)
        if last and not last.stopped_at and replace(last.query, paused=query.paused) == query:
            last.query = query
            return
        self._stop(query.id)
        runner = Runner(self._resources, query, order.slot, self._announce, after=last)
        runner.start()
        self._runners[query.id] = runner

    def _stop(self, query_id: str) -> None:
        if runner := self._runners.get(query_id):
            runner.stop()
            self._stopping.append(runner)

    def _is_stuck(self) -> bool:
        """A thread cannot be killed, so the way out of an endless function is a new process."""
        self._stopping = [runner for runner in self._stopping if not runner.finished]
        for runner in self._stopping:
            if runner.stopped_at and time.monotonic() - runner.stopped_at > _STUCK_SECONDS:
                logger.error("%s does not stop, so its worker ends", runner.query.id)
                return True
        return False

    def _announce(self) -> None:
        with self._lock, suppress(OSError):
            self._runners = {key: r for key, r in self._runners.items() if not r.finished}
            statuses = {key: runner.report.status for key, runner in self._runners.items()}
            self._connection.send_bytes(messages.encode(Statuses(self._orders, statuses)))

    def finish(self) -> None:
        """Lets every query commit and leave its group, and ends the process."""
        runners = list(self._runners.values())
        for runner in runners:
            runner.stop()
        deadline = time.monotonic() + _EXIT_SECONDS
        for runner in runners:
            runner.join(max(0, deadline - time.monotonic()))
        _exit(0)


def main(descriptor: int) -> None:
    # Ctrl-C reaches the whole process group, and it is for the node to stop its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.set_inheritable(descriptor, False)
    connection = Connection(descriptor)
    try:
        setup = messages.decode_setup(connection.recv_bytes())
    except (EOFError, ConnectionError):
        return
    logging.basicConfig(
        level=setup.log_level, format="%(asctime)s %(levelname)s worker %(process)d: %(message)s"
    )
    budgets = open_budgets(setup.config.streaming, setup.usage_file, setup.place)
    worker = Worker(connection, Resources(setup.config, open_log(setup.config.node), budgets))
    # Batches and caches are millions of containers without cycles, which collection would walk
    # again and again.
    gc.freeze()
    gc.set_threshold(200_000, 20, 100)

    # The handler does no more than this, since it may have interrupted a holder of the lock.
    def on_terminate(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        threading.Thread(target=worker.finish, name="finish").start()

    signal.signal(signal.SIGTERM, on_terminate)
    worker.serve()
    # Without a node there is no need to commit, and its successor is waiting for the state.
    _exit(1)


def _exit(status: int) -> None:
    """Skips the interpreter's shutdown, which would wait for librdkafka's threads."""
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(status)
