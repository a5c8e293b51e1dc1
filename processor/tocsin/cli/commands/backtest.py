"""`tocsin backtest` runs a plan over history, and prints its firings or their figures."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, Brokers, Config, Inputs, Journal, Order, Overrides, PlanPath, Start, WarmUp
from tocsin.common.errors import UsageError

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
    from tocsin.backtest.figures.backtest import Backtest, Candidate
    from tocsin.backtest.figures.incident_files import read_incidents
    from tocsin.backtest.report.of_backtest import backtest_report
    from tocsin.backtest.report.page import require_writable, write_page
    from tocsin.backtest.times import parse_period
    from tocsin.cli import histories
    from tocsin.cli.progress import progress_bar

    if streams and not out:
        raise UsageError("--streams needs --out DIR")
    if incidents_zone and not incidents:
        raise UsageError("--incidents-zone needs --incidents FILE")
    if report:
        require_writable(report)
    plans, given, fixed = histories.Plans(config), inputs or [], histories.assignments(overrides, "--set")
    own = [i for i in given if not (against and plans.declares(against, i)) or plans.declares(plan, i)]
    main = Candidate(str(plan), fixed, plans.trial(plan, fixed, own, streams))
    swept = [fixed | variant for variant in histories.sweep_variants(sweep)]
    variants = [Candidate(str(plan), values, plans.trial(plan, values, own)) for values in swept]
    baseline = None
    if against:
        theirs = [i for i in given if plans.declares(against, i)]
        baseline = Candidate(str(against), {}, plans.trial(against, {}, theirs))
    candidates = [main, *([baseline] if baseline else []), *variants]
    rules = {label: rule for candidate in candidates for label, rule in candidate.tally.rules.items()}
    scored = [candidate.trial.plan for candidate in candidates]
    known = read_incidents(incidents, scored, rules, incidents_zone) if incidents else None
    period, flags = parse_period(start, end), histories.KafkaFlags(brokers, app, warm_up, late, config)
    paging = histories.read_paging(main.trial.plan, config, app, zone, is_asked_for=pages)
    figures = bool(baseline or variants or incidents or pages)
    with (
        printing.summarised() as summary,
        progress_bar() as bar,
        histories.open_history([e.trial for e in candidates], period, flags, order, bar, 2 if report else 1) as history,
    ):
        replay = Backtest(history, main, baseline, variants, known, paging)
        for firings in replay.run(summary, out, tallies=figures or report is not None):
            if not figures:
                bar.clear()
                printing.print_firings(firings, as_json)
        bar.clear()
        if figures:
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
        totals_table,
    )

    candidates = [*(replay.variants or [replay.main]), *([replay.baseline] if replay.baseline else [])]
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
    if pages and (sinks := sinks_table(replay, candidates)).rows:
        print()
        printing.print_table(sinks.header, sinks.rows)
        printing.say("", hours_title(replay))
        hours = hours_table(replay, candidates)
        printing.print_table(hours.header, hours.rows)
