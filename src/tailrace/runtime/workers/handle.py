"""The node's hold on one worker: it starts the process, and replaces one that dies or hangs."""

import logging
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from tailrace.config import Config
from tailrace.runtime.workers import messages
from tailrace.runtime.workers.messages import Run, Setup, Statuses, Stop
from tailrace.status import Status

logger = logging.getLogger(__name__)

_SILENT_SECONDS = 60
_HEALTHY_SECONDS = 30
_MAX_RETRY_SECONDS = 10
_EXIT_SECONDS = 8


class WorkerHandle:
    def __init__(self, config: Config, usage_file: int, place: int) -> None:
        self._config = config
        self._usage_file, self._place = usage_file, place
        self.wanted: dict[str, Run] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._connection: Connection | None = None
        self._sending = threading.Lock()
        self._sent = 0
        self._latest = Statuses(0, {})
        self._death: Status | None = None
        self._news = threading.Condition()
        self._closing = threading.Event()
        self._keeper = threading.Thread(target=self._keep_alive, name="worker", daemon=True)

    def run(self, order: Run) -> None:
        with self._sending:
            self.wanted[order.query.id] = order
            self._send(order)
            if not self._keeper.ident:
                self._keeper.start()

    def stop(self, query_id: str) -> None:
        with self._sending:
            if self.wanted.pop(query_id, None):
                self._send(Stop(query_id))

    def _send(self, order: Run | Stop) -> None:
        # If the worker is dead, its successor will be told everything that is wanted.
        if self._connection:
            self._sent += 1
            with suppress(OSError):
                self._connection.send_bytes(messages.encode(order))

    def status(self, query_id: str) -> Status:
        return self._latest.queries.get(query_id) or self._death or Status()

    def wait_until(
        self, query_id: str, reached: Callable[[Status | None], bool], deadline: float
    ) -> None:
        """Waits for the worker to act on the orders so far. None stands for a query that ended."""
        sent = self._sent

        def has_answered() -> bool:
            latest = self._latest
            return not self._connection or (
                latest.orders >= sent and reached(latest.queries.get(query_id))
            )

        with self._news:
            self._news.wait_for(has_answered, deadline - time.monotonic())

    def _keep_alive(self) -> None:
        deaths = 0
        while not self._closing.is_set():
            began = time.monotonic()
            try:
                cause = self._live_once()
            except OSError as error:
                cause = f"could not be started: {error}"
            if self._closing.is_set():
                return
            deaths = 1 if time.monotonic() - began > _HEALTHY_SECONDS else deaths + 1
            logger.error("a worker %s, and will be started again", cause)
            self._death = Status(
                state="ERROR",
                error=f"its worker process {cause}",
                error_time_ms=time.time_ns() // 1_000_000,
                failures=1,
            )
            self._closing.wait(min(_MAX_RETRY_SECONDS, 0.05 * 2 ** min(deaths, 10)))

    def _live_once(self) -> str:
        """Runs one process to its end, and says how that came."""
        ours, theirs = socket.socketpair()
        with theirs, Connection(ours.detach()) as connection:
            # -P keeps the working directory from shadowing modules.
            command = [sys.executable, "-P", "-m", __package__, str(theirs.fileno())]
            process = self._process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno(), self._usage_file]
            )
            theirs.close()
            # Orders go from another thread, or each side could wait for the other to read.
            briefing = threading.Thread(target=self._brief, args=[connection], daemon=True)
            briefing.start()
            answers = self._listen(connection)
            with suppress(subprocess.TimeoutExpired):
                process.wait(1 if answers else 0)
            process.kill()
            code = process.wait()
            briefing.join()
            with self._sending, self._news:
                self._connection, self._latest = None, Statuses(0, {})
                self._news.notify_all()
        if not answers:
            return f"was silent for {_SILENT_SECONDS} s"
        return f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"

    def _brief(self, connection: Connection) -> None:
        level = logging.getLogger("tailrace").getEffectiveLevel()
        setup = Setup(self._config, level, self._usage_file, self._place)
        with self._sending, suppress(OSError):
            if self._closing.is_set():
                self._terminate()
                return
            connection.send_bytes(messages.encode(setup))
            self._connection, self._sent = connection, 0
            for order in self.wanted.values():
                self._send(order)

    def _listen(self, connection: Connection) -> bool:
        """False if the worker fell silent, and True if it ended."""
        # Seconds are counted one by one, so that a pause of the whole node is not silence.
        silent = 0
        while silent < _SILENT_SECONDS:
            try:
                if not connection.poll(1):
                    silent += 1
                    continue
                latest = messages.decode_statuses(connection.recv_bytes())
            except (EOFError, OSError):
                return True
            with self._news:
                self._latest, self._death, silent = latest, None, 0
                self._news.notify_all()
        return False

    def begin_closing(self) -> None:
        self._closing.set()
        self._terminate()

    def _terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def close(self) -> None:
        if not self._keeper.ident:
            return
        self._keeper.join(_EXIT_SECONDS)
        if self._process:
            self._process.kill()
        self._keeper.join()
