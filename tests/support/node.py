"""A real `tailrace serve` process on free loopback ports."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import tailrace
from tests.support.waiting import DEADLINE, eventually

TAILRACE = str(Path(sys.executable).with_name("tailrace"))


def environment(**variables):
    """This process's environment, without any settings of the developer's own."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("TAILRACE_", "KSQL_"))}
    return kept | variables


def shifted_clock(hours):
    """The variables that set one node's wall clock off, but for chDB's and librdkafka's."""
    path = filter(None, [str(Path(__file__).with_name("clock")), os.environ.get("PYTHONPATH")])
    return {"PYTHONPATH": os.pathsep.join(path), "CLOCK_HOURS": str(hours)}


def run_tailrace(*arguments, input="", **variables):
    """Runs a command to its end, and returns the finished process."""
    return subprocess.run(
        [TAILRACE, *map(str, arguments)],
        input=input,
        capture_output=True,
        text=True,
        env=environment(**variables),
        timeout=3 * DEADLINE,
    )


class Node:
    """`with Node(folder, settings) as node`. It can be stopped or killed, and started again.

    `launcher` replaces the `tailrace` command, for a test that wraps the product's steps.
    """

    def __init__(self, folder, settings=None, *, launcher=(TAILRACE,), variables=None):
        self.folder = Path(folder)
        self.data_dir = self.folder / "data"
        defaults = {"data.dir": self.data_dir, "workers": 1, "ksql.port": 0, "clickhouse.port": 0}
        self.settings = defaults | (settings or {})
        self.launcher = launcher
        self.variables = variables or {}
        self.process = self.url = self.clickhouse_url = None

    @property
    def log(self):
        """What the latest process has printed."""
        return (self.folder / "node.log").read_text(errors="replace")

    def start(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        flags = [f"--set={key}={value}" for key, value in self.settings.items()]
        with (self.folder / "node.log").open("w") as log:
            self.process = subprocess.Popen(
                [*self.launcher, "serve", *flags],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment(**self.variables),
                start_new_session=True,
            )
        try:
            self.url, self.clickhouse_url = eventually(self._addresses, 2 * DEADLINE)
        except BaseException:
            self.kill()
            raise
        return self

    def connect(self, **options):
        return tailrace.connect(self.url, **options)

    def sql(self, text):
        """The rows of a script's last statement, in either dialect."""
        with self.connect() as connection:
            return connection.query(text).rows

    def stop(self):
        """Sends SIGTERM, and returns the exit status."""
        self.process.terminate()
        try:
            return self.process.wait(DEADLINE)
        finally:
            self.kill()

    def kill(self):
        """kill -9 of the node and all its workers."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def _addresses(self):
        if ready := re.search(r"ready: ksqlDB at (\S+), ClickHouse at (\S+)\n", self.log):
            return ready.groups()
        if self.process.poll() is not None:
            raise RuntimeError(f"the node ended with {self.process.returncode}:\n{self.log}")
        return None
