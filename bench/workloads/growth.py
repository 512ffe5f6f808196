"""`<workload>-growth`: Tailrace with ten times the records and keys, beside itself."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from bench.figures import TAILRACE, Options

_TIMES = 10
_USUAL = f"{TAILRACE}_on_a_tenth"


def growth(workload: Callable[[Options], dict[str, Any]], options: Options) -> dict[str, object]:
    # The short runs are the noisier, and cost little.
    usual = workload(replace(options, peers=[], runs=max(options.runs, 3)))["details"][TAILRACE]
    larger = replace(options, peers=[], records=_TIMES * options.records, threads=usual["threads"])
    figures = workload(larger)
    figures["peers"][_USUAL], figures["details"][_USUAL] = usual["median"], usual
    return figures
