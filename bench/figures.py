"""Runs contenders in alternation, and sums their runs up."""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

TAILRACE = "tailrace"


@dataclass(frozen=True)
class Options:
    brokers: str
    records: int
    runs: int
    peers: Sequence[str] | None
    """None for all of them."""


@dataclass(frozen=True)
class Run:
    value: float
    cpu_seconds: float
    peak_bytes: int
    records: int


@dataclass(frozen=True)
class Contender:
    run: Callable[[int], Run]
    """Takes a number of threads."""
    threads: tuple[int, ...] = (1, 2)


class WrongResult(Exception):
    """A run whose output differs from the recomputation has no figure."""


def compare(
    contenders: Mapping[str, Contender], options: Options, unit: str = "records/s"
) -> dict[str, object]:
    """The first round tries each number of threads, and later ones keep the better."""
    best = max if unit.endswith("/s") else min
    names = [n for n in contenders if n == TAILRACE or options.peers is None or n in options.peers]
    choices = {name: contenders[name].threads for name in names}
    runs: dict[str, list[Run]] = {name: [] for name in names}
    for _ in range(options.runs):
        for name in names:
            tried = {n: _announced(name, n, contenders[name], unit) for n in choices[name]}
            threads = best(tried, key=lambda n, tried=tried: tried[n].value)
            choices[name] = (threads,)
            runs[name].append(tried[threads])
    details = {name: _summary(runs[name], choices[name][0]) for name in names}
    return {
        TAILRACE: details[TAILRACE]["median"],
        "peers": {name: details[name]["median"] for name in names if name != TAILRACE},
        "unit": unit,
        "details": details,
    }


def _announced(name: str, threads: int, contender: Contender, unit: str) -> Run:
    run = contender.run(threads)
    print(
        f"  {name} x{threads}: {run.value:,.0f} {unit}, {run.cpu_seconds:.1f} CPU s, "
        f"{run.peak_bytes >> 20} MiB",
        file=sys.stderr,
    )
    return run


def _summary(runs: Sequence[Run], threads: int) -> dict[str, float]:
    values = [run.value for run in runs]
    return {
        "median": round(statistics.median(values), 1),
        "lowest": round(min(values), 1),
        "highest": round(max(values), 1),
        "runs": len(runs),
        "threads": threads,
        "records": runs[0].records,
        "cpu_seconds": round(statistics.median(run.cpu_seconds for run in runs), 1),
        "peak_mib": max(run.peak_bytes for run in runs) >> 20,
    }
