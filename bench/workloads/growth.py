"""`<workload>-growth`: Tailrace with ten times the records and keys, beside itself."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from bench import jobs
from bench.figures import TAILRACE, Contender, Options, Run, Setup, compare
from bench.workloads.streaming import Input, measure

_TIMES = 10
_IDLE_BYTES = 650 << 20
"""What a node and its workers take for a query with no state."""
_USUAL = f"{TAILRACE}_on_a_tenth"
_SQUEEZED = f"{TAILRACE}_in_a_quarter_of_the_memory"


def growth(workload: Callable[[Options], dict[str, Any]], options: Options) -> dict[str, object]:
    # The short runs are the noisier, and cost little.
    usual = workload(replace(options, peers=[], runs=max(options.runs, 3)))["details"][TAILRACE]
    records, threads = _TIMES * options.records, usual["threads"]
    larger = replace(options, peers=[_SQUEEZED], records=records, threads=threads)
    figures = workload(larger)
    figures["peers"][_USUAL], figures["details"][_USUAL] = usual["median"], usual
    return figures


def run_in_less_memory(job: jobs.Job, options: Options) -> dict[str, Any]:
    """Its peer is Tailrace with a budget of a quarter of what its workers took by default."""
    given = Input(job, job.messages(options.records), options.records)
    peaks: list[int] = []

    def run(setup: Setup) -> Run:
        done = measure(job, options, given, jobs.start_tailrace, setup)
        peaks.append(done.peak_bytes - _IDLE_BYTES)
        return done

    def squeezed(setup: Setup) -> Run:
        start = partial(jobs.start_tailrace, flags=[f"--set=state.memory.bytes={peaks[0] // 4}"])
        return measure(job, options, given, start, setup)

    return compare({TAILRACE: Contender(run, (2,)), _SQUEEZED: Contender(squeezed, (2,))}, options)
