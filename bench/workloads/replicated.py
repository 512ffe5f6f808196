"""`ingest-replicated`: two replicas beside one node, in records a second of the leader's CPU."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

from bench import data
from bench.broker import Topics, running_server
from bench.figures import TAILRACE, Contender, Options, Run, Setup, WrongResult, compare
from bench.node import Node
from bench.processes import Processes
from bench.workloads.ingestion import APPENDING, COLUMNS, SOURCE, TOTALS, WARM_UP, feed

_PIPELINE = f"""
    CREATE TABLE source ON CLUSTER default {COLUMNS} ENGINE = HaKafka
        SETTINGS {SOURCE}, stream_flush_interval_ms = 500, kafka_leader_priority = '{{rank}}';
    CREATE TABLE events ON CLUSTER default {COLUMNS} ENGINE = HaMergeTree {APPENDING};
    CREATE MATERIALIZED VIEW load ON CLUSTER default TO events AS SELECT * FROM source"""


def ingest_replicated(options: Options) -> dict[str, object]:
    messages = list(data.events(WARM_UP + options.records, options.records // data.RECORDS_A_KEY))
    with running_server("zookeeper") as zookeeper:
        replicas = [("--zookeeper", zookeeper, "--replica", rank) for rank in "12"]
        contenders = {
            TAILRACE: Contender(partial(_run, options, messages, replicas), (1,)),
            f"{TAILRACE}_alone": Contender(partial(_run, options, messages, [()]), (1,)),
        }
        return compare(contenders, replace(options, peers=None))


def _run(
    options: Options, messages: list[data.Message], flags: list[tuple[str, ...]], setup: Setup
) -> Run:
    with closing(Topics(options.brokers, "events")) as topics, ExitStack() as stack:
        processes = [stack.enter_context(Processes()) for _ in flags]
        nodes = [Node(own, topics, *more) for own, more in zip(processes, flags, strict=True)]
        names = {"brokers": topics.brokers, "topic": topics["events"], "group": topics["group"]}
        rank = "{replica}" if len(nodes) > 1 else "1"
        nodes[0].sql(_PIPELINE.format(threads=setup.threads, rank=rank, **names))
        processes[0].watch()
        feed(topics, processes[0], messages[:WARM_UP])
        run = feed(topics, processes[0], messages[WARM_UP:])
        rows = list(data.decoded_events(messages))
        sums = sum(r.id for r in rows), sum(r.size for r in rows), sum(len(r.path) for r in rows)
        for node in nodes:
            found = list(map(int, node.sql(f"SYSTEM SYNC REPLICA events; {TOTALS}")[0]))
            if found != [len(rows), *sums]:
                raise WrongResult(f"a replica's totals are {found}, not {[len(rows), *sums]}")
        [(consumed,)] = nodes[0].sql("SELECT messages FROM system.kafka_tables")
        if int(consumed) < run.records:
            raise WrongResult("the lead changed hands")
        return replace(run, value=run.records / run.cpu_seconds)
