"""Results as Markdown, ready for the docs."""

import os
import platform
import re
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

from benchmarks.contenders import bare, tocsin
from benchmarks.model import Entry, Measurement
from tests.support.kafka_jars import KAFKA_VERSION

_COLUMNS = [
    "contender",
    "records",
    "firings",
    "runs",
    "records/s",
    "slowest to fastest",
    "seconds",
    "process seconds",
    "of bare loop",
    "one worker's ratio",
    "two workers' ratio",
]


@dataclass
class Result:
    entry: Entry
    runs: list[Measurement] = field(default_factory=list)
    failed: bool = False

    @property
    def rates(self) -> list[float]:
        return [run.records / run.seconds for run in self.runs]

    def figure(self, name: str) -> float:
        return median(run.figures[name] for run in self.runs)


def table(results: list[Result]) -> str:
    if names := list(dict.fromkeys(name for result in results for run in result.runs for name in run.figures)):
        return markdown([["contender", "records", "firings", *names], *(_figures(each, names) for each in results)])
    rates = {result.entry.name: median(result.rates) for result in results if not result.failed}
    notes = [f"\n\n{result.entry.name}: {run.note}." for result in results for run in result.runs if run.note]
    return markdown([_COLUMNS, *(_row(result, rates) for result in results)]) + "".join(notes)


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def markdown(rows: list[list[str]], text_columns: int = 1) -> str:
    """The first row is the header. Columns after those of text are aligned to the right."""
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * (width - 1) + ("-" if n < text_columns else ":") for n, width in enumerate(widths)]
    lines = (
        (cell.ljust(widths[n]) if n < text_columns else cell.rjust(widths[n]) for n, cell in enumerate(row))
        for row in [rows[0], rule, *rows[1:]]
    )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _figures(result: Result, names: list[str]) -> list[str]:
    entry = result.entry
    if result.failed:
        return [entry.name, f"{entry.records:,}", "FAILED"] + ["-"] * len(names)
    figures = [number(result.figure(name)) for name in names]
    return [entry.name, f"{entry.records:,}", f"{len(entry.firings or ()):,}", *figures]


def _row(result: Result, rates: dict[str, float]) -> list[str]:
    entry = result.entry
    if result.failed:
        return [entry.name, f"{entry.records:,}", "FAILED"] + ["-"] * (len(_COLUMNS) - 3)
    rate = rates[entry.name]
    return [
        entry.name,
        f"{entry.records:,}",
        f"{len(entry.firings):,}" if entry.firings else "-",
        str(len(result.runs)),
        f"{rate:,.0f}",
        f"{min(result.rates):,.0f} to {max(result.rates):,.0f}",
        f"{median(run.seconds for run in result.runs):.2f}",
        f"{median(run.wall_seconds for run in result.runs):.2f}",
        f"{rate / rates[bare.NAME]:.1%}" if bare.NAME in rates else "-",
        *(f"{rates[name] / rate:.2f}x" if name in rates else "-" for name in (tocsin.NAME, tocsin.TWO_WORKERS)),
    ]


def conditions(results: list[Result], used_broker: bool) -> str:
    lines = [
        "Each figure is the median of its runs. Rates and seconds go from the first record to the "
        "last commit; process seconds include start and exit.",
        f"Machine: {_processor()}, {os.cpu_count()} cores, {platform.system()} {platform.release()}, "
        f"Python {platform.python_version()}",
    ]
    if used_broker:
        named = os.environ.get("TOCSIN_TEST_BROKERS")
        lines.append(f"Broker: {named or f'Apache Kafka {KAFKA_VERSION} on the same machine'}")
    lines += dict.fromkeys(result.entry.version for result in results)
    return "\n".join(f"- {line}" for line in lines)


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return model[1] if model else platform.machine()
