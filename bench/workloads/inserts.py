"""`inserts-stream`: a row a frame, as ksqlDB's Java client sends them, until all are durable."""

import subprocess
from contextlib import closing

from bench.broker import Topics
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.node import Node
from bench.peers import install
from bench.processes import Processes

_RECORDS_A_ROW = 10
_UNACKNOWLEDGED = 5000


def inserts_stream(options: Options) -> dict[str, object]:
    client, rows = install.inserts_client(), options.records // _RECORDS_A_ROW

    def run(_: Setup) -> Run:
        with closing(Topics(options.brokers, "rows")) as topics, Processes() as processes:
            node = Node(processes, topics)
            node.sql(
                f"""CREATE STREAM inserted (id INT KEY, name STRING, amount DOUBLE)
                WITH (kafka_topic='{topics["rows"]}', format='JSON');"""
            )
            processes.watch()
            cpu = processes.cpu_seconds()
            command = [*client, node.url, "inserted", str(rows), str(_UNACKNOWLEDGED)]
            seconds = float(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            cpu = processes.cpu_seconds() - cpu
            found = node.sql("SELECT count(), uniqExact(id) FROM streams.inserted")
            if found != [(rows, rows)]:
                raise WrongResult(f"{rows} rows were acknowledged, and the stream has {found}")
            return Run(rows / seconds, cpu, processes.peak_bytes, rows)

    return compare({TAILRACE: Contender(run, (1,))}, options)
