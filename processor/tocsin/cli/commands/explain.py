"""`tocsin explain`"""

from typing import Annotated

import typer

from tocsin.cli import printing
from tocsin.cli.arguments import AsJson, Brokers, Config, Inputs, Journal, Order, Overrides, PlanPath, Start, WarmUp


def explain(
    plan: PlanPath,
    rule: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if the plan has several.")] = None,
    key: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="The key; or FIELD=VALUE, once for each of its fields.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Explain the key's last record up to this time.")
    ] = None,
    inputs: Inputs = None,
    order: Order = None,
    brokers: Brokers = None,
    overrides: Overrides = None,
    records: Annotated[int, typer.Option(min=1, max=1000, metavar="N", help="Records of each stream to show.")] = 6,
    as_json: AsJson = False,
    start: Start = None,
    app: Journal = None,
    warm_up: WarmUp = None,
    config: Config = None,
) -> None:
    """Show why a rule fired for a key at a time, or why not."""
    from tocsin.backtest.explain import explain
    from tocsin.backtest.times import parse_moment, parse_period
    from tocsin.cli import explanations, histories
    from tocsin.cli.progress import progress_bar

    trial = histories.Plans().trial(plan, histories.assignments(overrides, "--set"), inputs or [])
    chosen = explanations.choose_rule(trial.plan, rule)
    values, period = explanations.choose_key(chosen, key or []), parse_period(start, None)
    time = period.end if at is None else parse_moment(at, "--at")
    flags = histories.KafkaFlags(brokers, app, warm_up, None, config)
    with printing.summarised() as summary:
        with progress_bar() as bar, histories.open_history([trial], period, flags, order, bar) as history:
            found = explain(history, trial, chosen, values, time, records, summary)
        if as_json:
            printing.print_json([found])
        else:
            explanations.print_explanation(found)
