"""Runs contenders in alternation, and sums their runs up."""

import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

TAILRACE = "tailrace"


@dataclass(frozen=True)
class Options:
    brokers: str
    records: int
    runs: int
    peers: Sequence[str] | None
    """None for all of them."""
    threads: int | None = None
    """None tries each number that a contender offers."""
    search: bool = True
    """Whether to look for each contender's best setup, or take its likeliest."""
    release: str | None = None
    """A commit of Tailrace to run as the peer `release`."""


@dataclass(frozen=True)
class Run:
    value: float
    cpu_seconds: float
    peak_bytes: int
    records: int


class Setup(NamedTuple):
    threads: int
    commit_ms: int | None = None
    backend: str | None = None

    def __str__(self) -> str:
        parts = self.threads, self.commit_ms and f"{self.commit_ms} ms", self.backend
        return ", ".join(str(part) for part in parts if part)


@dataclass(frozen=True)
class Contender:
    """Of the choices for its setup, the likeliest to be the best comes first."""

    run: Callable[[Setup], Run]
    threads: tuple[int, ...] = (2, 1)
    commit_ms: tuple[int | None, ...] = (None,)
    backends: tuple[str | None, ...] = (None,)


class Unfinished(Exception):
    """A contender ended or stalled, which rules its setup out."""


class WrongResult(Exception):
    """A run whose output differs from the recomputation has no figure."""


def compare(
    contenders: Mapping[str, Contender], options: Options, unit: str = "records/s"
) -> dict[str, object]:
    """The first round finds each contender's best setup, and later ones keep it."""
    names = [n for n in contenders if n == TAILRACE or options.peers is None or n in options.peers]
    first = {name: _best_setup(name, contenders[name], options, unit) for name in names}
    runs = {name: [run] for name, (_, run) in first.items()}
    for _ in range(options.runs - 1):
        for name, (setup, _) in first.items():
            runs[name].append(_announced(name, setup, contenders[name], unit))
    details = {name: _summary(runs[name], setup) for name, (setup, _) in first.items()}
    return {
        TAILRACE: details[TAILRACE]["median"],
        "peers": {name: details[name]["median"] for name in names if name != TAILRACE},
        "unit": unit,
        "details": details,
    }


def _best_setup(name: str, contender: Contender, options: Options, unit: str) -> tuple[Setup, Run]:
    """Tries each choice of one part of the setup with the best of the parts before it."""
    best = max if unit.endswith("/s") else min
    choices = {
        "backend": contender.backends,
        "threads": (options.threads,) if options.threads else contender.threads,
        "commit_ms": contender.commit_ms,
    }
    setup = Setup(**{part: offered[0] for part, offered in choices.items()})
    runs: dict[Setup, Run] = {}
    for part, offered in choices.items():
        failure = None
        for each in (setup._replace(**{part: choice}) for choice in offered):
            if each not in runs and (options.search or not runs):
                try:
                    runs[each] = _announced(name, each, contender, unit)
                except Unfinished as error:
                    print(f"  {name} ({each}): did not finish", file=sys.stderr)
                    failure = error
        if failure and not runs:
            raise failure
        setup = best(runs, key=lambda each: runs[each].value)
    return setup, runs[setup]


def _announced(name: str, setup: Setup, contender: Contender, unit: str) -> Run:
    run = contender.run(setup)
    print(
        f"  {name} ({setup}): {run.value:,.0f} {unit}, {run.cpu_seconds:.1f} CPU s, "
        f"{run.peak_bytes >> 20} MiB",
        file=sys.stderr,
    )
    return run


def _summary(runs: Sequence[Run], setup: Setup) -> dict[str, object]:
    values = [run.value for run in runs]
    return {
        "median": round(statistics.median(values), 1),
        "lowest": round(min(values), 1),
        "highest": round(max(values), 1),
        "runs": len(runs),
        "setup": str(setup),
        "threads": setup.threads,
        "records": runs[0].records,
        "cpu_seconds": round(statistics.median(run.cpu_seconds for run in runs), 1),
        "peak_mib": max(run.peak_bytes for run in runs) >> 20,
    }
