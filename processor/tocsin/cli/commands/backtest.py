"""`tocsin backtest` runs a plan over history, and prints its firings or their figures."""

from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tocsin.bootstrap.registry import load_catalog
from tocsin.cli import printing
from tocsin.cli.arguments import (
    AsJson,
    Brokers,
    Config,
    Inputs,
    Journal,
    Order,
    Overrides,
    PlanPath,
    Start,
    WarmUp,
    given_files,
)
from tocsin.cli.lets import assignments, swept_values

if TYPE_CHECKING:
    from tocsin.backtest.figures.backtest import Backtest

Late = Annotated[str | None, Option(metavar="DURATION", help="Stop reading topics this long after --to.")]


def backtest(
    plan: PlanPath,
    inputs: Inputs = None,
    order: Order = None,
    brokers: Brokers = None,
    start: Start = None,
    end: Annotated[str | None, Option("--to", metavar="TIME", help="Count only firings before this time.")] = None,
    overrides: Overrides = None,
    sweep: Annotated[
        list[str] | None, Option(metavar="NAME=A,B,C", help="Try these values of a LET, on one read.")
    ] = None,
    against: Annotated[Path | None, Option(metavar="PLAN", help="Compare the firings with those of this plan.")] = None,
    incidents: Annotated[str | None, Option(metavar="FILE", help="Score by a file of key,start,end.")] = None,
    incidents_zone: Annotated[str | None, Option(metavar="ZONE", help="The incidents' times are in this zone.")] = None,
    pages: Annotated[bool, Option("--pages", help="Show who would have been paged, by sink and by hour.")] = False,
    zone: Annotated[str | None, Option("--zone", metavar="ZONE", help="Tell the pages' hours in this zone.")] = None,
    report: Annotated[Path | None, Option(metavar="FILE.html", help="Write a page with charts.")] = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write firings.jsonl and dumps/ here.")] = None,
    streams: Annotated[bool, Option("--streams", help="With --out, also write every stream's records.")] = False,
    app: Journal = None,
    warm_up: WarmUp = None,
    late: Late = None,
    config: Config = None,
) -> None:
    """Show what a plan would have fired. No command runs and no alert is sent."""
    from tocsin.api.backtests import Request, open_backtest
    from tocsin.api.histories import Reading
    from tocsin.api.plan_texts import PlanText
    from tocsin.backtest.report.of_backtest import backtest_report
    from tocsin.backtest.report.page import require_writable, write_page
    from tocsin.backtest.times import parse_period
    from tocsin.cli.progress import progress_bar

    if report:
        require_writable(report)
    text = PlanText.load(plan, catalog := load_catalog())
    baseline = PlanText.load(against, catalog) if against else None
    request = Request(
        plan=text,
        inputs=given_files([each.as_written for each in (text, baseline) if each], inputs, config),
        reading=Reading(brokers, app, warm_up, late, order, config),
        period=parse_period(start, end),
        overrides=assignments(overrides, "--set"),
        sweep=swept_values(sweep),
        against=baseline,
        incidents=incidents,
        incidents_zone=incidents_zone,
        pages=pages,
        zone=zone,
        out=out,
        streams=streams,
    )
    figures = bool(against or sweep or incidents or pages)
    # Whoever asked for files wants them whole, also where stdout goes to `head`.
    printed = printing.outliving_stdout if out or report else nullcontext
    with printing.summarised() as summary, progress_bar() as bar, open_backtest(request, bar, bool(report)) as replay:
        for firings in replay.run(summary, out, tallies=figures or report is not None):
            if not figures:
                bar.clear()
                with printed():
                    printing.print_firings(firings, as_json)
        bar.clear()
        if figures:
            with printed():
                _print_figures(replay, as_json, pages)
        if report:
            write_page(report, backtest_report(replay, summary))


def _print_figures(replay: "Backtest", as_json: bool, pages: bool) -> None:
    from tocsin.backtest.figures.tables import (
        changes_table,
        hours_table,
        hours_title,
        incidents_table,
        sinks_table,
        sweep_verdict,
        totals_table,
    )

    candidates = replay.compared
    if as_json:
        printing.print_json([] if replay.variants else [*(c.to_json() for c in replay.changes), *replay.outcomes()])
        printing.print_json(totals for candidate in candidates for totals in replay.totals(candidate))
        printing.print_json(sink for candidate in candidates if pages for sink in replay.sinks(candidate))
        return
    details = [] if replay.variants else [changes_table(replay.changes), incidents_table(replay)]
    tables = [table for table in (*details, totals_table(replay, candidates)) if table.rows]
    for n, table in enumerate(tables):
        print(end="\n" if n else "")
        printing.print_table(table.header, table.rows)
    if replay.variants and tables:
        printing.say("", sweep_verdict(replay))
    if pages and (sinks := sinks_table(replay, candidates)).rows:
        print()
        printing.print_table(sinks.header, sinks.rows)
    if pages and (hours := hours_table(replay, candidates)).rows:
        printing.say("", hours_title(replay))
        printing.print_table(hours.header, hours.rows)
