"""Tailrace as `tailrace serve` runs it."""

import re
import sys
import time
from pathlib import Path
from typing import Any

import tailrace
from bench.broker import Topics
from bench.processes import Processes


class Node:
    def __init__(self, processes: Processes, topics: Topics, *flags: str) -> None:
        command = [Path(sys.executable).with_name("tailrace"), "serve", "--data-dir", "data"]
        command += ["--bootstrap-servers", topics.brokers, "--service-id", topics.prefix]
        processes.start([*command, *flags, "--ksql-port", "0", "--clickhouse-port", "0"])
        while not (ready := re.search(r"ready: ksqlDB at (\S+),", processes.log)):
            processes.check()
            time.sleep(0.01)
        self.url = ready[1]
        self._connection = tailrace.connect(self.url)

    def sql(self, script: str) -> list[Any]:
        return list(self._connection.query(script).rows)
