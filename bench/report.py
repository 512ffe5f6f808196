"""Shows a workload's figures, and keeps the table and the chart in the docs up to date."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bench.chart import bar_chart
from bench.figures import TAILRACE

Figures = dict[str, Any]

_DOCS = Path(__file__).parents[1] / "docs"
_LATEST = Path(__file__).with_name("latest.json")
_HEAD = """\
| Workload | Contender | Median | Range | Tailrace's lead | Runs | Setup | CPU s | Peak MiB |
| --- | --- | --: | --: | --: | --: | --: | --: | --: |
"""
_NEXMARK_HEAD = """\
| Query | Tailrace, events/s | Range | Flink | Range | Lead | Flink's setup | CPU s, each |
| --- | --: | --: | --: | --: | --: | --- | --: |
"""


def leads(figures: Figures) -> dict[str, float]:
    """How many times better than each peer Tailrace is."""
    ours, is_rate = figures[TAILRACE], figures["unit"].endswith("/s")
    return {name: ours / v if is_rate else v / ours for name, v in figures["peers"].items()}


def summary(figures: Figures) -> str:
    ratios = "".join(f", {lead:.2f}x {name}" for name, lead in leads(figures).items())
    return f"{figures['workload']}: {figures[TAILRACE]:,} {figures['unit']}{ratios}"


def publish(figures: Figures) -> None:
    latest = json.loads(_LATEST.read_text()) if _LATEST.exists() else {}
    latest[figures["workload"]] = figures
    _LATEST.write_text(json.dumps(latest, indent=1) + "\n")
    compared = [each for each in latest.values() if each["peers"]]
    page = _DOCS / "performance.md"
    table = _HEAD + "".join(row for each in compared if "details" in each for row in _rows(each))
    text = _replaced("figures", table, page.read_text())
    if "nexmark" in latest:
        text = _replaced("nexmark", _NEXMARK_HEAD + "".join(_queries(latest["nexmark"])), text)
    page.write_text(text)
    bars = [
        (f"{each['workload']} / {name}", lead)
        for each in compared
        for name, lead in leads(each).items()
        if not name.startswith(TAILRACE)
    ]
    (_DOCS / "performance.svg").write_text(bar_chart(bars))


def _replaced(name: str, table: str, page: str) -> str:
    return re.sub(f"(?s)(?<=<!-- {name} -->\n).*?(?=<!-- /{name} -->)", lambda _: table, page)


def _queries(nexmark: Figures) -> Iterator[str]:
    for name, figures in {**nexmark["queries"], "Geometric mean": nexmark}.items():
        details, rate = figures.get("details", {}), figures["peers"].get("flink")
        cells = (
            name,
            f"{figures[TAILRACE]:,.0f}",
            _range(details.get(TAILRACE)),
            f"{rate:,.0f}" if rate else "",
            _range(details.get("flink")),
            f"**{leads(figures)['flink']:.2f}**" if rate else "",
            details.get("flink", {}).get("setup", ""),
            ", ".join(str(of["cpu_seconds"]) for of in details.values()),
        )
        yield f"| {' | '.join(cells)} |\n"


def _rows(figures: Figures) -> Iterator[str]:
    ratios = leads(figures)
    for name, of in figures["details"].items():
        cells = (
            f"`{figures['workload']}`, {figures['unit']}" if name == TAILRACE else "",
            name,
            f"{of['median']:,.0f}",
            _range(of),
            f"**{ratios[name]:.2f}**" if name in ratios else "",
            f"{of['runs']} of {of['records']:,}",
            of["setup"],
            of["cpu_seconds"],
            of["peak_mib"],
        )
        yield f"| {' | '.join(map(str, cells))} |\n"


def _range(of: Figures | None) -> str:
    return f"{of['lowest']:,.0f} to {of['highest']:,.0f}" if of and of["runs"] > 1 else ""
