"""The commands `backtest`, `explain` and `test`."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, Brokers, Config, Inputs, PlanPath, own_files
from tocsin.errors import RunError, UsageError
from tocsin.language.errors import PlanError
from tocsin.plugin import Capture

if TYPE_CHECKING:
    from tocsin.backtest.figures.study import Study

Overrides = Annotated[list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Give a LET another value.")]
Start = Annotated[str | None, typer.Option("--from", metavar="TIME", help="A record time, or how long ago: 7d.")]
Journal = Annotated[
    str | None, typer.Option("--app", metavar="NAME", help="Take table rows and idle time from this app's journal.")
]
WarmUp = Annotated[str | None, typer.Option(metavar="DURATION|all", help="Read this much of topics before --from.")]
Late = Annotated[
    str | None, typer.Option(metavar="DURATION", help="No record comes later than this, so topics can be left early.")
]

_TEST_FILES = "*.test.toml"


def backtest(
    plan: PlanPath,
    inputs: Inputs = None,
    brokers: Brokers = None,
    start: Start = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Likewise; it is not included.")] = None,
    overrides: Overrides = None,
    sweep: Annotated[
        list[str] | None, typer.Option(metavar="NAME=A,B,C", help="Try these values of a LET, on one read.")
    ] = None,
    against: Annotated[
        Path | None, typer.Option(metavar="PLAN", help="List firings added, removed and moved since this plan.")
    ] = None,
    incidents: Annotated[Path | None, typer.Option(metavar="FILE", help="Score by a CSV of key,start,end.")] = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE.html", help="Write a page with charts.")] = None,
    as_json: AsJson = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Write firings.jsonl and dumps/ here.")] = None,
    streams: Annotated[bool, typer.Option("--streams", help="With --out, also write every stream's records.")] = False,
    app: Journal = None,
    warm_up: WarmUp = None,
    late: Late = None,
    config: Config = None,
) -> None:
    """Show what a plan would have fired, on files or topics. No command runs and no alert is sent."""
    from tocsin.backtest.figures.incidents import read_incidents
    from tocsin.backtest.figures.study import Entry, Study
    from tocsin.cli import histories
    from tocsin.cli.progress import progress_bar

    if streams and not out:
        raise UsageError("--streams needs --out DIR")
    if report:
        _require_page(report)
    plans, given, fixed = histories.Plans(), inputs or [], histories.assignments(overrides, "--set")
    own = [i for i in given if not (against and plans.declares(against, i)) or plans.declares(plan, i)]
    main = Entry(str(plan), fixed, plans.trial(plan, fixed, own, streams))
    variants = [Entry(str(plan), fixed | v, plans.trial(plan, fixed | v, own)) for v in histories.swept(sweep)]
    baseline = None
    if against:
        baseline = Entry(str(against), {}, plans.trial(against, {}, [i for i in given if plans.declares(against, i)]))
    entries = [main, *([baseline] if baseline else []), *variants]
    rules = {label: rule for entry in entries for label, rule in entry.tally.rules.items()}
    key_fields = {name for rule in rules.values() for name in rule.stream.keys}
    known = read_incidents(incidents, key_fields, rules) if incidents else None
    period, flags = histories.parse_period(start, end), histories.KafkaFlags(brokers, app, warm_up, late, config)
    figures = bool(baseline or variants or incidents)
    with (
        printing.summarised() as summary,
        progress_bar() as bar,
        histories.open_history([e.trial for e in entries], period, flags, bar, 2 if report else 1) as history,
    ):
        study = Study(history, main, baseline, variants, known)
        for firings in study.run(summary, out, tallies=figures or report is not None):
            if not figures:
                bar.clear()
                printing.print_firings(firings, as_json)
        bar.clear()
        if figures:
            _print_figures(study, as_json)
        if report:
            from tocsin.backtest.report.of_study import report as content
            from tocsin.backtest.report.page import write_page

            write_page(report, content(study, summary))


def plot_dump(dump: Capture, name: str, page: Path) -> None:
    from tocsin.backtest.report.of_dump import dump_report
    from tocsin.backtest.report.page import write_page

    _require_page(page)
    write_page(page, dump_report(dump, name))


def _require_page(path: Path) -> None:
    """Before a long read. The ending keeps a slip from overwriting a plan or its data."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--report takes a file that ends in .html, and not {path}")
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise UsageError(f"can't write {path}: {'it is a folder' if path.is_dir() else 'check its folder'}")


def _print_figures(study: "Study", as_json: bool) -> None:
    from tocsin.backtest.figures.tables import changes_table, incidents_table, totals_table

    entries = [*(study.variants or [study.main]), *([study.baseline] if study.baseline else [])]
    if as_json:
        printing.print_json([] if study.variants else [*(c.to_json() for c in study.changes), *study.outcomes()])
        printing.print_json(totals for entry in entries for totals in study.totals(entry))
        return
    details = [] if study.variants else [changes_table(study.changes), incidents_table(study)]
    for n, table in enumerate(table for table in (*details, totals_table(study, entries)) if table.rows):
        print(end="\n" if n else "")
        printing.print_table(table.header, table.rows)
    sys.stdout.flush()


def explain(
    plan: PlanPath,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the plan has several.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="The key; or FIELD=VALUE, once for each of its fields.")
    ] = None,
    at: Annotated[str | None, typer.Option(metavar="TIME", help="Its last record up to then, or else of all.")] = None,
    inputs: Inputs = None,
    brokers: Brokers = None,
    overrides: Overrides = None,
    records: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="How many of each stream to show.")] = 6,
    as_json: AsJson = False,
    start: Start = None,
    app: Journal = None,
    warm_up: WarmUp = None,
    config: Config = None,
) -> None:
    """Show why a rule fired for a key at a time, or why not."""
    from tocsin.backtest.explain import explain
    from tocsin.cli import explanations, histories
    from tocsin.cli.progress import progress_bar

    trial = histories.Plans().trial(plan, histories.assignments(overrides, "--set"), inputs or [])
    chosen = explanations.choose_rule(trial.plan, rule)
    values, period = explanations.choose_key(chosen, key or []), histories.parse_period(start, None)
    time = period.end if at is None else histories.parse_moment(at, "--at")
    flags = histories.KafkaFlags(brokers, app, warm_up, None, config)
    with printing.summarised() as summary:
        with progress_bar() as bar, histories.open_history([trial], period, flags, bar) as history:
            found = explain(history, trial, chosen, values, time, records, summary)
        if as_json:
            printing.print_json([found])
        else:
            explanations.print_explanation(found)


def test(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help=f"Files of tests, or folders of {_TEST_FILES}.")
    ],
) -> None:
    """Run tests of rules: records in, firings expected. It needs no broker."""
    from tocsin.backtest.rule_tests import read_suite, run_case
    from tocsin.cli.histories import Plans

    plans, passed, failed = Plans(), 0, 0
    for path, suite in [(path, read_suite(path)) for path in _test_files(files)]:
        plan_path = path.parent / suite.plan
        for case in suite.test:
            overrides = {name: str(value) for name, value in case.set.items()}
            try:
                plan = plans.load(plan_path, overrides)
                problems = run_case(case, suite, path.parent, plan, own_files(plan, plan_path))
            except RunError as error:
                problems = [str(error)]
            except UsageError as error:
                raise UsageError(f"{path}: {case.name}: {error}") from None
            except PlanError:
                printing.last_word(f"{path}: {case.name}:")
                raise
            passed, failed = passed + (not problems), failed + bool(problems)
            for line in (f"{'FAIL' if problems else 'ok  '}  {path}: {case.name}", *(f"      {p}" for p in problems)):
                print(printing.tame(line), flush=True)
    printing.last_word(f"{passed:,} passed, {failed:,} failed")
    raise typer.Exit(1 if failed else 0)


def _test_files(paths: Sequence[Path]) -> list[Path]:
    files = []
    for path in paths:
        if not (found := sorted(path.rglob(_TEST_FILES)) if path.is_dir() else [path]):
            raise UsageError(f"there is no {_TEST_FILES} in {path}")
        files += found
    return files
