"""Tailrace as `tailrace serve` runs it."""

import re
import sys
import time
from pathlib import Path
from typing import Any

import tailrace
from bench.broker import Topics
from bench.peers import install
from bench.processes import Processes


class Node:
    """With `commit`, it runs that commit of this repository in place of the working tree."""

    def __init__(
        self, processes: Processes, topics: Topics, *flags: str, commit: str | None = None
    ) -> None:
        python = install.tailrace(commit) if commit else Path(sys.executable)
        command = [python.with_name("tailrace"), "serve", "--data-dir", "data"]
        command += ["--bootstrap-servers", topics.brokers, "--service-id", topics.prefix]
        processes.start([*command, *flags, "--ksql-port", "0", "--clickhouse-port", "0"])
        while not (ready := re.search(r"ready: ksqlDB at (\S+),", processes.log)):
            processes.check()
            time.sleep(0.01)
        self.url = ready[1]
        self._connection = tailrace.connect(self.url)

    def sql(self, script: str) -> list[Any]:
        return list(self._connection.query(script).rows)
