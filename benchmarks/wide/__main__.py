"""Time every operator, aggregate, function family, format and output, and list the slowest first.

Each row is run on a small input, which shows its fixed costs, and then on inputs ten times as large, for as long as
that is quick. Its rate is that of the records which the largest input has beyond the small one. The table goes to
stdout as Markdown, and each row to stderr as it comes.
"""

import argparse
import signal
import sys
from contextlib import ExitStack, suppress
from typing import NamedTuple

from benchmarks.model import RunError
from benchmarks.report import markdown, number
from benchmarks.run import pattern, positive
from benchmarks.wide.cases import BACKTEST, CASES, EMBEDDED, QUERY, RIEMANN, RUN, SERVER, Case
from benchmarks.wide.interfaces import Interfaces, Timing

_SMALL, _LARGE = 5000, 500_000
_QUICK_SECONDS = 0.3
"""A row that takes longer than this beyond its fixed costs gets no larger input."""

_COLUMNS = ["through", "family", "what", "records", "records/s", "CPU ns a record", "small input, ms"]


class Row(NamedTuple):
    through: str
    case: Case

    def __str__(self) -> str:
        return f"{self.through}: {self.case.family}: {self.case.name}"


def sizes(row: Row, largest: int) -> list[int]:
    largest = min(largest, row.case.most or largest)
    if row.through in (QUERY, SERVER, RIEMANN):
        steps = [_SMALL, largest // 10]  # Each record is a row of the index, or an event that a client sends.
    elif row.through == RUN:
        steps = [_SMALL, largest]  # An app takes longer to start than a middle size would save.
    else:
        steps = [_SMALL, largest // 10, largest]
    return sorted({min(largest, max(step, _SMALL)) for step in steps})


def measure(interfaces: Interfaces, row: Row, largest: int) -> tuple[Timing, Timing]:
    """Returns the timings of the smallest input, and of the largest that was run."""
    first, *others = sizes(row, largest)
    small = large = interfaces.time(*row, first)
    if row.through in (BACKTEST, EMBEDDED) and small.seconds > _QUICK_SECONDS / 3:
        small = large = interfaces.time(*row, first)  # The first run may have had to load or compile something.
    for records in others:
        if large.seconds - small.seconds < _QUICK_SECONDS:
            large = interfaces.time(*row, records)
    return small, large


def less_fixed_costs(large: Timing, small: Timing) -> Timing:
    """What the further records took. If that is too little to tell from noise, the fixed costs stay in."""
    further = Timing(*(more - less for more, less in zip(large, small, strict=True)))
    return further if further.seconds > small.seconds / 4 and further.cpu_seconds > 0 else large


def chosen_rows(arguments: argparse.Namespace) -> list[Row]:
    rows = []
    for case in CASES:
        can_run = case.through == (BACKTEST,) and not (case.form or case.options)
        rows += [Row(way, case) for way in (*case.through, *([RUN] if arguments.all_on_kafka and can_run else []))]
    if arguments.no_broker:
        rows = [row for row in rows if row.through in (BACKTEST, EMBEDDED)]
    order = [BACKTEST, EMBEDDED, RUN, QUERY, SERVER, RIEMANN]
    return sorted((row for row in rows if arguments.only.search(str(row))), key=lambda row: order.index(row.through))


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.wide", description=__doc__)
    parser.add_argument("--only", type=pattern, default="", help="a pattern for rows such as 'backtest: period: SUM'")
    parser.add_argument("--list", action="store_true", help="name the rows, and run nothing")
    parser.add_argument("--no-broker", action="store_true", help="leave out the rows that need Kafka")
    parser.add_argument("--all-on-kafka", action="store_true", help="send the backtests' plans through `run` too")
    parser.add_argument("--records", type=positive, default=_LARGE, help="of the largest input; default: %(default)s")
    parser.add_argument("--timeout", type=positive, default=60, help="seconds for one command; default: %(default)s")
    arguments = parser.parse_args()
    if not (rows := chosen_rows(arguments)):
        parser.error("no row matches; --list names them all")
    if arguments.list:
        print(*rows, sep="\n")
        return 0

    rated: list[tuple[float, list[str]]] = []
    with suppress(KeyboardInterrupt), ExitStack() as cleanup:
        interfaces = Interfaces(cleanup, arguments.timeout)
        for row in rows:
            try:
                small, large = measure(interfaces, row, arguments.records)
                net = less_fixed_costs(large, small)
                rate, cost = net.records / net.seconds, 1e9 * net.cpu_seconds / net.records
                figures = [f"{large.records:,}", number(rate), number(cost), number(1000 * small.seconds)]
                print(f"{row}: {figures[1]} a second, of {figures[0]}", file=sys.stderr)
            except Exception as error:
                rate, figures = 0, ["-", "FAILED", "-", "-"]
                print(f"{row}: FAILED: {error if isinstance(error, RunError) else repr(error)}", file=sys.stderr)
            rated.append((rate, [row.through, row.case.family, row.case.name, *figures]))
    print(markdown([_COLUMNS, *(cells for _, cells in sorted(rated))], text_columns=3))
    return 0 if len(rated) == len(rows) and all(rate for rate, _ in rated) else 1


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that child processes end too.
    sys.exit(main())
