"""python -m bench [WORKLOAD...] [--json]"""

import argparse
import gc
import json
from collections.abc import Callable
from functools import partial

from bench import jobs, report
from bench.broker import running_server
from bench.figures import Options
from bench.workloads.failover import failover
from bench.workloads.formats import filter_formats
from bench.workloads.forwarded import pull_forwarded
from bench.workloads.growth import growth, run_in_less_memory
from bench.workloads.idle import idle
from bench.workloads.ingestion import ingest, upsert
from bench.workloads.inserts import inserts_stream
from bench.workloads.latency import latency
from bench.workloads.nexmark import QUERIES, nexmark, nexmark_query
from bench.workloads.operators import operators
from bench.workloads.pull import pull
from bench.workloads.replicated import ingest_replicated
from bench.workloads.streaming import run_job

Workload = Callable[[Options], dict[str, object]]

_THROUGHPUT: dict[str, Workload] = {
    "ingest": ingest,
    "upsert": upsert,
    "filter": partial(run_job, jobs.FILTER),
    "window": partial(run_job, jobs.WINDOW),
    "fk-join": partial(run_job, jobs.FK_JOIN),
}
WORKLOADS: dict[str, Workload] = {
    **_THROUGHPUT,
    "nexmark": nexmark,
    "latency": latency,
    "pull": pull,
    "inserts-stream": inserts_stream,
    "pull-forwarded": pull_forwarded,
    "ingest-replicated": ingest_replicated,
    "filter-formats": filter_formats,
    "operators": operators,
    "idle": idle,
    "failover": failover,
    **{f"{name}-growth": partial(growth, workload) for name, workload in _THROUGHPUT.items()},
    "window-growth": partial(growth, partial(run_in_less_memory, jobs.WINDOW)),
    "fk-join-growth": partial(growth, partial(run_in_less_memory, jobs.FK_JOIN)),
}
_PARTS = {f"nexmark-q{number}": partial(nexmark_query, number) for number in QUERIES}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench", description="Tailrace beside its peers.")
    names = f"{', '.join(WORKLOADS)} (all by default), or nexmark-q0 to nexmark-q22"
    parser.add_argument("workloads", nargs="*", help=names)
    parser.add_argument("--json", action="store_true", help="end with a JSON line a workload")
    parser.add_argument("--records", type=int, default=2_000_000, help="keys grow with them")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peers", nargs="*", help="only these; none if no name follows")
    parser.add_argument("--no-search", action="store_true", help="take each likeliest setup")
    parser.add_argument("--release", metavar="COMMIT", help="add that commit as a peer")
    parser.add_argument("--publish", action="store_true", help="update docs/performance.md")
    given = parser.parse_args()
    if unknown := set(given.workloads) - WORKLOADS.keys() - _PARTS.keys():
        parser.error(f"there is no workload {min(unknown)}")
    # Collecting millions of prepared records would take processor time from the contenders.
    gc.disable()
    with running_server("kafka") as brokers:
        options = Options(
            brokers,
            given.records,
            given.runs,
            given.peers,
            search=not given.no_search,
            release=given.release,
        )
        for name in given.workloads or WORKLOADS:
            figures = {"workload": name, **(WORKLOADS | _PARTS)[name](options)}
            print(json.dumps(figures) if given.json else report.summary(figures), flush=True)
            if given.publish:
                report.publish(figures)
            gc.collect()


if __name__ == "__main__":
    main()
